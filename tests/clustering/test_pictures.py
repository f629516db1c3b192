"""The figure of a model, and the masks and membership images of an image."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.stats import zscore

import tiledist as td
from tests.cli.conftest import tiledist as tiledist
from tests.clustering.reference import make_strings, make_time_courses, remove_values

REGIONS = np.arange(20 * 30).reshape(20, 30) % 30 // 10


def make_scene(band_count, dtype=np.uint16):
    """Return three regions whose levels differ only below the eighth bit of 16."""
    noise = np.random.default_rng(0).integers(5, size=(20, 30, band_count))
    return (30_000 + 40 * REGIONS[..., None] + 3 * np.arange(band_count) + noise).astype(dtype)


def get_panels(figure):
    return [axes for axes in figure.axes if axes.get_title().startswith("cluster ")]


def test_plot_has_panel_of_profiles_for_each_cluster(tmp_path):
    rows = make_time_courses(20)[0]
    model = td.cmeans(rows, 6, metric="correlation")
    figure, memberships = model.plot(rows), model.memberships(rows)
    panels = get_panels(figure)
    assert len(panels) == 6
    for cluster, axes in enumerate(panels):
        members = np.flatnonzero(model.labels == cluster)
        members, lines = members[np.argsort(memberships[members, cluster])], axes.collections[0]
        assert_allclose(np.array(lines.get_segments())[..., 1], zscore(rows, axis=1, ddof=1)[members])
        assert (np.diff(lines.get_colors()[:, 1]) <= 0).all()  # The color darkens as the membership rises.
        assert_allclose(axes.lines[0].get_ydata(), model.centers[cluster])
    figure.savefig(tmp_path / "figure.png")


@pytest.mark.parametrize(
    ("rows", "metric"),
    [(remove_values(make_time_courses(20)[0], 0.1), "nan_euclidean"), ([None, *make_strings(60, 6)[0]], "levenshtein")],
)
@pytest.mark.filterwarnings("ignore:levenshtein is undefined")
def test_plot_takes_missing_values_and_strings(rows, metric):
    panels = get_panels(td.cmeans(rows, [5, 6], m=[1.3, 1.5], metric=metric).plot(rows))
    assert sum(len(axes.collections[0].get_segments()) for axes in panels) == sum(row is not None for row in rows)


def test_mask_and_membership_images_of_png(tiledist):
    pixels = np.dstack([(make_scene(3) - 30_000).astype(np.uint8), np.full((20, 30), 255, np.uint8)])
    pixels[0, 0, 3] = 0
    Image.fromarray(pixels).save("in.png")
    assert tiledist("cmeans", "in.png", "-c", 3, "--mask", "mask.png", "--membership-images", "u.png").out == ""
    assert_array_equal(np.asarray(Image.open("mask.png")), np.where(pixels[..., 3], REGIONS, 255))
    rows = pixels[pixels[..., 3] > 0][:, :3]
    images = np.dstack([np.asarray(Image.open(f"u_{cluster}.png")) for cluster in range(3)])
    assert_allclose(images.reshape(-1, 3) / 65535, [[0] * 3, *td.cmeans(rows, 3).memberships(rows)], atol=1e-4)
    assert (
        "two outputs" in tiledist("cmeans", "in.png", "-c", 3, "--mask", "v_2.png", "--membership-images", "v.png").err
    )
    assert not list(Path().glob("v*"))


@pytest.mark.parametrize(
    ("band_count", "dtype", "is_planar", "options"),
    [
        (1, "u2", True, {"photometric": "minisblack"}),
        (3, "u2", False, {"photometric": "rgb"}),
        (4, "u2", False, {"photometric": "rgb"}),  # The fourth band is tagged as alpha, but holds data.
        (5, "i2", False, {"photometric": "minisblack", "planarconfig": "contig", "compression": "zlib"}),
        (6, "u2", False, {}),
        (7, "f4", True, {"photometric": "minisblack"}),
        (2, ">u2", True, {"photometric": "minisblack", "planarconfig": "separate"}),
    ],
)
def test_tiff_keeps_all_bands_and_bits(tiledist, band_count, dtype, is_planar, options):
    tifffile, scene = pytest.importorskip("tifffile"), make_scene(band_count, dtype)
    tifffile.imwrite("in.tif", np.moveaxis(scene, 2, 0) if is_planar else scene, **options)
    outputs = "--mask", "mask.tif", "--membership-images", "u.tif", "-o", "out.tif"
    assert tiledist("cmeans", "in.tif", "-c", 3, *outputs).status == 0
    rows = scene.reshape(-1, band_count).astype(float)
    model = td.cmeans(rows, 3)
    assert_array_equal(tifffile.imread("mask.tif"), REGIONS)
    assert_allclose(tifffile.imread("u_1.tif").ravel(), model.memberships(rows)[:, 1], atol=1e-4)
    assert_allclose(np.atleast_3d(tifffile.imread("out.tif")), model.centers[REGIONS], atol=0.51)


def test_geotiff_keeps_its_position_and_leaves_out_no_data(tiledist):
    tifffile, scene = pytest.importorskip("tifffile"), make_scene(5)
    scene[:2] = 0
    tags = [(33550, "d", 3, (30.0, 30.0, 0.0), True), (42113, "s", 0, "0", True)]
    tifffile.imwrite("in.tif", scene, photometric="minisblack", planarconfig="contig", extratags=tags)
    assert tiledist("cmeans", "in.tif", "-c", 3, "--mask", "mask.tif").status == 0
    with tifffile.TiffFile("mask.tif") as file:
        assert file.pages[0].tags.valueof(33550) == (30, 30, 0)
        assert_array_equal(file.asarray(), np.where(scene[..., 0], REGIONS, 255))
    assert "only a .tif file can hold 5 bands" in tiledist("cmeans", "in.tif", "-c", 3, "-o", "out.png").err
    Path("cut.tif").write_bytes(Path("in.tif").read_bytes()[:900])
    assert "cannot be read as a TIFF image" in tiledist("cmeans", "cut.tif", "-c", 3, "-o", "out.tif").err
