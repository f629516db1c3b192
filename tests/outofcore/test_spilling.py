"""A command with a small --memory keeps inputs and results on disk, and writes what it would without one."""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import tiledist as td
from tests.allocations import measure_peak_bytes
from tests.cli.conftest import tiledist  # noqa: F401
from tiledist.engine.reductions.hit_sorting import HitSorter
from tiledist.formats import ReadOptions, read_rows
from tiledist.inputs import spilled_rows
from tiledist.sources.memory_maps import is_mapped
from tiledist.tables import source_table
from tiledist_kernels.contract import Hits

# ruff: noqa: F811
RANDOM = np.random.default_rng(0)
VECTORS = RANDOM.integers(0, 5, (700, 20)).astype(np.float32)
WORDS = ["".join(RANDOM.choice(list("abc"), RANDOM.integers(1, 9))) for _ in range(700)]
WORDS[300], WORDS[600:602] = "", ["naïve 中文", "🙂"]
TABLE = pd.DataFrame(
    {
        "size": RANDOM.normal(size=700).round(3),
        "city": RANDOM.choice(["Oslo", "Rome", "Bern", None], 700),
        "late": [None] * 500 + ["x", "y"] * 100,
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.integers(300, size=700), "D"),
        "flag": RANDOM.random(700) < 0.5,
    }
)
MATRIX = sparse.csr_array(VECTORS * (VECTORS > 2))
INPUTS = {
    "x.txt": ("levenshtein", lambda path: path.write_text("\n".join(WORDS) + "\n\n", "utf-8")),
    "words.csv": ("jaro", lambda path: pd.DataFrame({"name": WORDS}).to_csv(path, index=False)),
    "words.parquet": ("indel", lambda path: pd.DataFrame({"name": WORDS}).to_parquet(path)),
    "words.npy": ("osa", lambda path: np.save(path, WORDS)),
    "x.fps": ("tanimoto", lambda path: path.write_text("".join(f"{row.tobytes().hex()}\ta\n" for row in VECTORS))),
    "table.csv": ("gower", lambda path: TABLE.to_csv(path, index=False)),
    "table.parquet": ("gower", TABLE.to_parquet),
    "sets.parquet": ("jaccard", lambda path: pd.DataFrame(VECTORS > 2).add_prefix("x").to_parquet(path)),
    "dense.npz": ("cosine", lambda path: np.savez_compressed(path, np.asfortranarray(VECTORS))),
    **{
        f"{layout}.npz": ("cosine", lambda path, layout=layout: sparse.save_npz(path, MATRIX.asformat(layout)))
        for layout in ("csr", "csc", "coo")
    },
}


def read_output(path):
    if path.suffix == ".npz":
        return {name: values.tobytes() for name, values in np.load(path).items()}
    return pd.read_parquet(path).to_csv() if path.suffix == ".parquet" else path.read_bytes()


def assert_output_ignores_memory(tiledist, output, *arguments, memory="20kB"):
    contents = []
    for flags in (), ("--memory", memory):
        result = tiledist(*arguments, "--quiet", *flags, *(("-o", output) if output else ()))
        assert result.status == 0, result.err
        contents.append((read_output(Path(output)) if output else result.out, result.err))
    is_equal = contents[0] == contents[1]  # pytest would take minutes to show the difference.
    assert is_equal


@pytest.mark.parametrize("name", INPUTS)
def test_spilled_inputs_give_the_same_results(tiledist, name, monkeypatch):
    monkeypatch.setattr(source_table, "_BATCH_ROWS", 200)
    monkeypatch.setattr(spilled_rows, "_WINDOW_BYTES", 2000)
    metric, write = INPUTS[name]
    write(Path(name))
    assert_output_ignores_memory(tiledist, None, "knn", name, "-k", 2, "--metric", metric)
    assert_output_ignores_memory(tiledist, None, "dedupe", name, "-r", 0.2, "--metric", metric)


def test_large_inputs_of_every_type_are_in_temporary_files(tmp_path):
    def read_values(name, **options):
        INPUTS[name][1](tmp_path / name)
        return read_rows(tmp_path / name, ReadOptions(memory_budget=4000, **options)).values

    assert is_mapped(read_values("x.txt", strings=True).points) and is_mapped(read_values("x.fps").packed)
    assert all(is_mapped(column.values) for column in read_values("table.csv", mixed_types=True).columns)
    for name in "csr.npz", "csc.npz", "coo.npz":
        rows = read_values(name, transpose=True)
        assert is_mapped(rows.arrays.data)
        assert_array_equal(rows.matrix.toarray(), MATRIX.T.toarray())


def test_a_large_damaged_sparse_matrix_is_refused(tiledist):
    damaged = MATRIX.copy()
    damaged.indices[-1] = 10**6
    sparse.save_npz("x.npz", damaged)
    assert "damaged" in tiledist("knn", "x.npz", "-k", 1, "--memory", "20kB").error


@pytest.mark.parametrize("last_value", ["NA", "2024-13-45", "1.5"])
def test_a_spilled_table_has_the_errors_and_types_of_a_loaded_one(tiledist, last_value, monkeypatch):
    monkeypatch.setattr(source_table, "_BATCH_ROWS", 200)
    table = TABLE.astype(str)
    for column in "size", "city", "day":
        table.assign(**{column: [*table[column][:600], *[last_value] * 100]}).to_csv("x.csv", index=False)
        arguments = "knn", "x.csv", "-k", 1, "--metric", "gower", "--quiet"
        assert tiledist(*arguments, "--memory", "40kB") == tiledist(*arguments)


@pytest.mark.parametrize("output", [None, "o.npz", "o.parquet"])
@pytest.mark.parametrize("memory", ["200kB", "2MB"])
def test_spilled_hits_reach_every_output(tiledist, output, memory):
    np.save("x.npy", VECTORS[:400])
    flags = () if output == "o.npz" else ("--keep-unmatched",)
    arguments = "radius", "x.npy", "--similarity", "inverse", *flags
    assert_output_ignores_memory(tiledist, output, *arguments, "-r", 10, memory=memory)


@pytest.mark.parametrize("output", ["o.npz", "o.ivecs", "o.bin"])
def test_lists_of_a_sectioned_tree_reach_every_output(tiledist, output):
    np.save("x.npy", RANDOM.random((40_000, 2), np.float32))
    assert "sections" in tiledist("knn", "x.npy", "-k", 4, "--memory", "2MB", "-o", output, "--dry-run").out
    assert_output_ignores_memory(tiledist, output, "knn", "x.npy", "-k", 4, memory="2MB")


def test_long_lists_of_a_self_search_come_from_rectangular_partitions(tiledist):
    np.save("x.npy", np.tile(VECTORS, (3, 1)))
    arguments = "knn", "x.npy", "-k", 150
    assert "each pair once" not in tiledist(*arguments, "--memory", "2MB", "--dry-run").out
    assert_output_ignores_memory(tiledist, "o.npz", *arguments, memory="2MB")


@pytest.mark.parametrize(("output", "flags"), [(None, ()), ("o.npz", ()), ("o.csv", ("--condensed",))])
def test_a_spilled_matrix_reaches_every_output(tiledist, output, flags):
    np.save("x.npy", np.tile(VECTORS, (2, 1))[:1100])
    with mock.patch("tempfile.TemporaryFile", wraps=tempfile.TemporaryFile) as create_file:
        assert_output_ignores_memory(tiledist, output, "pairwise", "x.npy", *flags, memory="4MB")
    assert create_file.call_count == 1


def test_peak_allocation_does_not_follow_the_hits(tiledist):
    np.save("x.npy", RANDOM.random((1500, 32), np.float32))
    arguments = "radius", "x.npy", "-r", "inf", "--memory", "8MB", "--threads", 1, "-o", "o.npz"
    outcome, peak_bytes = measure_peak_bytes(lambda: tiledist(*arguments))
    assert outcome.status == 0
    assert peak_bytes < 12e6 < np.load("o.npz")["indices"].nbytes


def test_a_damaged_batch_of_hits_is_redone(tiledist):
    np.save("x.npy", VECTORS)
    arguments = "radius", "x.npy", "-r", "inf", "--memory", "1MB", "-o", "o.npz"
    for shard in "1/2", "2/2":
        assert tiledist(*arguments, "--shard", shard).status == 0
    for path in Path().glob("o.npz.parts/*/hits-0-1-0.npz"):
        path.write_bytes(path.read_bytes()[:-100])
    assert "damaged" in tiledist("merge", "o.npz").error
    for shard in "1/2", "2/2":
        assert tiledist(*arguments, "--shard", shard).status == 0
    assert tiledist("merge", "o.npz").status == 0
    assert_array_equal(np.load("o.npz")["indices"], td.radius(VECTORS, r=np.inf).indices)


def test_a_full_disk_is_an_error(tiledist):
    np.save("x.npy", VECTORS)
    with mock.patch("tempfile.TemporaryFile", side_effect=OSError(28, "No space left on device")):
        assert "raise --memory" in tiledist("radius", "x.npy", "-r", "inf", "--memory", "1MB").error


def test_memberships_are_written_in_batches(tiledist):
    np.save("x.npy", RANDOM.random((100_000, 2), np.float32))
    assert (
        tiledist("cmeans", "x.npy", "-c", 3, "-m", 2, "--save-model", "m.npz", "--memory", "1MB", "-o", "u.npy")[0] == 0
    )
    assert_array_equal(np.load("u.npy"), td.FuzzyPartition.load("m.npz").memberships(np.load("x.npy")))


def test_hit_sorter_splits_skewed_buckets(tmp_path):
    queries = np.minimum(RANDOM.zipf(1.2, 5000), 99_999)
    hits = Hits(queries, RANDOM.permutation(5000), RANDOM.integers(4, size=5000).astype(np.float32))
    sorter = HitSorter(range(100_000), np.dtype(np.float32), 300, tmp_path)
    for span in np.array_split(np.arange(5000), 20):
        sorter.add_hits(Hits(*(values[span] for values in hits)))
    ranges, lists = zip(*sorter.iter_lists(), strict=True)
    assert [query for span in ranges for query in span] == list(range(100_000))
    assert all(len(batch.indices) <= 300 or len(batch.offsets) == 2 for batch in lists)
    expected = hits.indices[np.lexsort((hits.indices, hits.distances, queries))]
    assert_array_equal(np.concatenate([batch.indices for batch in lists]), expected)
