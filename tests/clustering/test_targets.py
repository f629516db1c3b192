"""The CPU pass with the register tile shapes of other processors."""

import pytest

from tests.cpu.test_targets import SET_SHAPE_SCRIPT

TEST_SCRIPT = """
    from tests.contract.test_cmeans import test_pass_matches_the_textbook_update as check
    from tests.clustering.test_invariants import test_dot_product_path_is_accurate

    check("cpu", 701, 131, 29, 1.3, "f4")
    check("cpu", 37, 3, 5, 2.0, "f4")
    test_dot_product_path_is_accurate("nested")
    print("passed")
"""


@pytest.mark.parametrize("shape", ["avx512", "neon"])
def test_pass_is_correct_for_other_tile_shapes(run_python, shape):
    assert run_python(SET_SHAPE_SCRIPT.format(shape=shape) + TEST_SCRIPT) == "passed"
