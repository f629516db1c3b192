"""The machine code of the screen's kernels."""

import itertools
from unittest import mock

import numpy as np
import pytest

from tests.cuda.availability import EVERY_VARIANT, require_toolkit
from tiledist.inputs.registry import choose_measure
from tiledist_kernels.contract import SOURCE_TYPES, KernelSpec, NeighborLists, PackedSets, Pairs, Quantizer, Side

require_toolkit()

from tests.cuda.machine_code import (  # noqa: E402
    CAPABILITIES,
    FLOAT64,
    RecordingDevice,
    compile_without_spills,
    compute_opcode_fraction,
    record_launches,
)
from tiledist_kernels.cuda.device import Sizing  # noqa: E402
from tiledist_kernels.cuda.screen import launcher  # noqa: E402

ROW_COUNT = 5000


def record_screen(instruction, is_binary=False, is_symmetric=False):
    kernel, recorder = launcher.BUILDERS[instruction](Sizing(), is_binary, is_symmetric), RecordingDevice()
    launcher.run_trial(recorder, kernel, is_binary, is_symmetric)
    (launch,) = recorder.launches
    return launch


@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize(("instruction", "capability"), [("wgmma", (9, 0)), ("mma.sync", (8, 0)), ("mma.sync", (9, 0))])
def test_screen_kernels_use_tensor_cores_without_spills(instruction, capability, is_binary, is_symmetric):
    launch = record_screen(instruction, is_binary, is_symmetric)
    code = compile_without_spills(launch, capability)
    opcode = ("B" if is_binary else "I") + ("GMMA." if instruction == "wgmma" else "MMA.")
    assert code.listing.count(opcode) == (2 * 4 if instruction == "wgmma" else 64)
    assert code.shared + launch.kernel.launch_shared_bytes <= 227 * 1024
    if instruction == "wgmma":
        assert code.listing.count("WARPGROUP.DEPBAR") == 2, (
            "in each loop, a chunk's four products are in flight at once"
        )
        assert 5 * 32 * code.registers <= 16384, "one scheduler holds five of the block's 17 warps"


def test_the_path_on_which_nothing_passes_is_short():
    """For rows of one chunk. A thread has 64 pairs of a tile, and computes thresholds once for four tiles."""

    def count_instructions(*patterns):
        cycle = code.find_shortest_cycle("IGMMA", r"VOTE\.ANY", *patterns)
        products = [index for index, opcode in enumerate(cycle) if opcode.startswith("IGMMA")]
        # The cycle starts after the first product. Those up to the fourth only set the products' descriptors.
        return len(cycle) - 1, len(cycle) - 1 - (products[2] + 1)

    code = compile_without_spills(record_screen("wgmma"), (9, 0))
    with_descriptors, beside_products = (3 * np.array(count_instructions()) + count_instructions("F2I")) / 4 / 64
    print(f"instructions a pair: {with_descriptors:.2f} in all, {beside_products:.2f} beside the products")
    assert beside_products <= 1.5


def compile_search(capability, metric, source, feature_count, pairs):
    """Return the machine code of each kernel around the screen that a search launches, by name."""
    rows = np.zeros((ROW_COUNT, feature_count), source)
    work = np.dtype("f8" if source in ("f8", "?") else "f4")
    spec = KernelSpec.from_binding(choose_measure(metric, {}, rows).bind(feature_count), work, work)
    quantizer = Quantizer(np.ones((2, feature_count), work), 1.0)
    work_rows = (
        PackedSets(np.zeros((ROW_COUNT, 2), np.uint64), feature_count, None) if source == "?" else rows.astype(work)
    )

    def job(backend):
        x, y = (backend.encode(spec, quantizer, Side.BOTH, work_rows, 0, stored) for stored in (None, rows))
        lists = NeighborLists(np.empty((ROW_COUNT, 3), work), np.empty((ROW_COUNT, 3), np.int64))
        backend.create_selector(lists, ROW_COUNT).offer_pairs(x, y, pairs)

    with mock.patch.object(launcher, "run_trial", return_value=True):
        launches = [launch for launch in record_launches(job) if not launch.kernel.body.__name__.startswith("screen")]
    return {launch.kernel.body.__name__: compile_without_spills(launch, capability) for launch in launches}


@pytest.mark.parametrize("capability", CAPABILITIES, ids=["sm_80", "sm_90"])
def test_self_search_does_not_spill_and_uses_16_byte_loads(capability):
    def count_wide_loads(opcodes):
        return sum(opcode.startswith("LDG.E.128") for opcode in opcodes)

    codes = compile_search(capability, "euclidean", "f4", 32, Pairs.UPPER)
    assert codes.keys() >= {"encode_vectors", "compute_query_terms", "rerank", "select_from_lists", "transpose_lists"}
    hot_loop = max(codes["rerank"].find_inner_loops(), key=count_wide_loads)
    assert count_wide_loads(hot_loop) >= 8
    assert not compute_opcode_fraction(FLOAT64, hot_loop)


def list_variants():
    sets = [("tanimoto", "?", 128, (9, 0))]
    if not EVERY_VARIANT:
        return [
            ("cosine", "f2", 32, (8, 0)),
            ("negative_dot", "i1", 32, (9, 0)),
            ("sqeuclidean", "f8", 33, (9, 0)),
            *sets,
        ]
    metrics = "euclidean", "sqeuclidean", "cosine", "correlation", "hellinger", "negative_dot"
    sources = sorted(dtype.str[1:] for dtype in SOURCE_TYPES)
    return [*itertools.product(metrics, sources, (32, 33), CAPABILITIES), *sets]


@pytest.mark.parametrize(("metric", "source", "feature_count", "capability"), list_variants())
def test_other_measures_and_source_dtypes_do_not_spill(metric, source, feature_count, capability):
    assert "rerank" in compile_search(capability, metric, source, feature_count, Pairs.ALL)
