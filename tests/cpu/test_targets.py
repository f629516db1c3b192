"""The kernels are correct and vectorized for target processors other than the host."""

import os
import sys

import pytest
from llvmlite import binding

from tiledist_kernels.cpu.jit.machine import FEATURES, IS_X86

pytestmark = pytest.mark.skipif(not IS_X86, reason="the targets are chosen from an x86 host")

RESULT_DIGEST_SCRIPT = """
    import hashlib
    import numpy as np, tiledist as td
    from tests.oracles import assert_knn_matches, assert_accurate, assert_radius_matches, sample_rows
    from tiledist.runtime.context import RunContext

    digest = hashlib.sha256()
    for metric, dtype in (("euclidean", "f4"), ("jensenshannon", "f8")):
        rows = sample_rows(metric, 301, 131, dtype)
        rows[1] *= 1e30
        matrix = td.cdist(rows, rows, metric, device="cpu")
        assert_accurate(matrix[:2, -3:], metric, rows[:2], rows[-3:])
        digest.update(matrix.tobytes())
        if metric == "euclidean":
            assert np.array_equal(td.pdist(rows, square=True, device="cpu"), matrix)
            neighbors = td.knn(rows, k=7, device="cpu", context=RunContext(strategy="screen"))
            assert_knn_matches(neighbors, matrix, 7, exclude_self=True)
    print(digest.hexdigest())
"""

SET_SHAPE_SCRIPT = """
    from tiledist_kernels.cpu.jit import machine

    # The other modules of the package read the shape as they load, so it is set before they are imported.
    machine.SHAPE = machine.SHAPES[{shape!r}]
    from tiledist_kernels.cpu.dense import producer
    assert producer.SHAPE is machine.SHAPES[{shape!r}]
"""

TILE_IR_SCRIPT = """
    import numpy as np
    from tiledist_kernels.contract import KernelSpec
    from tiledist_kernels.cpu.dense import producer
    from tiledist_kernels.measures import CATALOG

    single = np.dtype(np.float32)
    variant = KernelSpec.from_binding(CATALOG["euclidean"].bind(8), single, single).variant
    print(producer.build_tile_kernel(variant, False).inspect_llvm())
"""


@pytest.mark.skipif(not {"avx2", "fma"} <= FEATURES, reason="needs AVX2")
def test_results_are_bitwise_invariant_to_register_block_shape(run_python):
    haswell = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    expected = run_python(RESULT_DIGEST_SCRIPT, **haswell)
    for shape in ("avx512", "neon"):
        assert run_python(SET_SHAPE_SCRIPT.format(shape=shape) + RESULT_DIGEST_SCRIPT, **haswell) == expected


def test_sse2_results_match_reference(run_python):
    assert run_python(RESULT_DIGEST_SCRIPT, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES="+sse2")


def emit_assembly(llvm_ir, triple, cpu, features=""):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine(cpu=cpu, features=features, opt=3)
    module = binding.parse_assembly(llvm_ir)
    module.triple, module.data_layout = triple, str(machine.target_data)
    return machine.emit_assembly(module).splitlines()


@pytest.mark.parametrize(
    ("cpu", "features", "register", "accumulator_count"),
    [("haswell", "+avx,+avx2,+fma", "ymm", 8), ("skylake-avx512", "+avx,+avx2,+fma,+avx512f,+avx512bw", "zmm", 16)],
)
def test_x86_tile_kernel_uses_full_width_registers(run_python, tmp_path, cpu, features, register, accumulator_count):
    llvm_ir = run_python(TILE_IR_SCRIPT, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features, NUMBA_CACHE_DIR=tmp_path)
    fma_lines = [
        line for line in emit_assembly(llvm_ir, binding.get_process_triple(), cpu, features) if "vfmadd" in line
    ]
    assert all(register in line for line in fma_lines)
    assert len({line.split()[-1] for line in fma_lines if "ps\t" in line}) >= accumulator_count


def test_arm_tile_kernel_uses_full_width_registers(run_python, tmp_path):
    if "fma" not in FEATURES:
        pytest.skip("the code is traced on this host, and would have no fused multiply-add")
    llvm_ir = run_python(SET_SHAPE_SCRIPT.format(shape="neon") + TILE_IR_SCRIPT, NUMBA_CACHE_DIR=tmp_path)
    try:
        lines = emit_assembly(llvm_ir, "aarch64-unknown-linux-gnu", "neoverse-n1")
    except RuntimeError as error:
        if "No available targets" not in str(error):
            raise
        pytest.skip("this llvmlite was built without the AArch64 target")
    assert not [line for line in lines if "fmadd" in line]
    assert len({line.split()[1] for line in lines if "fmla" in line and ".4s" in line}) >= 16


SETS_IR_SCRIPT = """
    import numpy as np
    from tiledist_kernels.contract import KernelSpec
    from tiledist_kernels.cpu.sets import tiles
    from tiledist_kernels.measures import CATALOG

    double = np.dtype(np.float64)
    variant = KernelSpec.from_binding(CATALOG["jaccard"].bind(8), double, double).variant
    print(tiles.build_tile_kernel(variant, np.dtype("u2")).inspect_llvm())
"""


def test_avx512_adds_16_bit_slices_of_sets_in_30_instructions(run_python, tmp_path):
    cpu, features = "skylake-avx512", "+avx,+avx2,+avx512f,+avx512bw,+avx512vl"
    llvm_ir = run_python(SETS_IR_SCRIPT, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features, NUMBA_CACHE_DIR=tmp_path)
    blocks = "\n".join(emit_assembly(llvm_ir, binding.get_process_triple(), cpu, features)).split("\n.LBB")
    inner_loop = max(blocks, key=lambda block: block.count("movzwl")).partition("\tj")[0]
    assert (
        inner_loop.count("movzwl"),
        inner_loop.count("vpternlog"),
        inner_loop.count("vpxor") + inner_loop.count("vpand"),
    ) == (16, 30, 0)


STRINGS_SCRIPT = """
    import tiledist as td
    from tests.strings import compute_rapidfuzz_matrix, make_similar_strings

    X = make_similar_strings([*range(40, 48)] * 70 + [9] * 70, "abc")
    expected = compute_rapidfuzz_matrix(X[::9], X, "levenshtein")
    print((td.cdist(X[::9], X, "levenshtein", device="cpu", threads=1) == expected).all())
"""


def test_bit_sliced_levenshtein_matches_reference_with_avx512_shape(run_python):
    pytest.importorskip("rapidfuzz")
    assert (
        run_python(
            SET_SHAPE_SCRIPT.format(shape="avx512") + STRINGS_SCRIPT, PYTHONPATH=os.pathsep.join(sys.path)
        ).strip()
        == "True"
    )
