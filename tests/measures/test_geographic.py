"""Geographic distances, and their searches with the k-d tree."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tiledist as td
from tests.oracles import compute_expected_neighbors, compute_great_circle_distance, get_reference_file

parametrize_metric = pytest.mark.parametrize("metric", ["haversine", "vincenty"])


def make_random_points(count, seed=0):
    rng = np.random.default_rng(seed)
    return np.column_stack([np.degrees(np.arcsin(rng.uniform(-1, 1, count))), rng.uniform(-180, 180, count)])


def make_ill_conditioned_pairs(count):
    """Return close and nearly antipodal pairs of points: at random latitudes, on the equator and at the poles."""
    rng = np.random.default_rng(1)

    def draw_offsets(low=-14):
        return rng.choice([-1, 0, 1], (count, 2), p=[0.45, 0.1, 0.45]) * 10 ** rng.uniform(low, 1, (count, 2))

    starts, ends = [], []
    for latitudes in (make_random_points(count)[:, 0], draw_offsets()[:, 0], 90 - abs(draw_offsets()[:, 0])):
        start = np.column_stack([latitudes, rng.uniform(-180, 180, count)])
        antipode = start * [-1, 1] + [0, 180]
        ends += [
            start + draw_offsets(),
            antipode + draw_offsets(),
            antipode + draw_offsets(-1.5),
            make_random_points(count, 2),
        ]
        starts += [start] * 4
    return np.vstack(starts), np.clip(np.vstack(ends), [-90, -999], [90, 999])


def test_antipodes_give_known_distances():
    assert td.paired([[8, 0]], [[-8, 180]], "haversine") == pytest.approx(20015114.442036, abs=1e-6)
    result = td.cdist(np.zeros((1, 2), np.float32), np.float32([[0, 180], [0, 179.5]]), "geodesic")
    np.testing.assert_allclose(result, [[20003931.458625, 19980861.908891]], rtol=0, atol=1e-4, strict=True)


def test_haversine_is_accurate_to_a_micrometer():
    x, y = make_ill_conditioned_pairs(40)
    np.testing.assert_allclose(
        td.paired(x, y, "haversine"), list(map(compute_great_circle_distance, x, y)), rtol=0, atol=1e-6
    )


def test_geodesics_match_the_published_set():
    records = np.loadtxt(get_reference_file("geodesic/GeodTest-100.dat"))
    np.testing.assert_allclose(td.paired(records[:, :2], records[:, 3:5], "vincenty"), records[:, 6], rtol=0, atol=1e-4)


def test_geodesics_match_pyproj():
    ellipsoid, (x, y) = pytest.importorskip("pyproj").Geod(ellps="WGS84"), make_ill_conditioned_pairs(5000)
    expected = ellipsoid.inv(x[:, 1], x[:, 0], y[:, 1], y[:, 0])[2]
    np.testing.assert_allclose(td.paired(x, y, "vincenty"), expected, rtol=0, atol=1e-4)


@parametrize_metric
def test_distance_is_bitwise_symmetric_and_independent_of_other_pairs(metric):
    x, y = make_ill_conditioned_pairs(25)
    expected, order = td.paired(x, y, metric), np.random.default_rng(0).permutation(len(x))
    np.testing.assert_array_equal(td.paired(y[order], x[order], metric), expected[order])
    np.testing.assert_array_equal(td.cdist(x, y, metric, memory=200_000).diagonal(), expected)
    assert not td.paired(y, y.copy(), metric).any()


@parametrize_metric
def test_equivalent_coordinates_are_at_distance_zero(metric):
    rows = [[90, 0], [90, 77], [10, 180], [10, -180], [-5, 350], [-5, -10], [-5, 710]]
    assert td.duplicates(rows, r=0, metric=metric).tolist() == [0, 0, 2, 2, 4, 4, 4]


@parametrize_metric
def test_unit_and_degrees_rescale_the_distance(metric):
    x = make_random_points(5)
    meters = td.pdist(x, metric)
    for unit, meters_per_unit in (("km", 1000), ("mi", 1609.344), ("rad", 6371008.8)):
        np.testing.assert_allclose(
            td.pdist(np.radians(x), metric, degrees=False, unit=unit) * meters_per_unit, meters, rtol=1e-12
        )
    with pytest.raises(ValueError, match="m, km, mi, rad"):
        td.pdist(x, metric, unit="ft")


def test_invalid_coordinates_warn_or_raise():
    x = make_random_points(300)
    x[7], x[8] = (np.nan, 0), (np.inf, np.inf)
    with pytest.warns(RuntimeWarning, match="rows 7, 8 of X"):
        assert np.isnan(td.cdist(x, x[:1], "vincenty")).sum() == 2
    x[250, 0] = 100
    with pytest.raises(ValueError, match=r"latitude 100.0 in row 250 of queries is outside \[-90, 90\].*lon, lat"):
        td.knn(x[:5], x, k=1, metric="haversine", memory=50_000)
    with pytest.raises(ValueError, match="is it in degrees"):
        td.pdist([[48, 2], [0, 0]], "haversine", degrees=False)
    with pytest.raises(ValueError, match=r"3 columns, but places are \(latitude, longitude\)"):
        td.pdist(np.zeros((2, 3)), "haversine")


@pytest.mark.parametrize(
    "names",
    [
        ("lon", "lat"),
        ("pickup_longitude", "pickup_latitude"),
        ("decimalLng", "Lat (deg)"),
        ("X", "Y"),
        ("POINT_X", "POINT_Y"),
        ("xcoord", "ycoord"),
    ],
)
def test_named_columns_can_have_either_order(names):
    x = make_random_points(6) / [1, 2]
    frame = pd.DataFrame(x[:, ::-1], columns=names)
    expected = td.cdist(x, x, "haversine")
    for other in (frame, pd.DataFrame(x, columns=["lat", "lon"]), pd.DataFrame({"lon_lat": list(x[:, ::-1])})):
        np.testing.assert_array_equal(td.cdist(frame, other, "haversine"), expected)
    np.testing.assert_array_equal(td.cdist(frame.iloc[:, ::-1], x, "haversine"), expected)


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table, lambda columns: dd.from_dict(columns, npartitions=2)])
def test_x_is_the_longitude(convert):
    paris_and_london = convert({"X": [2.3522, -0.1276], "Y": [48.8566, 51.5072]})
    expected = compute_great_circle_distance([48.8566, 2.3522], [51.5072, -0.1276])
    assert round(expected / 1000, 1) == 343.5
    np.testing.assert_allclose(td.pdist(paris_and_london, "haversine"), [expected], rtol=1e-12)


@pytest.mark.parametrize("make_unnamed", [np.asarray, np.ndarray.tolist, pd.DataFrame])
def test_a_longitude_first_frame_against_unnamed_columns_raises(make_unnamed):
    x = make_random_points(4) / [1, 2]
    frame, unnamed = pd.DataFrame(x, columns=["lon", "lat"]), make_unnamed(x)
    for call in (
        lambda: td.cdist(frame, unnamed, "haversine"),
        lambda: td.paired(unnamed, frame, "vincenty"),
        lambda: td.Index(frame, "haversine").knn(unnamed, k=1),
        lambda: td.radius(unnamed, frame, r=1, metric="haversine"),
    ):
        with pytest.raises(ValueError, match="order is ambiguous"):
            call()
    np.testing.assert_array_equal(td.pdist(unnamed, "haversine"), td.pdist(x, "haversine"))


@pytest.mark.parametrize("names", [("pop", "area"), ("height", "lat"), ("lat", "latitude")])
def test_column_names_that_are_not_coordinates_raise(names):
    with pytest.raises(ValueError, match="do not name the coordinates"):
        td.pdist(pd.DataFrame([[1, 2], [3, 4]], columns=names), "haversine")


def test_city_distances_match_scikit_learn():
    pairwise = pytest.importorskip("sklearn.metrics.pairwise")
    cities = pd.read_csv(get_reference_file("cities/cities.csv"))[["lat", "lon"]]
    expected = pairwise.haversine_distances(np.radians(cities)) * 6371008.8
    np.testing.assert_allclose(td.pdist(cities, "haversine", square=True), expected, rtol=0, atol=1e-3)


@parametrize_metric
@pytest.mark.parametrize("options", [{}, {"unit": "km", "dtype": "float32"}])
def test_kd_tree_search_matches_the_distance_matrix(metric, options, forced_tree, tree_counts):
    grid = np.stack(np.meshgrid(np.arange(-90, 91, 6.0), np.arange(-180, 181, 6.0)), -1).reshape(-1, 2)
    base = np.vstack([make_random_points(2000), grid, make_random_points(400, 3) * 1e-7 + [0, 180]])
    queries = np.vstack([make_random_points(30, 4), base[::150], [[90, 1], [0, -180]]])
    index = td.Index(base, metric, **options)
    matrix = td.cdist(queries, base, **index.params)
    result = index.knn(queries, k=6)
    np.testing.assert_array_equal(result.indices, compute_expected_neighbors(matrix, k=6))
    np.testing.assert_array_equal(result.distances, np.sort(matrix)[:, :6])
    for r in (0, result.distances[0, -1], result.distances[-1, -1]):
        np.testing.assert_array_equal(
            index.radius(queries, r=r).indices, np.concatenate(compute_expected_neighbors(matrix, r=r))
        )
    assert tree_counts["queries"] == 4 * len(queries)
