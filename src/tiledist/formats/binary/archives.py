"""Validate the sizes in a .npz archive, before NumPy allocates its arrays."""

import math
import zipfile
import zlib
from tokenize import TokenError

import numpy as np

from tiledist.sources.limits import BYTE_LIMIT

# zipfile raises `RuntimeError` for an unknown compression method or an encrypted member, and NumPy parses an array's
# header as Python source.
ARCHIVE_ERRORS = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, SyntaxError, TokenError


def _read_shape(archive: zipfile.ZipFile, member: str) -> tuple[int, ...]:
    with archive.open(member) as stream:
        is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    if not dtype.hasobject and math.prod(shape) * max(dtype.itemsize, 1) > archive.getinfo(member).file_size:
        raise ValueError(f"is truncated: its array {member.removesuffix('.npy')} claims the shape {shape}")
    return shape


def read_member_shapes(archive: zipfile.ZipFile, file_size: int) -> dict[str, tuple[int, ...]]:
    """Return the shape of each array by its name, or raise `ValueError` if the archive cannot hold them."""
    BYTE_LIMIT.enforce(sum(member.file_size for member in archive.infolist()), file_size)
    return {name[:-4]: _read_shape(archive, name) for name in archive.namelist() if name.endswith(".npy")}
