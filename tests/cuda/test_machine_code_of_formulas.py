"""The machine code of the geodesic, box, Gower and custom formulas, compiled without a GPU."""

import math

import numpy as np
import pytest

import tiledist as td
from tests.cuda.availability import EVERY_VARIANT, require_toolkit
from tiledist.catalog import find_measure
from tiledist_kernels.contract import KernelSpec, Pairs

require_toolkit()

from tests.cuda.machine_code import (  # noqa: E402
    CAPABILITIES,
    FLOAT32_ARITHMETIC,
    compile_without_spills,
    compute_opcode_fraction,
    record_launches,
)

FORMULAS = {
    "haversine": ("haversine", "f8"),
    "vincenty": ("vincenty", "f8"),
    "iou": ("iou", "f4"),
    "gower": ("gower", "f8"),
    "bounded": (td.custom(lambda x, y: abs(x - y) / (1 + abs(x - y))), "f4"),
    "logarithm": (td.custom(lambda x, y: x * math.log(x / y) if x > 0 else 0), "f8"),
    "long": (td.custom(lambda x, y: math.sin(x) ** y + math.erf(x % y) + math.atan2(x, y), reduce="min"), "f8"),
}


def record_tile_launch(metric, dtype):
    spec = KernelSpec.from_binding(find_measure(metric).bind(64), np.dtype(dtype), np.dtype(dtype))

    def job(backend):
        x = backend.pack(spec, np.empty((200, spec.variant.formula.row_length or 64), spec.variant.work), 0)
        backend.compute_matrix(x, x, Pairs.UPPER, np.empty((200, 200), spec.variant.stored))

    return record_launches(job)[-1]


@pytest.mark.parametrize("name", FORMULAS)
def test_formula_kernel_does_not_spill(name):
    for capability in CAPABILITIES if EVERY_VARIANT else [CAPABILITIES[len(name) % 2]]:
        compile_without_spills(record_tile_launch(*FORMULAS[name]), capability)


def test_custom_euclidean_has_the_builtin_instruction_count():
    hot_loop = compile_without_spills(
        record_tile_launch(td.custom(lambda x, y: (x - y) ** 2, finish=math.sqrt), "f4"), CAPABILITIES[1]
    ).find_hot_loop()
    assert round(compute_opcode_fraction(FLOAT32_ARITHMETIC, hot_loop) * len(hot_loop)) == 2 * 8 * 8 * 8
