"""Fingerprints, tables of 0s and 1s, and sparse matrices at the command line."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial import distance

FPS = "#FPS1\n#num_bits=10\n#type=synthetic\n0f00\t007\n0702\tsecond one\textra\n0F00\tc\n"
BITS = np.array([[1, 1, 1, 1, 0, 0, 0, 0, 0, 0], [1, 1, 1, 0, 0, 0, 0, 0, 0, 1], [1, 1, 1, 1, 0, 0, 0, 0, 0, 0]])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.fps", FPS.encode()),
        ("a.fps", (FPS + "\n").replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.fps", FPS.strip().encode("utf-16")),
        ("a.FPS.gz", gzip.compress(FPS.encode(), mtime=0)),
    ],
)
def test_fingerprint_ids_in_any_encoding(tiledist, name, content):
    Path(name).write_bytes(content)
    lines = tiledist("knn", name, "-k", 1, "--metric", "tanimoto", "--id", "id").out.splitlines()
    assert lines[1:] == ["007,c,1,0", "second one,007,1,0.4", "c,007,1,0"]


def test_set_distances_are_equal_across_formats(tiledist):
    Path("a.fps").write_text(FPS)
    np.savetxt("a.csv", BITS, "%d", ",", header=",".join("abcdefghij"), comments="")
    sparse.save_npz("a.npz", sparse.coo_matrix(BITS))
    for pair in ("a.fps", "a.csv"), ("a.csv", "a.npz"), ("a.npz", "a.fps"):
        options = "--metric", "tversky", "--alpha", 0.5, "--beta", 0.5, "-o", "out.npy"
        assert tiledist("pairwise", *pair, *options).status == 0
        assert_allclose(np.load("out.npy"), distance.cdist(BITS, BITS, "dice"))
        assert tiledist("dedupe", pair[0], "-r", 0, "--metric", "jaccard").out.splitlines()[-1] == "2,0,2,false,0"


def test_sparse_columns_are_selected_by_position(tiledist):
    sparse.save_npz("a.npz", sparse.csr_array([[0, 0, 9], [3, 4, 0]]))
    for options in ("--columns", "1:2"), ("--exclude", "3"):
        assert tiledist("radius", "a.npz", "-r", 5, *options).out.splitlines()[1:] == ["0,1,1,5", "1,0,1,5"]
    assert "correlation takes no sparse rows" in tiledist("knn", "a.npz", "-k", 1, "--metric", "correlation").err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FPS + "0f\td\n", "line 7 has 1 bytes, but fingerprints of 10 bits have 2"),
        (FPS + "0f04\td\n", "line 7 sets a bit past the 10"),
        (FPS + "0g00\td\n", "line 7 must start with pairs of hex digits"),
        (FPS + "0f00\n", "line 7 has no id"),
        (FPS + FPS.replace("=10", "=16"), "line 8 states 16 bits"),
        (FPS.replace("=10", "=ten"), "line 2: num_bits is 'ten'"),
        ("#FPS1\n", "has no fingerprints"),
    ],
)
def test_malformed_fingerprint_files_are_errors(tiledist, text, message):
    Path("a.fps").write_text(text)
    assert f"a.fps: {message}" in tiledist("pairwise", "a.fps", "--id", "id").err


def test_corrupt_npz_files_are_errors(tiledist):
    sparse.save_npz("complete.npz", sparse.eye_array(9))
    Path("cut.npz").write_bytes(Path("complete.npz").read_bytes()[:-30])
    np.savez("objects.npz", format=np.array("csr", object))
    np.savez("bad_index.npz", format="csr", shape=(1, 2), data=[1.0], indices=[7], indptr=[0, 1])
    for name, cause in (
        ("cut", "is truncated"),
        ("objects", "holds pickled"),
        ("bad_index", "cannot be read as a matrix"),
    ):
        assert f"{name}.npz: {cause}" in tiledist("pairwise", f"{name}.npz").err


@pytest.mark.parametrize("name", ["a.fps", "a.npz"])
def test_partitioned_search_matches_in_memory_search(tiledist, name):
    bits = np.random.default_rng(0).random((300, 64)) < 0.3
    Path("a.fps").write_text("".join(f"{row.tobytes().hex()}\tid\n" for row in np.packbits(bits, axis=1)))
    sparse.save_npz("a.npz", sparse.csr_array(bits))
    command = "knn", name, "-k", 3, "--metric", "jaccard"
    assert tiledist(*command, "--memory", "40kB", "-o", "out.csv").status == 0
    assert Path("out.csv").read_text() == tiledist(*command).out
