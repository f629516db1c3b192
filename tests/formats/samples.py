"""Sample files, written from their formats' specifications without tiledist."""

import struct
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

OTU_COUNTS = np.array([[5.0, 0, 2], [0, 3, 1], [1, 1, 0], [0, 0, 9]])
OTU_TABLE = """\
# Constructed from biom file
#OTU ID\t10317.000010\tID_2\t003\ttaxonomy
1\t5.0\t0.0\t2.0\tk__Bacteria; p__Firmicutes
2\t0.0\t3.0\t1.0\tk__Bacteria; p__Bacteroidetes
3\t1.0\t1.0\t0.0\tk__Bacteria; p__
4\t0.0\t0.0\t9.0\tk__Archaea; p__
"""


def write_vectors(name, values):
    if name.endswith("vecs"):
        Path(name).write_bytes(b"".join(struct.pack("<i", len(row)) + row.tobytes() for row in values))
    else:
        Path(name).write_bytes(struct.pack("<II", *values.shape) + values.tobytes())
    return name


def write_biom(name, counts, observations, samples):
    h5py = pytest.importorskip("h5py")
    with h5py.File(name, "w") as file:
        for axis, ids, table in ("observation", observations, counts), ("sample", samples, counts.T):
            file.create_dataset(f"{axis}/ids", data=list(ids), dtype=h5py.string_dtype())
            for part in "data", "indices", "indptr":
                file[f"{axis}/matrix/{part}"] = getattr(sparse.csr_array(table), part)
