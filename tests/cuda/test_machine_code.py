"""The machine code of the dense kernels and the reductions, compiled without a GPU."""

import re

import numpy as np
import pytest

from tests.cuda.availability import EVERY_VARIANT, require_toolkit
from tests.oracles import sample_parameters
from tiledist_kernels.arithmetic import loop
from tiledist_kernels.contract import InputType, KernelSpec, NeighborLists, PairFilter, Pairs
from tiledist_kernels.measures import VARIANTS_BY_NAME

require_toolkit()

from tests.cuda.machine_code import (  # noqa: E402
    CAPABILITIES,
    FLOAT32_ARITHMETIC,
    FLOAT64,
    MachineCode,
    compile_without_spills,
    compute_opcode_fraction,
    record_launches,
)
from tiledist_kernels.cuda.jit.kernel import Kernel  # noqa: E402
from tiledist_kernels.cuda.reductions.masking import mask_pairs  # noqa: E402
from tiledist_kernels.cuda.reductions.pair_lists import PairLists  # noqa: E402
from tiledist_kernels.cuda.tiles import Tile  # noqa: E402

DENSE_MEASURES = {
    measure.name: measure
    for measures in VARIANTS_BY_NAME.values()
    for measure in measures
    if measure.input_type is InputType.DENSE
}
parametrize_capability = pytest.mark.parametrize("capability", CAPABILITIES, ids=["sm_80", "sm_90"])


def pack_rows(backend, metric, row_count, feature_count, dtype="f4", choice=0):
    binding = DENSE_MEASURES[metric].bind(feature_count, **sample_parameters(metric, feature_count)[choice])
    spec = KernelSpec.from_binding(binding, np.dtype(dtype), np.dtype(dtype))
    return backend.pack(spec, np.empty((row_count, feature_count), spec.variant.work), 0)


def record_matrix_launches(*arguments):
    def job(backend):
        x = pack_rows(backend, arguments[0], 200, *arguments[1:])
        backend.compute_matrix(x, x, Pairs.UPPER, np.empty((200, 200), x.spec.variant.stored))

    return record_launches(job)


def assert_float32_loops(code):
    loops = code.find_tile_loops()
    assert loops
    assert not any(compute_opcode_fraction(FLOAT64, loop) for loop in loops), f"{code.name} accumulates in float64"


@parametrize_capability
@pytest.mark.parametrize("feature_count", [128, 768])
@pytest.mark.parametrize("metric", ["cityblock", "chebyshev", "euclidean"])
def test_hot_loop_is_at_least_90_percent_arithmetic(metric, feature_count, capability):
    code = compile_without_spills(record_matrix_launches(metric, feature_count)[-1], capability)
    hot_loop, fraction = code.find_hot_loop(), compute_opcode_fraction(FLOAT32_ARITHMETIC, code.find_hot_loop())
    print(f"{metric}, {feature_count} columns, {capability}: {code.registers} registers, {fraction:.1%} arithmetic")
    assert fraction >= 0.9
    assert round(fraction * len(hot_loop)) == 2 * 8 * 8 * 8, "a term takes two instructions"
    assert_float32_loops(code)
    assert code.registers <= 128 or feature_count > 128
    # The next stage is prefetched early in the loop, and awaited late.
    assert max(i for i, opcode in enumerate(hot_loop) if opcode.startswith("LDGSTS")) < 0.1 * len(hot_loop)
    assert min(i for i, opcode in enumerate(hot_loop) if opcode.startswith("DEPBAR")) > 0.6 * len(hot_loop)


def list_variants():
    for index, metric in enumerate(name for name in DENSE_MEASURES if name != "kendall"):  # It is not a fold.
        choices = range(len(sample_parameters(metric, 3)))
        if EVERY_VARIANT:
            usable = choices[1:] if DENSE_MEASURES[metric].fit else choices
            shapes = [(feature_count, dtype) for feature_count in (64, 256) for dtype in ("f4", "f8")]
            yield from ((metric, *shape, choice, gpu) for shape in shapes for choice in usable for gpu in CAPABILITIES)
        else:  # Short rows have the tightest register budget.
            yield metric, 64, "f4", choices[-1], CAPABILITIES[index % 2]
    yield "braycurtis", 256, "f4", -1, (9, 0)
    yield "cityblock", 256, "f8", -1, (8, 0)
    yield "euclidean", 256, "f8", 0, (9, 0)


@pytest.mark.parametrize(("metric", "feature_count", "dtype", "choice", "capability"), list(list_variants()))
def test_dense_kernels_do_not_spill(metric, feature_count, dtype, choice, capability):
    *_, prepare_launch, tile_launch = record_matrix_launches(metric, feature_count, dtype, choice)
    compile_without_spills(prepare_launch, capability)
    code = compile_without_spills(tile_launch, capability)
    if tile_launch.kernel.cache_key[2] == "float32":
        assert_float32_loops(code)


@parametrize_capability
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_thin_tile_and_reduction_kernels_do_not_spill(dtype, capability):
    def job(backend):
        single_row, many_rows = (pack_rows(backend, "euclidean", row_count, 3, dtype) for row_count in (1, 2000))
        backend.compute_paired(many_rows, many_rows, np.empty(2000, dtype))
        backend.compute_condensed(single_row, single_row, 1, np.empty(0, dtype))
        lists = NeighborLists(np.empty((1, 3), dtype), np.empty((1, 3), np.int64))
        backend.create_selector(lists, many_rows.size).offer_pairs(single_row, many_rows, Pairs.ALL)
        backend.find_within(single_row, many_rows, Pairs.ALL, 1.0)
        backend.link_components(single_row, many_rows, Pairs.ALL, 1.0, np.arange(2000))

    launches = record_launches(job)
    assert {
        "transpose_panels",
        "compute_paired_rows",
        "compute_thin_tile",
        "condense_rows",
        "select_top_k",
        "collect_hits",
        "unite_pairs",
    } < {launch.kernel.body.__name__ for launch in launches}
    for launch in launches:
        compile_without_spills(launch, capability)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_masking_kernels_do_not_spill(dtype):
    def job(backend):
        pair_filter = PairFilter(*np.zeros((4, 9), np.int64), np.ones(9, np.uint8), np.zeros(1, dtype), 1, 1, 0)
        lists = PairLists.allocate(backend.device, np.dtype(dtype), np.arange(9, dtype=np.int32), 0, 4)
        for tile in Tile(np.empty((9, 9), dtype), 0, 0), lists:
            mask_pairs(backend.device, tile, pair_filter)

    launches = record_launches(job)
    assert [launch.kernel.body.__name__ for launch in launches] == ["mask_tile", "mask_lists"]
    for launch in launches:
        compile_without_spills(launch, (9, 0))


def test_sm_75_uses_synchronous_copies():
    code = MachineCode(record_matrix_launches("chebyshev", 16)[-1], (7, 5))
    assert {"LDG", "STS", "BAR"} <= {opcode.split(".")[0] for opcode in code.find_hot_loop()}


def compile_kernel(body, *arguments, resident_blocks=1):
    kernel = Kernel(body, 256, resident_blocks=resident_blocks)
    return MachineCode(record_launches(lambda backend: backend.device.launch(kernel, 1, *arguments))[0], (9, 0))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_multiply_and_add_are_not_contracted(dtype):
    def multiply_then_add(_, values):
        values[0] = values[1] * values[2] + values[3]

    listing = compile_kernel(multiply_then_add, np.empty(4, dtype)).listing
    assert re.findall(r"\b[FD](MUL|ADD|FMA)\b", listing) == ["MUL", "ADD"]


def test_checks_detect_spills_and_float64():
    def spill_float64(thread, values, count):
        def step(i, totals):
            return [total * values[i].astype(np.float64) + 1 for total in totals]

        for i, total in enumerate(loop(0, count, 1, step, [values[i].astype(np.float64) for i in range(40)])):
            values[i] = total.astype(np.float32)

    code = compile_kernel(spill_float64, np.empty(40, "f4"), 40, resident_blocks=8)
    assert code.stack > 0
    assert any(compute_opcode_fraction(FLOAT64, loop) for loop in code.find_inner_loops())
