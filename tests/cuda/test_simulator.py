"""The contract suite in the simulator, with a process for each file so that the files can run in parallel."""

import pytest

from tests.cuda.availability import require_toolkit
from tests.cuda.simulation import ROOT, run_in_simulator

_FILES = [
    # The simulator's fused multiply-add rounds twice, so test_ptx.py compares the devices' bits.
    *sorted(set((ROOT / "tests/contract").glob("test_*.py")) - {ROOT / "tests/contract/test_device_equality.py"}),
    ROOT / "tests/cuda/small_device.py",
]


@pytest.mark.parametrize("path", _FILES, ids=lambda path: path.stem)
def test_file_passes_in_the_simulator(path):
    require_toolkit()
    run_in_simulator(path)
