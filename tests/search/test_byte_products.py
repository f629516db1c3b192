"""The screen for other processors than the host: its results under emulation, and its instructions."""

import re

import pytest

from tiledist_kernels.cpu.jit.machine import FEATURES, IS_X86

EMULATION_SCRIPT = """
    import sys

    from tiledist_kernels.cpu.jit import machine

    # The fake feature gives these kernels other cache keys than the real ones have.
    hidden = {{"avx2", "avxvnni", "avx512vnni", "avx512bw"}}
    machine.SHAPE, machine.FEATURES = machine.SHAPES[{shape!r}], machine.FEATURES - hidden | {{"emulated", *{added}}}

    from tiledist_kernels.cpu.jit.memory import Register

    def call(self, name, *operands, call=Register.call, **options):
        if "vpdpbusd" not in name:
            return call(self, name, *operands, **options)
        totals, unsigned, signed = (operand.view("i4") for operand in operands)
        for byte in range(4):
            totals = totals + (unsigned >> 8 * byte & 255) * (signed << 24 - 8 * byte >> 24)
        return totals.ir

    Register.call = call
"""

SEARCH_SCRIPT = """
    import warnings
    from tests.search.adversarial_rows import check_searches, make_adversarial_rows
    from tiledist.runtime.context import RunContext
    from tiledist_kernels.cpu.backend import CPU
    from tiledist_kernels.cpu.screen import byte_products

    warnings.simplefilter("ignore")
    blocks, encode = [], CPU.encode
    CPU.encode = lambda *arguments: blocks.append(1) or encode(*arguments)
    for _, rows in make_adversarial_rows("f4", 301, 7)[:1] + make_adversarial_rows("f4", 301, 203)[:14]:
        check_searches(rows, "euclidean", 3, context=RunContext(strategy="screen"))
    print(byte_products.PRODUCT.name, bool(blocks))
"""

TIGHT_BOUND_SCRIPT = """
    import pytest

    test = "tests/search/test_screen.py::test_bound_is_tight_for_aligned_rounding_errors"
    sys.exit(pytest.main([test, "-q", "-p", "no:cacheprovider"]))
"""

ASSEMBLY_SCRIPT = """
    import os
    import numpy as np
    from llvmlite import binding
    from tiledist_kernels.contract import KernelSpec
    from tiledist_kernels.cpu.screen import filtering
    from tiledist_kernels.measures import CATALOG

    float32 = np.dtype(np.float32)
    variant = KernelSpec.from_binding(CATALOG["euclidean"].bind(8), float32, float32).variant
    code = filtering.build_filter_kernel(variant, False).inspect_llvm()
    target = binding.Target.from_default_triple()
    machine = target.create_target_machine(os.environ["NUMBA_CPU_NAME"], os.environ["NUMBA_CPU_FEATURES"], opt=3)
    print(machine.emit_assembly(binding.parse_assembly(code)))
"""


@pytest.mark.skipif(IS_X86 and "avx" not in FEATURES, reason="needs AVX")
@pytest.mark.parametrize(
    ("shape", "added", "product"),
    [("avx512", ["avx512vnni"], "vnni"), ("avx2", ["avxvnni"], "vnni"), ("neon", [], "portable")],
)
def test_emulated_byte_products_match_the_matrix(run_python, shape, added, product):
    assert run_python(EMULATION_SCRIPT.format(shape=shape, added=added) + SEARCH_SCRIPT) == f"{product} True"


@pytest.mark.skipif(IS_X86 and "avx" not in FEATURES, reason="needs AVX")
def test_the_bound_is_tight_under_the_vnni_code_range(run_python):
    assert "2 passed" in run_python(EMULATION_SCRIPT.format(shape="avx512", added=["avx512vnni"]) + TIGHT_BOUND_SCRIPT)


@pytest.mark.skipif(not IS_X86, reason="the targets are chosen from an x86 host")
@pytest.mark.parametrize(
    ("cpu", "cpu_features", "instruction", "register", "accumulator_count"),
    [
        ("icelake-server", "avx512f avx512bw avx512vl avx512vnni", "vpdpbusd", "zmm", 16),
        ("znver4", "avx512f avx512bw avx512vl avx512vnni", "vpdpbusd", "zmm", 16),
        ("alderlake", "avxvnni", "vpdpbusd", "ymm", 8),
        ("skylake-avx512", "avx512f avx512bw avx512vl", "vpmaddubsw", "zmm", 16),
    ],
)
def test_byte_product_instruction_is_emitted(
    run_python, tmp_path, cpu, cpu_features, instruction, register, accumulator_count
):
    feature_flags = ",".join(f"+{name}" for name in f"avx avx2 fma f16c {cpu_features}".split())
    code = run_python(ASSEMBLY_SCRIPT, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=feature_flags, NUMBA_CACHE_DIR=tmp_path)
    registers = re.findall(rf"\b{instruction}\s.*%(\wmm)\d+$", code, re.MULTILINE)
    assert len(registers) >= accumulator_count
    assert set(registers) == {register}
