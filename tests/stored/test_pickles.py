"""Pickles of 0.1.0 load through `migrate`, and current pickles name only public classes. Both keep their results."""

import copy
import io
import pickle
import pickletools
import re
import sys
from contextlib import chdir
from pathlib import Path

import joblib
import numpy as np
import pytest

import tiledist as td
from tests.stored import pickle_cases
from tests.stored.pickle_cases import compute_results
from tiledist import migrate

# The fixtures' scikit-learn pipelines may come from an earlier scikit-learn release.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

LEGACY_ENTRIES, VERSION_1_ENTRIES = (
    pickle.loads(Path(__file__).with_name(f"pickles-{version}.pickle").read_bytes()) for version in ("0.1.0", "v1")
)
PUBLIC_PATHS = {f"tiledist.{name}" for name in td.__all__} | {
    f"tiledist.sklearn.{type(estimator).__name__}" for estimator in pickle_cases.ESTIMATORS
}
KEY_PER_CLASS = [
    ("index", "dense"),
    ("partition", "plain"),
    ("estimator", "KNeighborsTransformer"),
    ("unfitted", "FuzzyCMeans"),
    ("bits", "array"),
    ("measure", "custom"),
    ("result", "knn"),
    ("result", "radius"),
]


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sources")
    with chdir(directory):
        pickle_cases.write_sources()
    return directory


@pytest.fixture(autouse=True)
def prepare_environment(request, source_directory, monkeypatch):
    """Make the fixtures' relative paths resolve, and provide the modules that the test's case needs."""
    monkeypatch.chdir(source_directory)
    if "hdf5" in request.node.name:
        pytest.importorskip("h5py")
    if "tensor" in request.node.name:
        monkeypatch.setitem(sys.modules, "torch", pickle_cases.FAKE_TORCH)


def load_with_migration(serialized, directory):
    (path := directory / "object.pickle").write_bytes(serialized)
    return migrate.load(path)


def load_without_migration(key, serialized):
    return joblib.load(io.BytesIO(serialized)) if key[1].startswith("joblib") else pickle.loads(serialized)


def find_package_globals(instance):
    """Return the paths of the classes and functions of both packages that a pickle of `instance` names."""
    # In protocol 3, each is the argument of a GLOBAL opcode.
    opcodes = pickletools.genops(pickle.dumps(instance, 3))
    paths = {argument.replace(" ", ".") for opcode, argument, _ in opcodes if opcode.name == "GLOBAL"}
    return {path for path in paths if path.startswith("tiledist")}


def assert_round_trip_preserves(key, instance, expected):
    assert set() < find_package_globals(instance) <= PUBLIC_PATHS
    np.testing.assert_equal(compute_results(key, instance), expected)
    np.testing.assert_equal(compute_results(key, pickle.loads(pickle.dumps(instance))), expected)


@pytest.mark.parametrize("key", LEGACY_ENTRIES, ids="-".join)
def test_migrated_pickle_gives_its_stored_results(key, tmp_path):
    serialized, expected = LEGACY_ENTRIES[key]
    assert_round_trip_preserves(key, load_with_migration(serialized, tmp_path), expected)


@pytest.mark.parametrize("key", LEGACY_ENTRIES, ids="-".join)
def test_legacy_pickle_without_migration_raises(key):
    with pytest.raises(pickle.UnpicklingError, match=r"tiledist\.migrate\.load"):
        load_without_migration(key, LEGACY_ENTRIES[key][0])


@pytest.mark.parametrize("key", VERSION_1_ENTRIES, ids="-".join)
def test_version_1_pickle_gives_its_stored_results(key, tmp_path):
    serialized, expected = VERSION_1_ENTRIES[key]
    instance = load_without_migration(key, serialized)
    assert_round_trip_preserves(key, instance, expected)
    for restored in copy.deepcopy(instance), load_with_migration(serialized, tmp_path):
        np.testing.assert_equal(compute_results(key, restored), expected)


def test_new_objects_pickle_with_public_paths_only(monkeypatch):
    pytest.importorskip("h5py")
    monkeypatch.setitem(sys.modules, "torch", pickle_cases.FAKE_TORCH)
    for key, instance in pickle_cases.build_objects().items():
        assert set() < find_package_globals(instance) <= PUBLIC_PATHS, key


@pytest.mark.parametrize("key", KEY_PER_CLASS, ids="-".join)
def test_newer_state_version_raises(key):
    instance = pickle.loads(VERSION_1_ENTRIES[key][0])
    with pytest.raises(pickle.UnpicklingError, match=r"state version 2.*upgrade tiledist"):
        instance.__setstate__(instance.__getstate__() | {"version": 2})


def test_migration_does_not_need_joblib(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "joblib.numpy_pickle", None)
    serialized, expected = LEGACY_ENTRIES[key := ("index", "table")]
    np.testing.assert_equal(compute_results(key, load_with_migration(serialized, tmp_path)), expected)


@pytest.mark.parametrize("entries", [LEGACY_ENTRIES, VERSION_1_ENTRIES], ids=["0.1.0", "v1"])
def test_restored_transformer_raises_for_nan(entries, tmp_path):
    transformer = load_with_migration(entries["estimator", "KNeighborsTransformer"][0], tmp_path)
    with pytest.raises(ValueError, match="contains NaN"):
        transformer.transform(pickle_cases.FRAME.assign(a=np.nan))


def test_labeled_parameters_keep_their_labels():
    weights = td.Index(pickle_cases.FRAME, w=[1, 2, 3]).params["w"]
    index = td.Index(pickle_cases.DENSE, w=weights)
    assert find_package_globals(index) == {"tiledist.Index"}
    assert pickle.loads(pickle.dumps(index)).params["w"].labels == ["a", "b", "c"]


def test_fresh_process_reports_legacy_pickles_and_loads_current_ones(run_python):
    legacy, current = (entries["partition", "plain"][0] for entries in (LEGACY_ENTRIES, VERSION_1_ENTRIES))
    output = run_python(f"""
        import pickle
        try:
            pickle.loads({legacy!r})
        except pickle.UnpicklingError as error:
            print(error, pickle.loads({current!r}))
    """)
    assert re.search(r"tiledist\.migrate\.load.*FuzzyPartition\(n_clusters=2", output)
