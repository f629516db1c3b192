"""Small files that claim much are refused, under a cap on memory and CPU time."""

import bz2
import gzip
import io
import sys
import zipfile
from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import tiledist as td

MEGABYTE = 1 << 20
CAPPED_SCRIPT = """
    import contextlib, io, pathlib, resource
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    from tiledist.cli.app import run_cli

    for path in sorted(pathlib.Path({directory!r}).iterdir()):
        with contextlib.redirect_stderr(io.StringIO()) as messages:
            status = run_cli(["knn", str(path), "-k", "1", *["--transpose"] * ("transposed" in path.name)])
        print(status, repr(messages.getvalue()))
"""


def write_coo(path, shape):
    sparse.save_npz(path, sparse.coo_array(([1.0], ([0], [0])), shape=shape))


def write_repeated(path, compress, block, count, prefix=b""):
    """Write `count` copies of `block`, as concatenated compressed streams."""
    path.write_bytes(compress(prefix) + compress(block) * count)


def write_workbook(path, rows, shared_string=""):
    import openpyxl

    openpyxl.Workbook().save(template := io.BytesIO())
    namespace = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    with zipfile.ZipFile(template) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        members = {name: source.read(name) for name in source.namelist()}
        members["xl/worksheets/sheet1.xml"] = f"<worksheet {namespace}><sheetData>{rows}</sheetData></worksheet>"
        members["xl/sharedStrings.xml"] = f"<sst {namespace}><si><t>{shared_string}</t></si></sst>"
        content_type = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
        override = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{content_type}"/></Types>'
        members["[Content_Types].xml"] = members["[Content_Types].xml"].replace(b"</Types>", override.encode())
        for name, content in members.items():
            archive.writestr(name, content)


def write_hdf5(path, shape, **options):
    import h5py

    with h5py.File(path, "w") as file:
        file.create_dataset("rows", shape, "f4", **options)


def write_zarr(path, shape, chunks):
    import zarr

    zarr.create_array(path, shape=shape, chunks=chunks, dtype="f4")


def write_arrow(path, table, **options):
    with pa.ipc.new_file(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)


def write_repeated_string(path):
    column = pa.DictionaryArray.from_arrays(np.zeros(10_000, np.int32), ["x" * MEGABYTE])
    pq.write_table(
        pa.table({"text": column, "x": np.zeros(10_000)}),
        path,
        compression="zstd",
        store_schema=False,
        write_statistics=False,
        dictionary_pagesize_limit=4 * MEGABYTE,
    )


def write_patched_matlab(path):
    from scipy.io import savemat

    savemat(path, {"x": np.ones((3, 7))})
    path.write_bytes(path.read_bytes().replace(np.int32([3, 7]).tobytes(), np.int32([10**6, 10**4]).tobytes()))


SHARED_CELLS = ("<row>" + '<c t="s"><v>0</v></c>' * 100 + "</row>") * 1000
MATRIX_MARKET = "%%MatrixMarket matrix coordinate real general\n"
WRITERS = {
    "rows.npz": lambda path: write_coo(path, (2 * 10**9, 5)),
    "transposed.npz": lambda path: write_coo(path, (5, 2 * 10**9)),
    "line.csv.gz": lambda path: write_repeated(path, gzip.compress, b"1" * MEGABYTE, 1000),
    "late_line.txt.gz": lambda path: write_repeated(path, gzip.compress, b"1" * MEGABYTE, 1000, b"1,2\n" * 999),
    "columns.csv.gz": lambda path: write_repeated(path, gzip.compress, b"1," * MEGABYTE, 8),
    "blank.csv.gz": lambda path: write_repeated(path, gzip.compress, b"\n" * MEGABYTE, 200),
    "rows.fps.bz2": lambda path: write_repeated(path, bz2.compress, b"ff\ta\n" * 20_000, 10_000),
    "bytes.jsonl.zst": lambda path: write_repeated(
        path, lambda block: pa.compress(block, "zstd", asbytes=True), b" " * MEGABYTE + b"{}\n", 3000
    ),
    "padded.csv": lambda path: path.write_text(("1," * 4999 + "1\n") * 20 + ",\n" * 10**5 + "1," * 4999 + "1\n"),
    "keys.jsonl": lambda path: path.write_text("".join(f'{{"{index}":1}}\n' for index in range(50_000))),
    "nulls.parquet": lambda path: pq.write_table(pa.table({"v": [[0.0] * 10**4, *[None] * 10**6]}), path),
    "string.xlsx": lambda path: write_workbook(path, SHARED_CELLS, "x" * 32_000),
    "row.xlsx": lambda path: write_workbook(path, '<row r="2000000000"><c><v>1</v></c></row>'),
    "corner.xlsx": lambda path: write_workbook(
        path, '<row r="1"><c r="XFD1"><v>1</v></c></row><row r="8000"><c r="A8000"><v>1</v></c></row>'
    ),
    "rows.zarr": lambda path: write_zarr(path, (10**11, 8), (1000, 8)),
    "chunks.zarr": lambda path: write_zarr(path, (10**6, 8), (1, 1)),
    "rows.parquet": lambda path: pq.write_table(pa.table({"x": np.zeros(5 * 10**6, bool)}), path),
    "string.parquet": write_repeated_string,
    "rows.arrow": lambda path: write_arrow(path, pa.table({"x": pa.Array.from_buffers(pa.null(), 2 * 10**9, [None])})),
    "rows.mtx": lambda path: path.write_text(f"{MATRIX_MARKET}2000000000 5 1\n1 1 1\n"),
    "values.mat": write_patched_matlab,
}
HDF5_WRITERS = {
    "rows.h5": lambda path: write_hdf5(path, (10**11, 8), chunks=(1000, 8)),
    "contiguous.h5": lambda path: write_hdf5(path, (10**6, 10**4)),
    "vector.h5": lambda path: write_hdf5(path, (10**10,), chunks=(1000,)),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
def test_small_files_that_claim_much_are_refused_under_a_resource_cap(tmp_path, run_python):
    writers = WRITERS | (HDF5_WRITERS if find_spec("h5py") else {})
    for name, write_file in writers.items():
        write_file(tmp_path / name)
    # Each thread's stack counts toward the cap.
    output = run_python(CAPPED_SCRIPT.format(directory=str(tmp_path)), OMP_NUM_THREADS=2, OPENBLAS_NUM_THREADS=1)
    for name, line in zip(sorted(writers), output.splitlines(), strict=True):
        assert line.startswith("1 ") and f"{name}: " in line and "the limit of" in line, line
        assert line.count("\\n") == 1, line


def test_arrow_buffer_size_is_checked_before_decompression(tmp_path):
    write_arrow(path := tmp_path / "a.arrow", pa.table({"x": np.zeros(12_345)}), compression="zstd")
    assert td.read(path).shape == (12_345, 1)
    path.write_bytes(path.read_bytes().replace(np.int64(8 * 12_345).tobytes(), np.int64(10**11).tobytes()))
    with pytest.raises(ValueError, match="claims at least 100,000,000,000 decompressed bytes"):
        td.read(path)


def test_matrix_market_entry_count_is_checked_before_allocation(tmp_path):
    (tmp_path / "a.mtx").write_text(f"{MATRIX_MARKET}5 5 {10**12}\n1 1 1\n")
    with pytest.raises(ValueError, match="claims 1,000,000,000,000 entries"):
        td.read(tmp_path / "a.mtx")


def test_cyclic_hdf5_links_are_visited_once(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["rows"] = np.eye(2)
        for index in range(30):
            file[f"link{index}"] = h5py.SoftLink("/")
    assert td.read(tmp_path / "a.h5").shape == (2, 2)


def test_limits_admit_wide_and_highly_compressible_files(tmp_path):
    write_coo(tmp_path / "hashed.npz", (10**6, 2**31 - 1))
    assert td.read(tmp_path / "hashed.npz").shape == (10**6, 2**31 - 1)
    write_zarr(tmp_path / "zeros.zarr", (10**6, 100), (10**4, 100))
    assert td.read(tmp_path / "zeros.zarr").shape == (10**6, 100)
    write_repeated(tmp_path / "constant.csv.gz", gzip.compress, b"1.5,2.5\n" * 1000, 500)
    assert td.read(tmp_path / "constant.csv.gz").shape == (500_000, 2)


def test_limit_factor_multiplies_the_limits(tmp_path, monkeypatch):
    write_coo(path := tmp_path / "a.npz", (5 * 10**6, 2))
    with pytest.raises(ValueError, match=r"5,000,000 rows, above the limit of 4,194,304 .*TILEDIST_LIMIT_FACTOR"):
        td.read(path)
    monkeypatch.setenv("TILEDIST_LIMIT_FACTOR", "2")
    assert len(td.read(path)) == 5 * 10**6
    monkeypatch.setenv("TILEDIST_LIMIT_FACTOR", "0")
    with pytest.raises(ValueError, match="must be a positive integer"):
        td.read(path)
