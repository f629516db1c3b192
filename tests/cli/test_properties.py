"""Random tables in every format: no row is lost, --kept filters the input, and commands equal the Python calls."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import distance

import tiledist as td

NAMES = ["id_1", "#ff0000", "Total", "007", "1.10", "NA", "a,b", "Doe; Jo", 'pipe 12"', '"Big Al', "=1+1", "José", "-5"]
TEXT_OPTIONS = {"dtype": {"name": str}, "keep_default_na": False, "na_values": {"x": [""], "y": [""]}}
read_csv = partial(pd.read_csv, **TEXT_OPTIONS)


def write_directory(frame, path):
    path.mkdir()
    for index, start in enumerate(range(0, len(frame), 7)):
        frame.iloc[start : start + 7].to_parquet(path / f"{index:06}_0", index=False)


# Each format's writer and reader in pandas, and the suffix that --kept is given.
FORMATS = {
    "a.csv": (partial(pd.DataFrame.to_csv, index=False), read_csv, ".csv"),
    "a.tsv.gz": (partial(pd.DataFrame.to_csv, index=False, sep="\t"), partial(read_csv, sep="\t"), ".tsv.gz"),
    "european.csv": (
        partial(pd.DataFrame.to_csv, index=False, sep=";", decimal=","),
        partial(read_csv, sep=";", decimal=","),
        ".csv",
    ),
    "a.xlsx": (partial(pd.DataFrame.to_excel, index=False), partial(pd.read_excel, **TEXT_OPTIONS), ".parquet"),
    "a.jsonl": (
        partial(pd.DataFrame.to_json, orient="records", lines=True),
        partial(pd.read_json, lines=True, dtype={"name": str}, precise_float=True),
        ".jsonl",
    ),
    "a.parquet": (pd.DataFrame.to_parquet, pd.read_parquet, ".parquet"),
    "a.feather": (pd.DataFrame.to_feather, pd.read_feather, ".feather"),
    "directory": (write_directory, pd.read_parquet, ".parquet"),
}


def generate_frame(seed, name):
    """Return a table with ids that are hard to parse, duplicate rows and missing values."""
    rng = np.random.default_rng(seed)
    row_count = rng.integers(5, 40)
    names = [row_id for row_id in NAMES if not (name == "a.xlsx" and row_id.startswith("="))]  # It would be a formula.
    frame = pd.DataFrame(
        {
            "name": rng.choice(names, row_count),
            "x": rng.choice([-0.96, 0.5, 1e-5, 2.25, np.nan], row_count, p=[0.3, 0.3, 0.2, 0.1, 0.1]),
            "y": rng.integers(-1, 2, row_count),
        }
    )
    frame.loc[0, "x"] = 0.5
    return frame[list(rng.permutation(frame.columns))]


@pytest.fixture(params=range(6), ids="seed {}".format)
def table_path(request, tmp_path, name):
    FORMATS[name][0](generate_frame(request.param, name), tmp_path / name)
    return tmp_path / name


@pytest.mark.filterwarnings("ignore::tiledist.TiledistWarning")
@pytest.mark.parametrize("name", FORMATS)
def test_dedupe_keeps_or_drops_every_row(tiledist, table_path, name):
    _, read, suffix = FORMATS[name]
    frame, radius = read(table_path), 0.6
    command = "dedupe", name, "--id", "name", "-r", radius, "--kept", f"kept{suffix}", "-o", "groups.parquet"
    assert (result := tiledist(*command)).status == 0, result.err
    groups = pd.read_parquet("groups.parquet")
    kept = (pd.read_parquet if suffix == ".parquet" else read)(f"kept{suffix}")

    assert groups["id"].tolist() == frame["name"].tolist()
    assert len(frame) == len(kept) + (~groups["keep"]).sum() == groups["size"][groups["keep"]].sum()
    pd.testing.assert_frame_equal(kept, frame[groups["keep"]].reset_index(drop=True), check_dtype=False)

    values = frame.drop(columns="name")
    assert_array_equal(groups["keep"], td.duplicates(values, r=radius) == np.arange(len(frame)))
    is_near_kept_row = distance.cdist(values, values[groups["keep"]]) <= radius
    assert is_near_kept_row[~groups["keep"]].any(axis=1).all()
    assert (is_near_kept_row[groups["keep"]].sum(axis=1) <= 1).all()


@pytest.mark.filterwarnings("ignore::tiledist.TiledistWarning")
@pytest.mark.parametrize("name", FORMATS)
def test_commands_match_library_calls_on_pandas_input(tiledist, table_path, name):
    frame = FORMATS[name][1](table_path)
    values = frame.drop(columns="name")
    assert tiledist("pairwise", name, "--id", "name", "-o", "matrix.npy").status == 0
    assert_array_equal(np.load("matrix.npy"), td.pdist(values, square=True))
    assert_allclose(np.load("matrix.npy"), distance.cdist(values, values))

    assert tiledist("knn", name, "-k", 2, "--exclude", "name", "--carry", "name", "-o", "near.parquet").status == 0
    neighbors, expected = pd.read_parquet("near.parquet"), td.knn(values, k=2).indices
    assert_array_equal(neighbors["neighbor"], expected[expected >= 0])
    assert neighbors["neighbor_name"].tolist() == frame["name"][neighbors["neighbor"]].tolist()

    assert (
        tiledist(
            "pairwise", name, "--metric", "gower", "--kinds", "name=nominal", "--missing", "", "-o", "g.npy"
        ).status
        == 0
    )
    assert_array_equal(np.load("g.npy"), td.pdist(frame, "gower", square=True))
