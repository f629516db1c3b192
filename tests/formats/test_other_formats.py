"""Arrow, JSON Lines, workbooks, archives, benchmark files, BIOM, patterns and transposed tables."""

import gzip
import io
import json
import struct
import sys
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from tests.formats.samples import OTU_COUNTS, OTU_TABLE, write_biom, write_vectors
from tiledist.formats import Destination, ReadOptions, read_file_pair, read_rows
from tiledist.runtime import extras

IDS, VALUES = ["001", "2024-01-31", "NA"], np.array([[1.5, 2], [3, 4], [5, 6.25]])


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_file(name, content):
    with open(name, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return name


def assert_read_raises(path, match, **options):
    with pytest.raises(ValueError, match=f"^{path}: .*{match}"):
        read_rows(path, ReadOptions(**options))


def truncate_file(path):
    with open(path, "rb") as file:
        return write_file(path, file.read()[:-20])


@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("is_dictionary", [False, True])
def test_arrow_files_and_streams_are_read(writer, is_dictionary):
    ids = pa.array(IDS, pa.string_view())
    table = pa.table(
        {"id": pa.DictionaryArray.from_arrays([0, 1, 2], ids) if is_dictionary else ids, "v": VALUES.tolist()}
    )
    with writer("a.arrow", table.schema) as file:
        file.write_table(table)
    rows = read_rows("a.arrow", ReadOptions(id="id"))
    assert (rows.ids.to_pylist(), rows.values.tolist()) == (IDS, VALUES.tolist())
    assert len(read_rows("a.arrow", ReadOptions(strings=True, columns=("id",))).values) == 3
    assert_read_raises(truncate_file("a.arrow"), "truncated")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ids", [IDS, ["2024-01-31"] * 3])
def test_json_lines_are_read_in_any_encoding(encoding, ids):
    text = "\r\n\r\n".join(json.dumps({"id": name, "v": row}) for name, row in zip(ids, VALUES.tolist(), strict=True))
    rows = read_rows(write_file("a.jsonl.gz", gzip.compress(text.encode(encoding))), ReadOptions(id="id"))
    assert (rows.ids.to_pylist(), rows.values.tolist()) == (ids, VALUES.tolist())


@pytest.mark.parametrize(
    ("text", "match"),
    [
        ('{"x": 1}\n{"x": "2o"}', "line 2, column 'x': '2o' is not a number"),
        ('{"v": [1]}\n{"v": ["a"]}', "line 2, column 'v'"),
        ('{"v": [1, 2]}\n{"v": [1', "line 2 is not valid JSON"),
        ('{"v": [1, 2]}\n{"v": [1]}', "row 1 has 1 values"),
        ('{"v": [1, 2]}\n{"v": [1, NaN]}', "line 2 .* NaN instead of null"),
        ("[1, 2]", "line 1 is not an object"),
        ('{"x": "1.5", "y": 2}\n{"x": "2.5", "y": 3}', "column 'x' holds numbers as text"),
    ],
)
def test_invalid_json_lines_raise(text, match):
    assert_read_raises(write_file("a.jsonl", text), match)


def test_workbook_sheets_are_selected_and_read():
    workbook = openpyxl.Workbook()
    for row in [["Survey"], [], [None, "code", "x", "y"], *([None, 1 + i, *row] for i, row in enumerate(VALUES))]:
        workbook.active.append(row)
    workbook.active["A1"], workbook.active["B1"] = None, "Survey"
    for line in 4, 5, 6:
        workbook.active[f"B{line}"].number_format = "000"
    workbook.create_sheet("Spare")
    workbook.save("a.xlsx")
    rows = read_rows("a.xlsx", ReadOptions(id="code"))
    assert (rows.ids.to_pylist(), rows.values.tolist()) == (["001", "002", "003"], VALUES.tolist())

    workbook["Spare"].append(["y", "x"])
    workbook["Spare"].append([7, 8])
    workbook.save("a.xlsx")
    assert_read_raises("a.xlsx", "several sheets; choose one of Sheet, Spare with --sheet")
    assert read_file_pair("a.xlsx", "a.xlsx", ReadOptions(array="sheet,spare", id="code"))[1].values.tolist() == [
        [8, 7]
    ]
    workbook.active["C5"] = "#DIV/0!"
    workbook.save("a.xlsx")
    assert_read_raises("a.xlsx", "line 5, column 'x'", array="1", id="code")
    assert_read_raises(truncate_file("a.xlsx"), "truncated")


def test_npz_arrays_are_selected_and_validated():
    np.savez_compressed("a.npz", x=VALUES, labels=np.array([{}, {}, {}]))
    assert_array_equal(read_rows("a.npz").values, VALUES)
    assert_read_raises("a.npz", "pickled", array="labels")
    np.savez("a.npz", x=VALUES, q=VALUES[:1])
    assert_read_raises("a.npz", "several matrices; choose one of x, q with --array")
    assert [len(rows.values) for rows in read_file_pair("a.npz", "a.npz", ReadOptions(array="x,q"))] == [3, 1]
    assert_read_raises(truncate_file("a.npz"), "truncated")

    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 2)})
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    assert_read_raises("a.npz", "claims the shape")


@pytest.mark.parametrize(
    ("suffix", "dtype"),
    {
        "fvecs": "f4",
        "ivecs": "i4",
        "bvecs": "u1",
        "fbin": "f4",
        "f16bin": "f2",
        "ibin": "i4",
        "u8bin": "u1",
        "i8bin": "i1",
    }.items(),
)
def test_benchmark_vectors_are_read(suffix, dtype):
    values = np.arange(-10, 25).reshape(5, 7).astype(dtype)
    assert_array_equal(read_rows(path := write_vectors(f"a.{suffix}", values)).values, values, strict=True)
    assert_read_raises(truncate_file(path), "truncated")
    assert_read_raises(write_file(path, b""), "truncated")


def test_invalid_benchmark_vectors_raise():
    assert_read_raises(
        write_file("a.ivecs", struct.pack("<9i", 2, 0, 0, 1, 0, 3, 0, 0, 0)), "row 1 has 1 values and row 0 has 2"
    )
    assert_read_raises(write_file("a.fvecs", struct.pack("<2i", -1, 0)), "multiple of the row size")
    assert_read_raises(write_file("a.fbin", struct.pack("<3I", 2**32 - 1, 2**32 - 1, 0)), "claims 4,294,967,295 rows")


def test_ann_benchmarks_file_gives_base_queries_and_metric():
    h5py = pytest.importorskip("h5py")
    with h5py.File("a.hdf5", "w") as file:
        file["train"], file["test"], file["distances"], file.attrs["distance"] = VALUES, VALUES[:1], VALUES, "angular"
    base, queries = read_file_pair("a.hdf5", "a.hdf5")
    assert (len(base.values), len(queries.values), base.metric) == (3, 1, "cosine")


@pytest.mark.parametrize("max_loaded_bytes", [1, 1 << 20])
def test_biom_is_read_dense_or_sparse(max_loaded_bytes):
    write_biom("a.biom", OTU_COUNTS, "abcd", ["é", "001", "c"])
    write_biom("b.biom", OTU_COUNTS[::-1], "dcba", "xyz")
    first, second = read_file_pair("a.biom", "b.biom", ReadOptions(max_loaded_bytes=max_loaded_bytes))
    assert (first.ids.to_pylist(), first.columns) == (["é", "001", "c"], tuple("abcd"))
    for rows in first, second:
        assert_array_equal(rows.values.tocsr().toarray() if max_loaded_bytes == 1 else rows.values, OTU_COUNTS.T)
    assert_array_equal(read_rows("a.biom", ReadOptions(transpose=False)).values, OTU_COUNTS)


def test_invalid_biom_raises():
    write_biom("a.biom", OTU_COUNTS, "abcd", "xyz")
    write_biom("b.biom", OTU_COUNTS, "abce", "xyz")
    with pytest.raises(ValueError, match=r"b\.biom lacks the feature 'd' of a\.biom"):
        read_file_pair("a.biom", "b.biom")
    h5py = pytest.importorskip("h5py")
    with h5py.File("a.biom", "r+") as file:
        file["sample/matrix/indices"][0] = 99
    assert_read_raises("a.biom", "corrupt")
    with h5py.File("b.biom", "r+") as file:
        del file["sample/matrix/data"]
        file.create_dataset("sample/matrix/data", (10**12,), "f8", chunks=(1000,))
    assert_read_raises("b.biom", "claims at least 1,000,000,000,000")
    assert_read_raises(write_file("c.biom", '{"id": null}'), "biom convert")


def test_an_otu_header_need_not_come_first():
    rows = read_rows(write_file("a.csv", "a,#OTU ID,b\n1,4451,2\n3,77,4\n5,9,6\n"))
    assert (rows.values.tolist(), rows.ids.to_pylist()) == ([[1, 3, 5], [2, 4, 6]], ["a", "b"])


@pytest.mark.parametrize("text", [OTU_TABLE, OTU_TABLE.replace("\t", ","), OTU_TABLE.replace(" ID", "\u00a0ID")])
def test_an_otu_header_means_features_as_rows(text):
    rows = read_rows(write_file("a.tsv", text))
    assert (rows.ids.to_pylist(), rows.columns) == (["10317.000010", "ID_2", "003"], ("1", "2", "3", "4"))
    assert_array_equal(rows.values, OTU_COUNTS.T)
    assert len(read_rows("a.tsv", ReadOptions(transpose=False)).values) == 4
    assert_read_raises(write_file("a.tsv", OTU_TABLE.replace("9.0", "9.O")), "line 6, column '003'")


def test_transpose_option_swaps_rows_and_features():
    options = ReadOptions(transpose=True)
    first, second = read_file_pair(
        write_file("a.csv", "gene,s,t\np,1,2\nq,3,4"), write_file("b.csv", "gene,u\nq,6\np,5"), options
    )
    assert (first.values.tolist(), second.values.tolist()) == ([[1, 3], [2, 4]], [[5, 6]])
    assert (first.ids.to_pylist(), second.ids.to_pylist()) == (["s", "t"], ["u"])
    np.save("a.npy", OTU_COUNTS)
    sparse.save_npz("a.npz", sparse.csr_array(OTU_COUNTS))
    assert_array_equal(read_rows("a.npy", options).values, OTU_COUNTS.T)
    assert_array_equal(read_rows("a.npz", options).values.tocsr().toarray(), OTU_COUNTS.T)


def test_parquet_pattern_is_expanded_in_natural_order(tmp_path):
    for name, value in ("part-10", 10.0), ("part-2", 2.0), ("other", 0.0), ("a[1]", 1.0):
        pq.write_table(pa.table({"x": [value]}), f"{name}.parquet")
    assert np.asarray(read_rows("part-*.parquet").values).tolist() == [[2], [10]]
    assert read_rows("a[1].parquet").values.tolist() == [[1]]
    with pytest.raises(ValueError, match="also an input"):
        Destination("part-2.parquet", [tmp_path / "part-*"])
    write_file("part-3.csv", "x\n1")
    for pattern, match in ("part-*", "only files of one format"), ("none*", "matches no file"):
        with pytest.raises(ValueError, match=match):
            read_rows(pattern)


def test_missing_extra_error_gives_the_install_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(RuntimeError, match=r"needs openpyxl, of the extra excel: .*pip install.* -e '/.*\[excel\]'"):
        read_rows(write_file("a.xlsx", ""))

    monkeypatch.setattr(extras, "_CHECKOUT", tmp_path)
    (record := tmp_path / "tiledist-0.1.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    write_file(record / "METADATA", "Name: tiledist")
    write_file(
        record / "direct_url.json", json.dumps({"url": "file:///a", "vcs_info": {"vcs": "git", "commit_id": "f0"}})
    )
    assert extras.format_install_command("plot").endswith(" 'tiledist[plot] @ git+file:///a@f0'")


def test_text_files_are_concatenated_by_column_name():
    write_file("p10.csv", b"Y;id;X\n6;a;5\n")
    write_file("p2.csv", b"id,x,y\n01,1,2\na,3,4\n")
    for memory in None, 10:
        rows = read_rows("p*.csv", ReadOptions(id="id", memory_budget=memory))
        assert (rows.values.tolist(), rows.ids.to_pylist()) == ([[1, 2], [3, 4], [5, 6]], ["01", "a", "a"])
    assert "1 of 3 repeat" in rows.notes[-1]
    assert list(np.asarray(read_rows("p*.csv", ReadOptions(columns=("id",), strings=True)).values)) == ["01", "a", "a"]
    write_file("p3.csv", b"id,x,z\nb,1,2\n")
    with pytest.raises(ValueError, match=r"p2\.csv has x, y, and p3\.csv has x, z"):
        read_rows("p*.csv", ReadOptions(id="id"))


def test_patterns_concatenate_arrays_fingerprints_and_sparse_matrices():
    values = np.array([[1, 0, 0, 1, 0, 0, 0, 0], [0, 1, 1, 0, 0, 0, 0, 0]])
    for index, (row, digits) in enumerate(zip(values, (b"09", b"06"), strict=True)):
        np.save(f"{index}.npy", row[None].astype(("i1", "f4")[index]))
        sparse.save_npz(f"{index}.npz", sparse.csr_array(row[None]))
        write_file(f"{index}.fps", digits + b"\tname\n")
    assert_array_equal(read_rows("*.npy").values, values.astype("f4"), strict=True)
    assert_array_equal(read_rows("*.npz").values.matrix.toarray(), values)
    assert_array_equal(read_rows("*.fps").values.packed, np.packbits(values, axis=1))
