"""The machine code of the CUDA pass, which compiles without a GPU."""

import re

import numpy as np
import pytest

from tests.cuda.availability import require_toolkit
from tiledist.clustering.space import Space
from tiledist_kernels.contract import PassRequest, Rule

CASES = [
    *[(rule, "f4", 32, (9, 0)) for rule in Rule],
    (Rule.UPDATE_SQUARES, "f4", 100, (8, 0)),
    (Rule.UPDATE, "f4", 100, (9, 0)),
    (Rule.UPDATE, "f8", 8, (8, 0)),
    (Rule.UPDATE, "f8", 50, (9, 0)),
]


@pytest.mark.parametrize(("rule", "dtype", "cluster_count", "capability"), CASES)
def test_pass_has_no_spills_atomics_or_float64_in_float32_loops(rule, dtype, cluster_count, capability):
    require_toolkit()
    from tests.cuda.machine_code import (
        FLOAT32_ARITHMETIC,
        FLOAT64,
        compile_without_spills,
        compute_opcode_fraction,
        record_launches,
    )

    def run_pass(backend):
        packed = backend.pack(
            Space("euclidean", np.zeros(32), 32).make_kernel_spec(np.dtype(dtype)), np.zeros((9, 32), dtype), 0
        )
        centers = np.zeros((cluster_count * (2 if rule is Rule.VALIDITY else 1), 32), dtype)
        backend.run_cmeans_pass(
            packed, PassRequest(rule, cluster_count, cluster_count, 32, centers, np.zeros(4, dtype), {}), None, None
        )

    launches = {launch.kernel.body.__name__: launch for launch in record_launches(run_pass)}
    codes = {name: compile_without_spills(launch, capability) for name, launch in launches.items()}
    assert not any(re.search(r"\b(ATOM[GS]?|REDG?)\.", code.listing) for code in codes.values())
    assert "run_fused_pass" in codes or "apply_cmeans_rule" in codes
    if dtype == "f4":
        for name in codes.keys() & {"run_fused_pass", "measure_centers", "apply_cmeans_rule", "sum_weighted_rows"}:
            loops = codes[name].find_inner_loops()
            assert not any(FLOAT64.match(opcode) for loop in loops for opcode in loop)
            hot_loop = max(loops, key=lambda loop: (min(loop.count("FADD"), loop.count("FFMA")), loop.count("FFMA")))
            # With up to 64 centers, `measure_centers` has only 4 x 4 accumulators per thread.
            min_fraction = 0.89 if name == "measure_centers" and cluster_count <= 64 else 0.9
            assert name == "apply_cmeans_rule" or compute_opcode_fraction(FLOAT32_ARITHMETIC, hot_loop) >= min_fraction
