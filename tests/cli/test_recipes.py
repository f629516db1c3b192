"""Run the commands of docs/recipes.md verbatim."""

import csv
import re
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rapidfuzz.distance import JaroWinkler
from scipy.spatial import distance

from tests.formats.samples import OTU_COUNTS, OTU_TABLE, write_biom, write_vectors

RECIPES_TEXT = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text()


@pytest.fixture
def run_recipe(tiledist):
    def run_section(heading, pattern=""):
        """Run the section's commands in which `pattern` is found."""
        [section] = [part for part in RECIPES_TEXT.split("\n## ") if part.startswith(heading)]
        for line in re.findall(r"^tiledist (.*)", section.replace("\\\n", ""), re.MULTILINE):
            if re.search(pattern, line):
                result = tiledist(*shlex.split(line))
                assert result.status == 0, result.err

    return run_section


def read_csv_rows(name, delimiter=","):
    return list(csv.reader(Path(name).read_text().splitlines(), delimiter=delimiter))


def test_near_duplicates(run_recipe):
    vectors = np.random.default_rng(0).standard_normal((30, 16), np.float32)
    vectors[[12, 25]] = 3 * vectors[[2, 11]] + 0.01
    documents = pa.table({"doc": [f"{row:03}" for row in range(30)], "v": pa.array(list(vectors)), "year": [2024] * 30})
    Path("docs").mkdir()
    for start, part in (0, 1), (10, 2), (20, 10):
        pq.write_table(documents.slice(start, 10), f"docs/part-{part}.parquet")
    run_recipe("Remove near-duplicates")
    assert pq.read_table("clean.parquet").to_pylist() == np.delete(documents.to_pylist(), [12, 25]).tolist()
    assert [row[:2] for row in read_csv_rows("groups.csv") if row[3] == "false"] == [["012", "002"], ["025", "011"]]


def run_python_blocks(heading, block_count=1):
    """Run the first Python blocks of a section, and return their variables."""
    [section], variables = [part for part in RECIPES_TEXT.split("\n## ") if part.startswith(heading)], {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", section, re.DOTALL)[:block_count]), variables)
    return variables


def write_documents(path, vectors, first_id, **columns):
    Path(path).parent.mkdir(exist_ok=True)
    ids = [f"d{row}" for row in range(first_id, first_id + len(vectors))]
    pq.write_table(pa.table({"doc": ids, "v": list(vectors), **columns}), path)


def read_document_numbers(directory):
    return [int(name[1:]) for name in pq.read_table(directory)["doc"].to_pylist()]


@pytest.fixture
def vectors():
    """Return 40 rows, of which 12, 25, 33 and 38 repeat 2, 11, 31 and 4."""
    rows = np.random.default_rng(0).standard_normal((40, 32), np.float32)
    rows[[12, 25, 33, 38]] = 2 * rows[[2, 11, 31, 4]] + 0.01
    return rows


def test_decontamination(run_recipe, vectors):
    for path, start, stop in ("test.parquet", 0, 10), ("train/a.parquet", 10, 20), ("train/b.parquet", 20, 40):
        write_documents(path, vectors[start:stop], start)
    run_recipe("Remove test-set")
    assert set(range(10, 40)) - set(read_document_numbers("clean")) == {12, 25, 33, 38}
    assert [row[:2] for row in read_csv_rows("report.csv") if row[5] == "true"] == [["d12", "d2"], ["d38", "d4"]]
    assert {f"d{row}" for row in range(10, 40)} - set(run_python_blocks("Remove test-set")["clean_ids"]) == {
        "d12",
        "d38",
    }


def test_incremental_deduplication(run_recipe, tiledist, vectors):
    for start, path in enumerate(["monday/a", "monday/b", "tuesday/a", "tuesday/b"]):
        write_documents(f"{path}.parquet", vectors[10 * start : 10 * start + 10], 10 * start)
    run_recipe("Deduplicate each")
    kept = read_document_numbers("monday-kept") + read_document_numbers("tuesday-kept")
    assert kept == np.delete(np.arange(40), [12, 25, 33, 38]).tolist()
    assert "rows: 36" in tiledist("index", "info", "corpus.index").out


def test_hard_negatives(run_recipe, vectors):
    documents = np.arange(40) % 3
    for name, rows in ("passage", slice(10, 40)), ("question", slice(10)):
        table = pa.table({name: np.arange(40)[rows], "doc": documents[rows], "v": list(vectors[rows])})
        pq.write_table(table, f"{name}s.parquet")
    run_recipe("Mine hard")
    matrix = distance.cdist(vectors[:10], vectors[10:], "cosine")
    matrix[(matrix < 0.1) | (documents[:10, None] == documents[10:])] = np.inf
    assert_array_equal(pq.read_table("negatives.parquet")["neighbor"], 10 + matrix.argsort()[:, :5].ravel())


def test_neighbor_graph(tiledist, vectors):
    np.save("embeddings.npy", vectors)
    variables = run_python_blocks("Build a neighbor graph")
    assert_array_equal(variables["neighbors"].indices[:, 0], np.arange(40))
    graph, matrix = variables["graph"].toarray(), distance.cdist(vectors, vectors, "cosine")
    is_edge = (matrix.argsort().argsort() <= 15) & ~np.eye(40, dtype=bool)
    assert_allclose(graph, (is_edge | is_edge.T) * np.maximum(1 - matrix, 0), atol=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_umap_and_leiden_take_the_graph(tiledist, vectors):
    pytest.importorskip("igraph")
    pytest.importorskip("umap")
    np.save("embeddings.npy", vectors + 9 * (np.arange(40) % 2 - 0.5)[:, None])
    variables = run_python_blocks("Build a neighbor graph", 2)
    assert variables["layout"].shape == (40, 2) and variables["communities"].membership == [0, 1] * 20


BASE, QUERIES = np.split(np.random.default_rng(0).standard_normal((155, 8), np.float32), [150])
SAMPLES = ["10317.000010", "ID_2", "003"]


def test_ground_truth(run_recipe):
    for suffix in "fvecs", "fbin":
        write_vectors(f"base.{suffix}", BASE), write_vectors(f"query.{suffix}", QUERIES)
    run_recipe("Write the ground truth", r"base\.f")

    squared_distances = distance.cdist(QUERIES, BASE, "sqeuclidean")
    expected_indices = squared_distances.argsort()[:, :100].astype("<i4")
    assert Path("truth.ivecs").read_bytes() == Path(write_vectors("a.ivecs", expected_indices)).read_bytes()
    assert Path("truth.ibin").read_bytes() == Path(write_vectors("a.ibin", expected_indices)).read_bytes()
    assert Path("truth.bin").read_bytes()[:2008] == Path("a.ibin").read_bytes()
    assert_allclose(
        np.fromfile("truth.bin", "<f4", offset=2008), np.sort(squared_distances)[:, :100].ravel(), rtol=1e-5
    )


def test_ground_truth_in_hdf5(run_recipe):
    h5py = pytest.importorskip("h5py")
    with h5py.File("glove.hdf5", "w") as file:
        file["train"], file["test"], file.attrs["distance"] = BASE, QUERIES, "angular"
    run_recipe("Write the ground truth", "hdf5")

    cosine_distances = distance.cdist(QUERIES, BASE, "cosine")
    with h5py.File("truth.hdf5") as file:
        assert file.attrs["distance"] == "angular"
        for name, expected in ("train", BASE), ("test", QUERIES), ("neighbors", cosine_distances.argsort()[:, :100]):
            assert_array_equal(file[name], expected)
        assert_allclose(file["distances"], np.sort(cosine_distances)[:, :100], atol=1e-5)


def test_count_tables(run_recipe):
    Path("otus.tsv").write_text(OTU_TABLE)
    run_recipe("Bray-Curtis", r"otus\.tsv")
    header, *rows = read_csv_rows("braycurtis.tsv", "\t")
    assert (header, [row[0] for row in rows]) == (["", *SAMPLES], SAMPLES)
    assert_allclose(np.array(rows)[:, 1:].astype(float), distance.cdist(OTU_COUNTS.T, OTU_COUNTS.T, "braycurtis"))
    with Image.open("braycurtis.png") as image:
        assert (np.asarray(image)[..., :3] == (68, 1, 84)).all(axis=2).mean() > 0.15  # The diagonal: distance 0.


def test_count_tables_in_biom(run_recipe):
    Path("otus.tsv").write_text(OTU_TABLE)
    write_biom("otus.biom", OTU_COUNTS, "1234", SAMPLES)
    run_recipe("Bray-Curtis")
    assert Path("from-biom.tsv").read_text() == Path("braycurtis.tsv").read_text()


def test_fingerprints(run_recipe):
    # The first n of 24 bits: the similarity of two is the ratio of their counts.
    for name, counts in ("library.fps", range(1, 25)), ("leads.fps", [20, 2]):
        lines = [f"{((1 << count) - 1).to_bytes(3, 'little').hex()}\tn{count}" for count in counts]
        Path(name).write_text("\n".join(["#FPS1", "#num_bits=24", *lines]))
    run_recipe("Tanimoto")
    hits = read_csv_rows("hits.csv")[1:]
    assert [row[:2] for row in hits] == [*(["n20", f"n{count}"] for count in (20, 21, 19, 22, 18)), ["n2", "n2"]]
    assert_allclose([float(row[4]) for row in hits], [1, 20 / 21, 19 / 20, 20 / 22, 18 / 20, 1])


def test_matching(run_recipe):
    Path("register.csv").write_text("number,company,postcode\n01,Acme Ltd,LS1 4AP\n02,Acme Ltd,01234\n03,Bolt,01234\n")
    Path("invoices.csv").write_text(
        "Postcode;invoice;supplier;amount\n01234;a;ACME LTD.;1,50\nls14ap;b;Acmme Ltd;2\nLS1 4AP;c;Bolt;3\n;d;Bolt;4\n"
    )
    Path("stores.csv").write_text("store,city,lat,lon\nS1,Leeds,53.81,-1.55\nS2,York,53.96,-1.08\n")
    Path("customers.csv").write_text(
        "customer,email,Longitude,Latitude\n007,ada@example.org,-1.55,53.8\n008,bo@example.org,-3,55\n"
    )
    run_recipe("Match two tables")

    header, *rows = read_csv_rows("matches.csv")
    assert header[4:] == ["similarity", "query_supplier", "query_amount", "neighbor_company"]
    assert [row[:2] + row[5:] for row in rows] == [
        ["a", "02", "ACME LTD.", "1,50", "Acme Ltd"],
        ["b", "01", "Acmme Ltd", "2", "Acme Ltd"],
        ["c", "", "Bolt", "3", ""],
        ["d", "", "Bolt", "4", ""],
    ]
    assert float(rows[1][4]) == pytest.approx(JaroWinkler.similarity("acmme ltd", "acme ltd"))

    actual, expected = (
        read_csv_rows("nearest.csv"),
        list(csv.reader(RECIPES_TEXT.split("```text\n")[-1].splitlines()[:3])),
    )
    assert_allclose([float(lines[1].pop(3)) for lines in (actual, expected)], np.radians(0.01) * 6371.0088)
    assert actual == expected
