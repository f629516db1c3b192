import csv
import io
import warnings
from typing import NamedTuple

import numpy as np
import pytest

from tiledist import TiledistWarning
from tiledist.cli.app import run_cli


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def table(self):
        assert self.status == 0, self.err
        return list(csv.reader(io.StringIO(self.out)))

    @property
    def matrix(self):
        return np.array([line[1:] for line in self.table[1:]], float)

    @property
    def error(self):
        """The single error line of a failed command."""
        [line] = [line for line in self.err.splitlines() if line.startswith("error: ")]
        assert self.status == 1 and not self.out and "unexpected" not in line
        return line


@pytest.fixture
def tiledist(capsys, tmp_path, monkeypatch):
    """Run a command in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        with warnings.catch_warnings():
            warnings.simplefilter("always", TiledistWarning)
            status = run_cli([str(argument) for argument in arguments])
        return CommandResult(status, *capsys.readouterr())

    return invoke
