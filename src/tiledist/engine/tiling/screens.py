"""How the blocks of a screened search are encoded."""

from typing import NamedTuple

import numpy as np

from tiledist_kernels.algorithms.screen_bound import choose_quantizer
from tiledist_kernels.contract import SOURCE_TYPES, Array, Backend, KernelSpec, Quantizer, Side

from ...inputs.types.dense import convert_block
from ...sources.tensors import to_host_array

_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS, _SAMPLE_STRIDE = 16, 128, 256
"""Centering on the mean of n rows leaves them longer than the true mean would, by one part in 2n."""
_NO_QUANTIZATION = Quantizer(np.empty((2, 0)), 1.0)
"""The quantizer of sets, whose bits are their codes."""


class Screen(NamedTuple):
    """The encoding of one side of a screened search."""

    quantizer: Quantizer
    side: Side
    borrows_rows: bool = False
    """Whether candidates are measured from the input itself, so that a block takes only a byte for each element."""


def can_borrow_rows(spec: KernelSpec, rows: Array) -> bool:
    """Return whether a screened block can measure its candidates from `rows` without converting them."""
    is_plain = spec.transform is None and spec.variant.formula.geometry is not None
    return is_plain and rows.dtype in SOURCE_TYPES and hasattr(rows, "flags") and rows.flags.c_contiguous


def fit_quantizer(backend: Backend, spec: KernelSpec, base: Array) -> Quantizer | None:
    """Return the quantizer for a search of `base`, from a sample of its rows; None if the weights allow none."""
    if spec.variant.formula.geometry is None:
        return _NO_QUANTIZATION
    sample_size = min(max(len(base) // _SAMPLE_STRIDE, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)
    sample = to_host_array(base[:: -(-len(base) // sample_size)]).astype(np.float64)
    if spec.transform is None and spec.variant.formula.prepare is None:
        return choose_quantizer(spec, sample[np.isfinite(sample).all(axis=1)])
    block = backend.pack(spec, convert_block(backend, spec, "X", sample, 0), 0)
    prepared = backend.to_host(backend.unpack(block))
    return choose_quantizer(spec, prepared if block.status is None else prepared[block.status == 0])
