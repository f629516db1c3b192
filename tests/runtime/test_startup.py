"""With a warm kernel cache, a command imports no library that it does not use."""

import numpy as np
import pytest

COMMAND_SCRIPT = """
    import sys
    from tiledist.cli.app import run_cli

    assert run_cli({arguments!r}) == 0
    unneeded = "numba llvmlite.ir dask scipy pandas pyarrow rich numpy.ma concurrent.futures".split()
    print(*filter(sys.modules.__contains__, unneeded))
"""


@pytest.mark.parametrize(("command", "output_name"), [(["knn", "-k", "3"], "out.npz"), (["pairwise"], "out.npy")])
def test_warm_command_imports_no_unneeded_library(run_python, tmp_path, monkeypatch, command, output_name):
    monkeypatch.delenv("NUMBA_ENABLE_CUDASIM", raising=False)
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).random((1500, 20), np.float32))
    script = COMMAND_SCRIPT.format(arguments=[*command, str(tmp_path / "rows.npy"), "-o", str(tmp_path / output_name)])
    run_python(script)
    assert run_python(script) == ""
