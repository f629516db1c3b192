"""Values whose interpretation depends on a convention: bits, categories, missing values, keys and thresholds."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tiledist as td


def get_condensed(result):
    matrix = result.matrix
    return matrix[np.triu_indices(len(matrix), 1)].tolist()


@pytest.mark.parametrize("name", ["a.npy", "lists.parquet", "bytes.parquet"])
def test_bytes_are_bits_only_with_packed(tiledist, name):
    np.save("a.npy", np.uint8([[240], [15], [48]]))
    pq.write_table(pa.table({"v": pa.array([[240], [15], [48]], pa.list_(pa.uint8()))}), "lists.parquet")
    pq.write_table(pa.table({"v": [b"\xf0", b"\x0f", b"\x30"]}), "bytes.parquet")
    for metric in "jaccard", "tanimoto", "hamming":
        assert "--packed" in tiledist("pairwise", name, "--metric", metric).error
    assert get_condensed(tiledist("pairwise", name, "--metric", "tanimoto", "--packed")) == [1, 0.5, 1]
    assert get_condensed(tiledist("pairwise", name, "--metric", "hamming", "--packed")) == [1, 0.25, 0.75]
    assert "--packed does not apply" in tiledist("pairwise", name, "--packed").error


def test_unpacked_bytes_need_no_option_if_they_are_zeros_and_ones(tiledist):
    np.save("a.npy", np.uint8([[1, 1], [0, 1]]))
    np.save("counts.npy", np.uint8([[7, 3], [0, 3]]))
    assert get_condensed(tiledist("pairwise", "a.npy", "--metric", "jaccard")) == [0.5]
    assert get_condensed(tiledist("pairwise", "counts.npy", "--metric", "jaccard", "--no-packed")) == [0.5]
    assert get_condensed(tiledist("pairwise", "counts.npy", "--metric", "hamming")) == [0.5]


@pytest.mark.parametrize("repeat_count", [1, 128])
@pytest.mark.parametrize("header", ["fp\n", ""])
def test_strings_of_bits_are_fingerprints(tiledist, header, repeat_count):
    Path("a.csv").write_text(f"{header}{'10110000' * repeat_count}\n{'11001111' * repeat_count}\n")
    assert get_condensed(tiledist("pairwise", "a.csv", "--metric", "tanimoto")) == [0.875]
    assert "--strings" in tiledist("pairwise", "a.csv", "--metric", "hamming").error


@pytest.mark.parametrize("values", [("101", "110"), ("10110000", "1111"), ("f0ab" * 4, "0fcd" * 4)])
def test_digits_that_may_be_fingerprints_are_an_error(tiledist, values):
    Path("a.csv").write_text("n,fp\n" + "".join(f"1,{value}\n" for value in values))
    assert "column 'fp' holds strings of" in tiledist("pairwise", "a.csv", "--metric", "jaccard").error


def test_fingerprints_are_compared_by_tanimoto_and_must_have_one_type(tiledist):
    for name, fingerprint_type in ("a", "RDKit-Morgan/1 radius=2"), ("b", "RDKit-Morgan/1 radius=3"):
        Path(f"{name}.fps").write_text(f"#FPS1\n#type={fingerprint_type}\n1f\tp\n0f\tq\n")
    assert tiledist("radius", "a.fps", "--min-similarity", 0.8).table[1][-1] == "0.8"
    assert tiledist("pairwise", "a.fps", "--metric", "euclidean").matrix[0, 1] == 1
    assert "radius=3" in tiledist("knn", "a.fps", "-q", "b.fps", "-k", 1).error
    assert "radius=3" in tiledist("knn", "*.fps", "-k", 1).error


def test_min_similarity_is_on_the_scale_of_the_measure(tiledist):
    Path("w.txt").write_text("apple\napply\npear\n")
    command = "radius", "w.txt", "--metric", "levenshtein", "--min-similarity", 0.8
    assert [line[-1] for line in tiledist(*command).table[1:]] == ["0.8", "0.8"]
    assert "--similarity" in tiledist(*command, "--no-normalize").error
    Path("a.csv").write_text("x\n0\n1\n")
    assert "--similarity" in tiledist("radius", "a.csv", "--min-similarity", 0.5).error
    assert tiledist("radius", "a.csv", "--min-similarity", 0.5, "--similarity", "inverse").table[1][-1] == "0.5"


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_hamming_compares_64_bit_integers_exactly(tiledist, name):
    frame = pd.DataFrame({"code": [40001234123412341, 40001234123412342], "n": [1, 1]})
    frame.to_csv("a.csv", index=False), frame.to_parquet("a.parquet")
    assert get_condensed(tiledist("pairwise", name, "--metric", "hamming")) == [0.5]


@pytest.mark.parametrize("options", [(), ("--kinds", "city=nominal"), ("--categories", "city=Oslo:Rome")])
def test_an_empty_category_is_missing(tiledist, options):
    Path("a.csv").write_text("id,city,x\na,,1\nb,,5\nc,Oslo,1\n")
    assert get_condensed(tiledist("pairwise", "a.csv", "--metric", "gower", *options)) == [1, 0, 1]


def test_nominal_text_is_compared_as_text(tiledist):
    Path("a.csv").write_text("version\n1.1\n1.10\n1.1\nNA\n")
    distances = get_condensed(tiledist("pairwise", "a.csv", "--metric", "gower", "--kinds", "version=nominal"))
    assert_array_equal(distances, [1, 0, np.nan, 1, np.nan, np.nan])


def test_missing_marker_in_a_text_column_needs_the_missing_option(tiledist):
    Path("a.csv").write_text("country,x\nNA,0\nNA,4\nDE,0\nFR,?\n")
    gower, block = ("pairwise", "a.csv", "--metric", "gower"), ("knn", "a.csv", "-k", 1, "--block", "country")
    for command in gower, block:
        assert "line 2, column 'country': 'NA' may be text" in tiledist(*command).error
    assert get_condensed(tiledist(*gower, "--missing", ""))[:3] == [0.5, 0.5, 1]
    assert_array_equal(get_condensed(tiledist(*gower, "--missing", "NA"))[:3], [1, 0, np.nan])
    assert [line[:2] for line in tiledist(*block, "--missing", "").table[1:]] == [["0", "1"], ["1", "0"]]
    assert tiledist(*block, "--missing", "NA").table[1:] == []


def test_integer_categoricals_in_parquet_are_categories(tiledist):
    pd.DataFrame({"district": pd.Categorical([1, 2, 9])}).to_parquet("a.parquet")
    assert get_condensed(tiledist("pairwise", "a.parquet", "--metric", "gower")) == [1, 1, 1]
    assert td.pdist(pq.read_table("a.parquet"), "gower").tolist() == [1, 1, 1]
    pd.DataFrame({"grade": pd.Categorical([1, 2, 9], [2, 9, 1], ordered=True)}).to_parquet("a.parquet")
    assert "--categories" in tiledist("pairwise", "a.parquet", "--metric", "gower").error
    result = tiledist("pairwise", "a.parquet", "--metric", "gower", "--categories", "grade=2:9:1")
    assert get_condensed(result) == [1, 0.5, 0.5]


@pytest.mark.parametrize(
    "queries", ["zip,x\n94109.0,0\nNA,0\n", "zip;x\n94109,0;0,5\n;0\n", {"zip": [94109.0, np.nan], "x": [0, 0]}]
)
def test_block_keys_match_however_an_integer_is_written(tiledist, queries):
    Path("a.csv").write_text("zip,x\n94110,0\n94109,5\nNA,0\n")
    name = "q.csv" if isinstance(queries, str) else "q.parquet"
    Path(name).write_text(queries) if isinstance(queries, str) else pq.write_table(pa.table(queries), name)
    assert [line[:2] for line in tiledist("knn", "a.csv", "-q", name, "-k", 1, "--block", "zip").table[1:]] == [
        ["0", "1"]
    ]


PARIS_LONDON = np.array([[2.3522, 48.8566], [-0.1276, 51.5072]])


def test_coordinates_need_names_or_an_order(tiledist):
    options = "--metric", "haversine", "--unit", "km"
    for name, columns in ("xy", ["X", "Y"]), ("other", ["pop", "area"]):
        pd.DataFrame(PARIS_LONDON, columns=columns).to_csv(f"{name}.csv", index=False)
    pq.write_table(pa.table({"lon_lat": PARIS_LONDON.tolist()}), "list.parquet")
    for arguments in ["xy.csv"], ["other.csv", "--columns", "area,pop"], ["list.parquet"]:
        assert_allclose(get_condensed(tiledist("pairwise", *arguments, *options)), [343.5], atol=0.1)
    assert "--columns" in tiledist("pairwise", "other.csv", *options).error

    np.save("unnamed.npy", PARIS_LONDON[:, ::-1])
    for files in ("xy.csv", "unnamed.npy"), ("unnamed.npy", "xy.csv"):
        assert "order is ambiguous" in tiledist("pairwise", *files, *options).error
        assert_array_equal(tiledist("pairwise", *files, *options, "--columns", "Y,X").matrix.diagonal(), [0, 0])


@pytest.mark.parametrize(
    ("stored_metric", "suggested_metric"),
    [("angular", "cosine"), ("cosine", "cosine"), (b"IP", "negative_dot"), ("emd", "NAME")],
)
def test_default_metric_is_rejected_for_a_benchmark_of_another_metric(tiledist, stored_metric, suggested_metric):
    h5py = pytest.importorskip("h5py")
    with h5py.File("a.hdf5", "w") as file:
        file["train"], file["test"], file.attrs["distance"] = np.eye(3), np.eye(3), stored_metric
    for options in (), ("--array", "train,test"):
        assert f"pass --metric {suggested_metric}" in tiledist("knn", "a.hdf5", "-q", "a.hdf5", "-k", 1, *options).error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "pass --queries"),
        (("-q", "a.npy", "--scale", "range"), "cannot record --scale"),
        (("-q", "a.npy", "--weights", "1,2,3"), "cannot record --weights"),
    ],
)
def test_benchmark_output_rejects_searches_that_it_cannot_record(tiledist, options, message):
    pytest.importorskip("h5py")
    np.save("a.npy", np.eye(3))
    assert message in tiledist("knn", "a.npy", "-k", 1, "-o", "out.hdf5", *options).error


def test_missing_marker_in_queries_is_ambiguous_if_the_base_column_is_text(tiledist):
    Path("base.csv").write_text("country,x\nDE,1\nFR,2\n")
    Path("queries.csv").write_text("country,x\nNA,1\n")
    command = "pairwise", "base.csv", "queries.csv", "--metric", "gower"
    assert "--missing" in tiledist(*command).error
    assert tiledist(*command, "--missing", "").matrix.tolist() == [[0.5], [1]]
    assert tiledist(*command, "--missing", "NA").matrix.tolist() == [[0], [1]]


def test_a_vector_column_that_names_no_coordinates_needs_columns(tiledist):
    Path("a.csv").write_text('position\n"[48.8566,2.3522]"\n"[51.5072,-0.1276]"\n')
    command = "pairwise", "a.csv", "--metric", "haversine", "--unit", "km"
    assert "--columns" in tiledist(*command).error
    assert_allclose(get_condensed(tiledist(*command, "--columns", "position")), [343.53], atol=0.01)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_dedupe_ignores_an_unnamed_index_only_if_it_is_integer(tiledist, name):
    save = pd.DataFrame.to_csv if name == "a.csv" else pd.DataFrame.to_parquet
    save(pd.DataFrame({"x": [1.5, 1.5, 2]}, index=[4, 9, 3]), name)
    assert [row[3] for row in tiledist("dedupe", name, "-r", 0).table[1:]] == ["true", "false", "true"]
    save(pd.DataFrame({"x": [1.5, 1.5, 2]}, index=["a", "b", "c"]), name)
    assert "--id, --carry or --exclude" in tiledist("dedupe", name, "-r", 0).error
