"""The machine code of the kernels for sets, sparse rows, strings and Kendall's tau."""

import numpy as np
import pytest
from scipy import sparse

from tests.cuda.availability import EVERY_VARIANT, require_toolkit
from tests.oracles import sample_parameters
from tiledist.engine.fitting import FittedMeasure
from tiledist_kernels.contract import InputType, Pairs
from tiledist_kernels.measures import VARIANTS_BY_NAME

require_toolkit()

from tests.cuda.machine_code import (  # noqa: E402
    CAPABILITIES,
    FLOAT64,
    compile_without_spills,
    compute_opcode_fraction,
    record_launches,
)


def compile_kernels(metric, input_type, X, capability, **params):
    fitted = FittedMeasure(
        next(measure for measure in VARIANTS_BY_NAME[metric] if measure.input_type is input_type), params, X.shape[1]
    )
    spec, rows = fitted.get_kernel_spec(X.dtype, X.dtype, None)[0], fitted.reader.read("X", X)

    def job(backend):
        single_row, many_rows = (
            backend.pack(spec, fitted.reader.convert_block(backend, spec, "X", rows[:n], 0), 0) for n in (1, 99)
        )
        for x, y in (single_row, many_rows), (many_rows, single_row), (many_rows, many_rows):
            backend.compute_matrix(x, y, Pairs.ALL, np.empty((99, 99)))
        backend.compute_paired(many_rows, many_rows, np.empty(99))

    return [compile_without_spills(launch, capability) for launch in record_launches(job)]


def list_variants(input_type, *default_metrics):
    names = [
        name
        for name, measures in VARIANTS_BY_NAME.items()
        if any(measure.input_type is input_type for measure in measures)
    ]
    return (
        [(name, gpu) for name in names for gpu in CAPABILITIES]
        if EVERY_VARIANT
        else zip(default_metrics, CAPABILITIES, strict=True)
    )


@pytest.mark.parametrize(("metric", "capability"), list(list_variants(InputType.BITS, "jaccard", "yule")))
def test_set_tile_has_32_popcounts_for_every_8_loads(metric, capability):
    codes = compile_kernels(metric, InputType.BITS, np.ones((99, 200), bool), capability)
    hot_loop = max((loop for code in codes for loop in code.find_inner_loops()), key=lambda loop: loop.count("POPC"))
    assert hot_loop.count("POPC") == 4 * sum(opcode.startswith("LDG") for opcode in hot_loop) >= 32
    assert not compute_opcode_fraction(FLOAT64, hot_loop)


@pytest.mark.parametrize(("metric", "capability"), list(list_variants(InputType.SPARSE, "cosine", "braycurtis")))
def test_sparse_kernels_do_not_spill(metric, capability):
    params = {} if VARIANTS_BY_NAME[metric][0].input_type is InputType.BITS else sample_parameters(metric, 99)[-1]
    assert len(compile_kernels(metric, InputType.SPARSE, sparse.eye_array(99), capability, **params)) == 3


@pytest.mark.parametrize(
    ("metric", "capability"), list(list_variants(InputType.STRINGS, "levenshtein", "jaro_winkler"))
)
@pytest.mark.parametrize("length", [20, 100])
def test_string_kernels_keep_their_state_in_registers(metric, capability, length):
    codes = compile_kernels(metric, InputType.STRINGS, np.full((99, 1), "a" * length), capability)
    steps = [
        loop for code in codes[1:] for loop in code.find_inner_loops() if any(op.startswith("LOP3") for op in loop)
    ]
    assert len(codes) == 3 and steps
    assert not any(
        compute_opcode_fraction(FLOAT64, loop) for loop in steps if not any(op.startswith("I2F") for op in loop)
    )


def test_kendall_kernel_does_not_spill():
    assert len(compile_kernels("kendall", InputType.DENSE, np.eye(99), CAPABILITIES[0])) == 1
