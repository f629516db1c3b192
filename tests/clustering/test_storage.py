import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tiledist as td
from tests.clustering.reference import load_iris

VERSION_1_PATH = Path(__file__).with_name("iris-model-v1.npz")
VERSION_2_KEYS = {"has_structure", "m_selection", "medoids", "clusters.typicality_scales"}


@pytest.mark.parametrize(
    "arguments",
    [
        {"n_clusters": range(2, 5)},
        {"metric": "cosine", "w": [1, 0, 2, 3]},
        {"metric": "mahalanobis", "m": 1.2},
        {"covariance": "cluster", "noise": 2},
    ],
)
def test_save_and_load_preserve_results(tmp_path, arguments):
    fitted = td.cmeans(load_iris(), **{"n_clusters": 3} | arguments)
    fitted.save(tmp_path / "model")
    loaded = td.FuzzyPartition.load(tmp_path / "model")
    assert_array_equal(loaded.memberships(load_iris()), fitted.memberships(load_iris()))
    for name in ("centers", "labels", "history", "covariances"):
        assert_array_equal(getattr(loaded, name), getattr(fitted, name))
    assert loaded.has_structure is fitted.has_structure is True
    assert (repr(loaded), loaded.selection, loaded.noise) == (repr(fitted), fitted.selection, fitted.noise)


def test_format_version_1_loads():
    loaded, fitted = td.FuzzyPartition.load(VERSION_1_PATH), td.cmeans(load_iris(), 3, metric="seuclidean")
    assert loaded.has_structure is None
    assert loaded.columns == ["sepal_length", "sepal_width", "petal_length", "petal_width"]
    assert_allclose(loaded.memberships(load_iris()), fitted.memberships(load_iris()), atol=1e-5)
    assert loaded.validity == pytest.approx(fitted.validity, rel=1e-5)


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"version": 3}, {}, "format version 3"),
        ({"version": 2}, {}, "is damaged"),
        ({"format": "other"}, {}, "not a saved c-means model"),
        ({"space.measured": 9}, {}, "are inconsistent"),
        ({}, {"space.origin": np.zeros(2)}, "are inconsistent"),
        ({}, {"labels": np.array([print], object)}, "allow_pickle=False"),
    ],
)
def test_invalid_archive_raises(tmp_path, header, arrays, message):
    with np.load(VERSION_1_PATH) as file:
        members = dict(file) | {"header": json.dumps(json.loads(str(file["header"])) | header)} | arrays
    np.savez(tmp_path / "altered.npz", **members)
    with pytest.raises(ValueError, match=message):
        td.FuzzyPartition.load(tmp_path / "altered.npz")


def test_truncated_file_raises(tmp_path):
    (tmp_path / "truncated.npz").write_bytes(VERSION_1_PATH.read_bytes()[:999])
    with pytest.raises(ValueError, match=r"truncated\.npz is damaged"):
        td.FuzzyPartition.load(tmp_path / "truncated.npz")


def test_format_version_2_adds_keys_to_version_1(tmp_path):
    def read_keys(path):
        with np.load(path) as archive:
            return set(archive.files), set(json.loads(str(archive["header"])))

    td.FuzzyPartition.load(VERSION_1_PATH).save(tmp_path / "model.npz")
    array_keys, header_keys = read_keys(VERSION_1_PATH)
    assert read_keys(tmp_path / "model.npz") == (array_keys, header_keys | VERSION_2_KEYS)
