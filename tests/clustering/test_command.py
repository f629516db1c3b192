"""The `tiledist cmeans` command."""

import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.metrics import adjusted_rand_score

import tiledist as td
from tests.cli.conftest import tiledist as tiledist
from tests.clustering.reference import IRIS_FILE, load_iris, make_strings


def test_writes_labels_memberships_centers_and_summary(tiledist):
    model = td.cmeans(load_iris(), 3)
    result = tiledist("cmeans", IRIS_FILE, "-c", 3, "--centers", "c.csv", "--summary", "s.json")
    header, *body = result.table
    assert header == ["row", "label", "membership_0", "membership_1", "membership_2"]
    assert_array_equal(
        np.array(body, float), np.column_stack([range(150), model.labels, model.memberships(load_iris())])
    )
    assert "objective 60.50571" in result.err
    assert_allclose(pd.read_csv("c.csv"), model.centers)
    summary = json.loads(Path("s.json").read_text())
    assert (summary["sizes"], summary["validity"]) == ([50, 60, 40], model.validity)
    assert "converged after 1 pass\n" in tiledist("cmeans", IRIS_FILE, "--init", "c.csv").err
    tiledist("cmeans", IRIS_FILE, "-c", 3, "-o", "all.npz")
    with np.load("all.npz") as arrays:
        assert_array_equal(arrays["memberships"], model.memberships(load_iris()))


def test_saved_model_matches_columns_by_name(tiledist):
    model = td.cmeans(load_iris(), 3, metric="seuclidean")
    tiledist("cmeans", IRIS_FILE, "-c", 3, "--metric", "seuclidean", "--save-model", "m.npz")
    Path("new.csv").write_text(
        "name,petal_width,age,petal_length,sepal_width,sepal_length\n007,2,9,6,3,7\nb,,1,1,3,5\n"
    )
    result = tiledist("cmeans", "new.csv", "--model", "m.npz", "--id", "name", "--top", 1)
    assert result.table[0] == ["name", "label", "top1_cluster", "top1_membership"]
    assert result.table[1] == ["007", "2", "2", repr(model.memberships([[7, 3, 6, 2]]).max().item())]
    assert result.table[2][:3] == ["b", "-1", "-1"]
    assert result.err.count("warning:") == 1


def test_saved_model_accepts_list_column(tiledist):
    pd.DataFrame({"vector": list(load_iris())}).to_parquet("v.parquet")
    expected_table = tiledist("cmeans", "v.parquet", "-c", 3, "--save-model", "m.npz").table
    assert tiledist("cmeans", "v.parquet", "--model", "m.npz").table == expected_table


def test_carry_copies_columns_and_renames_clashes(tiledist):
    Path("a.csv").write_text("x,label,zip\n0,a,007\n1,b,008\n9,c,009\n")
    table = tiledist("cmeans", "a.csv", "-c", 2, "--top", 0, "--carry", "label,zip", "--columns", "x").table
    assert table == [
        ["row", "label", "carried_label", "zip"],
        ["0", "0", "a", "007"],
        ["1", "0", "b", "008"],
        ["2", "1", "c", "009"],
    ]


def test_typicalities_fuzzifiers_and_initial_memberships(tiledist):
    model = td.cmeans(load_iris(), 3, possibilistic=True)
    result = tiledist("cmeans", IRIS_FILE, "-c", 3, "-m", "1.5,2", "--possibilistic", "-o", "first.csv")
    assert result.err.count("crispness") == 2
    assert_allclose(pd.read_csv("first.csv").filter(like="typicality"), model.typicalities(load_iris()))
    tiledist("cmeans", IRIS_FILE, "--init-memberships", "first.csv", "--possibilistic", "-o", "second.npz")
    with np.load("second.npz") as arrays:
        assert_allclose(arrays["typicalities"], model.typicalities(load_iris()), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "feature_names"),
    [
        (["--metric", "levenshtein", "--columns", "name"], ["name"]),
        (["--metric", "gower", "--columns", "color,size"], ["color", "size"]),
        (["--metric", "minkowski", "--p", 3, "--columns", "size"], ["size"]),
        (["--metric", "jaccard", "--columns", "a,b,c"], ["a", "b", "c"]),
    ],
)
def test_medoids_are_reported_saved_and_plotted(tiledist, options, feature_names):
    names, true_labels = make_strings(18, 3)
    frame = pd.DataFrame(
        {"key": [f"k{i}" for i in range(18)], "name": names, "size": true_labels * 9 + np.arange(18) / 20}
    )
    frame[["a", "b", "c"]], frame["color"], frame["count"] = (
        np.eye(3, dtype=int)[true_labels],
        np.array(list("rgb"))[true_labels],
        2,
    )
    frame.to_csv("a.csv", index=False)
    outputs = "--save-model", "m.npz", "--centers", "c.csv", "--summary", "s.json", "--plot", "p.png"
    result = tiledist("cmeans", "a.csv", "-c", 3, "--id", "key", "--sample-weight", "count", *options, *outputs)
    assert adjusted_rand_score(true_labels, [row[1] for row in result.table[1:]]) == 1
    medoids = frame.set_index("key").loc[json.loads(Path("s.json").read_text())["medoids"], feature_names]
    assert pd.read_csv("c.csv").to_dict("list") == medoids.to_dict("list")
    assert tiledist("cmeans", "a.csv", "--model", "m.npz", "--id", "key").table == result.table


def test_sample_weight_column_is_not_a_feature(tiledist):
    Path("w.csv").write_text("x,count,y\n0,3,0\n4,1,0\n")
    for options in ([], ["--columns", "x,y"]):
        tiledist("cmeans", "w.csv", "-c", 1, "--sample-weight", "count", "--centers", "c.csv", *options)
        assert pd.read_csv("c.csv").to_dict("list") == {"x": [1], "y": [0]}


@pytest.mark.parametrize("options", [["-c", "2-4"], ["-c", 2, "--columns", "1", "--noise", 1]])
def test_plot_colors_clusters(tiledist, options):
    assert tiledist("cmeans", IRIS_FILE, *options, "--plot", "p.png").status == 0
    with Image.open("p.png") as image:
        pixels = np.asarray(image.convert("RGB"), int)[:, : image.width // 2]
    assert min((pixels[..., a] - pixels[..., b] > 80).sum() for a, b in ((0, 2), (2, 0))) > 100


def test_image_segmentation_preserves_alpha(tiledist):
    clean = np.zeros((20, 30, 4), np.uint8)
    clean[:, :10], clean[:, 10:20] = (200, 30, 30, 255), (30, 30, 200, 128)
    noisy = clean.copy()
    noisy[::2, :, :3] += 10
    noisy[1::2, :, :3] -= 10
    Image.fromarray(noisy).save("in.png")
    assert tiledist("cmeans", "in.png", "-c", 2, "-o", "out.png").status == 0
    with Image.open("out.png") as image:
        assert_array_equal(np.asarray(image), clean)


def test_16_bit_grayscale_and_exif_rotation_are_preserved(tiledist):
    pixels_16_bit = np.repeat([[1000, 60000]], 3, axis=0).astype(np.uint16)
    Image.fromarray(pixels_16_bit).save("gray16.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray((pixels_16_bit >> 8).astype(np.uint8)).save("rotated.JPG", exif=exif)
    for name in ("gray16.png", "rotated.JPG"):
        assert tiledist("cmeans", name, "-c", 2, "-o", f"{name}.png").status == 0
    with Image.open("gray16.png.png") as grayscale_image, Image.open("rotated.JPG.png") as rotated_image:
        assert_array_equal(np.asarray(grayscale_image), pixels_16_bit)
        assert rotated_image.size == (3, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.csv"], "give the number of clusters"),
        (["a.csv", "-c", "5-2"], "a range such as 2-10"),
        (["a.csv", "-c", 9], "a.csv has only 2 rows"),
        (["a.csv", "-c", 2, "-m", "two"], "auto or a number"),
        (["a.csv", "-c", 2, "--model", "a.csv"], "--clusters does not apply"),
        (["a.csv", "--model", "a.csv"], "not a saved c-means model"),
        (["a.csv", "-c", 2, "--save-model", "a.csv"], "also an input"),
        (["a.csv", "-c", 2, "-o", "x.csv", "--centers", "./x.csv"], "two outputs"),
        (["a.csv", "-c", 2, "--plot", "p.gif"], "suffix must be"),
        (["a.csv", "-c", 2, "--top", 1, "-o", "x.npy", "--summary", "s.json"], "which clusters --top chose"),
        (["a.csv", "-c", 2, "--sample-weight", "z"], "must be a numeric column"),
        (["a.csv", "-c", 2, "--carry", "z"], "--carry"),
        (["a.csv", "-c", 2, "--mask", "m.png"], "--mask needs an image"),
        (["a.png", "-c", 2, "--mask", "m.jpg"], "suffix of --mask"),
        (["a.csv", "--init", "a.csv", "--init-memberships", "a.csv"], "not both"),
        (["a.png", "-c", 2], "name the segmented one"),
        (["a.png", "-c", 2, "-o", "b.png"], "cannot be read as a PNG or JPEG"),
    ],
)
def test_invalid_arguments_write_no_files(tiledist, arguments, message):
    for name in ("a.csv", "a.png"):
        Path(name).write_text("x,y\n1,2\n3,4\n")
    result = tiledist("cmeans", *arguments)
    assert result.status == 1
    assert message in result.err
    assert {path.name: path.read_text() for path in Path().iterdir()} == dict.fromkeys(
        ["a.csv", "a.png"], "x,y\n1,2\n3,4\n"
    )


def test_transparent_pixels_keep_their_row_indices(tiledist):
    pixels = np.uint8(
        [[[9, 9, 9, 0], [250, 0, 0, 255], [255, 0, 0, 255]], [[0, 0, 250, 255], [9, 9, 9, 0], [0, 0, 255, 9]]]
    )
    Image.fromarray(pixels).save("a.png")
    assert tiledist("cmeans", "a.png", "-c", 2, "-o", "out.csv").status == 0
    row, label, *memberships, x, y = np.loadtxt("out.csv", delimiter=",", skiprows=1).T
    assert_array_equal([row, x, y], [range(6), [0, 1, 2] * 2, [0, 0, 0, 1, 1, 1]])
    assert label[0] == label[4] == -1 and label[1] == label[2] == 1 - label[3] == 1 - label[5]
    assert_array_equal(np.isnan(memberships[0]), pixels[..., 3].ravel() == 0)


def test_16_bit_color_is_not_truncated(tiledist):
    def encode_chunk(name, content):
        return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))

    header, scanline = struct.pack(">IIBBBBB", 2, 1, 16, 2, 0, 0, 0), struct.pack(">B6H", 0, 1, 2, 3, 200, 201, 202)
    chunks = (b"IHDR", header), (b"IDAT", zlib.compress(scanline)), (b"IEND", b"")
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(encode_chunk(*chunk) for chunk in chunks))
    assert "16 bits a channel" in tiledist("cmeans", "a.png", "-c", 2, "-o", "out.csv").error
