"""Safetensors files. The library validates a file, and a tensor is then memory-mapped instead of copied."""

import json
from pathlib import Path

import numpy as np

from tiledist.formats.binary.npy import build_array_rows, choose_array
from tiledist.formats.rows import FileRows, ReadOptions
from tiledist.runtime.extras import import_extra
from tiledist.sources.memory_maps import lease_pages
from tiledist.sources.stored import SLAB_BYTES

_DTYPES = {
    "BOOL": "?",
    "BF16": "<u2",
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"{code}{8 * size}": f"<{code.lower()}{size}" for code in "IU" for size in (1, 2, 4, 8)},
}


def _widen_bfloat16(stored: np.ndarray, options: ReadOptions) -> np.ndarray:
    """Return bfloat16 values, which NumPy lacks, as float32. They are its upper 16 bits."""
    from tiledist.tables.spill import Spill

    spill = Spill(options)
    spill.spill_if_large(2 * stored.nbytes)
    values = spill.allocate_matrix(stored.shape, np.float32)
    block_rows = max(SLAB_BYTES // stored[:1].nbytes, 1)
    for start in spill.iter_releasing_pages(range(0, len(stored), block_rows)):
        block = lease_pages(stored[start : start + block_rows])
        np.left_shift(block, 16, out=values[start : start + block_rows].view(np.uint32), dtype=np.uint32)
    return values


def read(path: Path, options: ReadOptions) -> FileRows:
    """Map the tensor that `options.array` names, or else the only matrix."""
    safetensors = import_extra("safetensors", "safetensors", "reading .safetensors")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            names = file.keys()
    except safetensors.SafetensorError as error:
        raise ValueError(f"is truncated, corrupt, or not a .safetensors file ({error})") from error
    with path.open("rb") as stream:
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        data_offset = stream.tell()
    name = choose_array({name: tuple(header[name]["shape"]) for name in names}, options)
    shape, type_name = tuple(header[name]["shape"]), header[name]["dtype"]
    if type_name not in _DTYPES:
        raise ValueError(f"its tensor {name!r} holds {type_name}, which is not read; save it as F16, BF16 or F32")
    offset = data_offset + header[name]["data_offsets"][0]
    values = np.empty(shape) if 0 in shape else np.memmap(path, _DTYPES[type_name], "r", offset, shape)
    if type_name == "BF16" and values.ndim and values.size:
        values = _widen_bfloat16(values, options)
    return build_array_rows(path, values, options, [f"the rows are those of {name}"])
