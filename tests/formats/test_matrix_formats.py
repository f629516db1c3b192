"""Safetensors, Matrix Market, MATLAB and AnnData files."""

import gzip
import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import io, sparse

import tiledist as td
from tiledist.formats import ReadOptions, read_file_pair

VALUES = np.array([[0, 1.5, 0, 2], [3, 0, 0, -4], [0, 0, 5, 0.25]])
CELLS, GENES = ["c1", "c2", "c3"], ["g1", "g2", "g3", "g4"]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def convert_to_dense(rows):
    return rows.tocsr().toarray() if hasattr(rows, "tocsr") else np.asarray(rows)


def assert_truncation_raises(path):
    with open(path, "rb+") as file:
        file.truncate(len(file.read()) * 3 // 4)
    with pytest.raises(ValueError, match=f"^{path}: .*(truncated|corrupt)"):
        td.read(path)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u2", "i8", "?"])
def test_safetensors_are_read_in_their_dtype(dtype):
    from safetensors.numpy import save_file

    expected = abs(VALUES).astype(dtype)
    save_file({"bias": np.ones(3), "weight": expected}, "a.safetensors", {"format": "pt"})
    assert_array_equal(np.asarray(td.read("a.safetensors")), expected, strict=True)
    assert_truncation_raises("a.safetensors")


@pytest.mark.parametrize("memory", [None, 64])
def test_bfloat16_tensors_are_widened_exactly(memory):
    content = (VALUES.astype("<f4").view("<u4") >> 16).astype("<u2").tobytes()
    tensors = {"x": ("BF16", [0, 24]), "y": ("F8_E4M3", [24, 36])}
    header = json.dumps(
        {name: {"dtype": dtype, "shape": [3, 4], "data_offsets": span} for name, (dtype, span) in tensors.items()}
    )
    with open("a.safetensors", "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header.encode() + content + bytes(12))
    assert_array_equal(np.asarray(td.read("a.safetensors", array="x", memory=memory)), VALUES.astype("f4"), strict=True)
    with pytest.raises(ValueError, match="choose one of x, y with array="):
        td.read("a.safetensors")
    with pytest.raises(ValueError, match="holds F8_E4M3"):
        td.read("a.safetensors", array="y")


@pytest.mark.parametrize("convert", [np.asarray, sparse.coo_array])
def test_matrix_market_files_are_read(convert):
    io.mmwrite("a.mtx", convert(VALUES))
    with open("a.mtx", "rb") as source, gzip.open("a.mtx.gz", "wb") as target:
        target.write(source.read())
    assert hasattr(td.read("a.mtx"), "tocsr") == (convert is sparse.coo_array)
    assert_array_equal(convert_to_dense(td.read("a.mtx.gz")), VALUES)
    assert_array_equal(convert_to_dense(td.read("a.mtx", transpose=True, columns="2:3")), VALUES.T[:, 1:])
    assert_array_equal(td.pdist(td.read("a.mtx", metric="spearman"), "spearman"), td.pdist(VALUES, "spearman"))
    assert_truncation_raises("a.mtx.gz")


def test_symmetric_pattern_matrix_is_expanded():
    with open("a.mtx", "w") as file:
        file.write("%%MatrixMarket matrix coordinate pattern symmetric\n% comment\n2 2 1\n2 1\n")
    assert convert_to_dense(td.read("a.mtx")).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("options", [{"format": "4"}, {}, {"do_compression": True}])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_array])
def test_matlab_variables_are_read(convert, options):
    io.savemat("a.mat", {"labels": np.arange(3.0)[:, None], "title": "text", "X": convert(VALUES)}, **options)
    assert_array_equal(convert_to_dense(td.read("a.mat")), VALUES)
    assert_array_equal(convert_to_dense(td.read("a.mat", transpose=True)), VALUES.T)
    assert td.read("a.mat", array="labels").tolist() == [[0], [1], [2]]
    assert_truncation_raises("a.mat")


def test_matlab_hdf5_variables_are_transposed():
    h5py, matrix = pytest.importorskip("h5py"), sparse.csc_array(VALUES)
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file["X"], file["title"] = VALUES.T, np.ones((4, 2), np.uint16)
        file["S/data"], file["S/ir"], file["S/jc"] = (
            matrix.data,
            matrix.indices.astype("u8"),
            matrix.indptr.astype("u8"),
        )
        file["S"].attrs["MATLAB_sparse"] = np.uint64(3)
        for name, class_name in ("X", b"double"), ("S", b"double"), ("title", b"char"):
            file[name].attrs["MATLAB_class"] = np.bytes_(class_name)
    with open("a.mat", "rb+") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    for name in "XS":
        assert_array_equal(convert_to_dense(td.read("a.mat", array=name)), VALUES)
    with pytest.raises(ValueError, match="choose one of S, X with"):
        td.read("a.mat")


def write_annotated_data(path, genes=GENES, **matrices):
    """Write AnnData's on-disk layout. A keyword is a matrix's path, with "__" for "/"."""
    with pytest.importorskip("h5py").File(path, "w") as file:
        file["obs/barcode"], file["var/_index/values"], file["var/_index/mask"] = CELLS, genes, [False] * len(genes)
        file["obs"].attrs["_index"], file["var"].attrs["_index"] = "barcode", "_index"
        file["obs/type/categories"], file["obs/type/codes"] = ["B", "T"], np.int8([1, -1, 0])
        for name, matrix in matrices.items():
            name = name.replace("__", "/")
            if sparse.issparse(matrix):
                file.create_group(name).attrs.update(
                    {"encoding-type": f"{matrix.format}_matrix", "shape": matrix.shape}
                )
                for part in "data", "indices", "indptr":
                    file[name][part] = getattr(matrix, part)
            else:
                file[name] = matrix


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, sparse.csc_array])
def test_annotated_data_matrices_are_read_with_their_names(convert):
    write_annotated_data("a.h5ad", X=convert(VALUES), layers__counts=convert(2 * VALUES), obsm__X_pca=VALUES[:, :2])
    for options, expected, ids in [
        ({}, VALUES, CELLS),
        ({"array": "counts", "id": "type"}, 2 * VALUES, ["T", "", "B"]),
        ({"array": "obsm/X_pca"}, VALUES[:, :2], CELLS),
        ({"columns": ["g4", "g1"]}, VALUES[:, [3, 0]], CELLS),
        ({"transpose": True, "exclude": "c1"}, VALUES.T[:, 1:], GENES),
    ]:
        rows = td.read("a.h5ad", **options)
        assert_array_equal(convert_to_dense(rows), expected)
        assert rows.ids.tolist() == ids
    with pytest.raises(ValueError, match="no matrix 'pca'; choose one of X, layers/counts, obsm/X_pca"):
        td.read("a.h5ad", array="pca")

    write_annotated_data("b.h5ad", GENES[::-1], X=convert(VALUES[:, ::-1]))
    assert_array_equal(convert_to_dense(read_file_pair("a.h5ad", "b.h5ad", ReadOptions())[1].values), VALUES)
    write_annotated_data("c.h5ad", X=convert(VALUES[:2]))
    with pytest.raises(ValueError, match="does not match obs and var"):
        td.read("c.h5ad")
