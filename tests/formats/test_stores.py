"""Zarr arrays and HDF5 datasets: encoded values, and paths that another process can open."""

import base64
import pickle
import shutil
import struct

import dask.array as da
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import tiledist as td
from tiledist.formats import read_rows
from tiledist.inputs.arrays import as_rows
from tiledist.inputs.stored_inputs import open_stored_rows

CODES = np.int16([[10, 20], [-999, 0], [16, 28]])


@pytest.fixture(params=["a.zarr", "a.h5"])
def create_store(request, tmp_path):
    """Save an array with attributes. Return its path, and the array opened again."""
    path = tmp_path / request.param

    def create(values, **attributes):
        if path.suffix == ".zarr":
            return path, zarr.create_array(path, data=values, attributes=attributes)
        h5py = pytest.importorskip("h5py")
        with h5py.File(path, "w") as file:
            file.create_dataset("rows", data=values).attrs.update(attributes)
        file = h5py.File(path)
        request.addfinalizer(file.close)
        return path, file["rows"]

    return create


def test_packed_values_are_decoded(create_store):
    path, array = create_store(CODES, scale_factor=0.5, add_offset=100, _FillValue=-999)
    assert_array_equal(np.asarray(read_rows(path).values), [[105, 110], [np.nan, 100], [108, 114]])
    with pytest.warns(td.TiledistWarning, match="row 1"):
        assert_array_equal(td.pdist(array), [np.nan, 5, np.nan])
    assert_array_equal(as_rows("X", array)[0], [105, 110])
    assert_array_equal(td.cdist([[105, 110]], array, "nan_euclidean")[0, ::2], [0, 5])


def test_one_dimension_is_decoded(create_store):
    path, _ = create_store(np.float32([1, -1, 3]), missing_value=-1)
    assert_array_equal(read_rows(path).values, np.float32([[1], [np.nan], [3]]), strict=True)


def test_a_scale_for_each_column_is_an_error(create_store):
    with pytest.raises(ValueError, match=r"scale_factor.* is not one number"):
        read_rows(create_store(CODES, scale_factor=[1, 2])[0])


def test_xarray_fill_values_are_decoded(tmp_path):
    values, encoded = CODES.astype(np.float32), base64.b64encode(struct.pack("<d", -999)).decode()
    zarr.create_array(tmp_path / "3.zarr", data=values, attributes={"_FillValue": encoded})
    dimensions = {"_ARRAY_DIMENSIONS": ["row", "feature"]}
    zarr.create_array(tmp_path / "2.zarr", data=values, fill_value=-999, zarr_format=2, attributes=dimensions)
    for name in "2.zarr", "3.zarr":
        assert_array_equal(np.asarray(read_rows(tmp_path / name).values), np.where(CODES == -999, np.nan, values))


@pytest.mark.parametrize("open_array", [zarr.open_array, da.from_zarr])
def test_a_relative_path_is_read_from_another_directory(tmp_path, monkeypatch, open_array):
    monkeypatch.chdir(tmp_path)
    zarr.create_array("a.zarr", data=CODES)
    serialized = pickle.dumps(open_stored_rows("X", open_array("a.zarr")))
    monkeypatch.chdir(tmp_path.parent)
    assert_array_equal(np.asarray(pickle.loads(serialized)), CODES)


def test_unpickled_store_with_a_missing_path_raises(tmp_path):
    serialized = pickle.dumps(open_stored_rows("X", zarr.create_array(tmp_path / "a.zarr", data=CODES)))
    shutil.rmtree(tmp_path / "a.zarr")
    with pytest.raises(ValueError, match="finds no Zarr array"):
        np.asarray(pickle.loads(serialized))
