"""An output that is not a table: a model, a summary or an image."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tiledist.formats.output.destination import Destination


class OutputFile(Destination):
    """A `Destination` with any suffix, whose caller writes the bytes."""

    def __init__(self, path: str | Path, inputs: Iterable[Path] = (), *, removes_leftovers: bool = True) -> None:
        self.path, self.suffix, self._target = Path(path), Path(path).suffix.lower(), Path(os.path.realpath(path))
        self._validate_paths(inputs, removes_leftovers)

    @contextmanager
    def open_stream(self) -> Iterator[BinaryIO]:
        """Yield an open file that replaces the output if the block succeeds."""
        with self._replace_atomically() as temporary_path, temporary_path.open("wb") as stream:
            yield stream
