"""Fuzz the readers that are our own code. A command gives a result or a one-line error, and never crashes.

The examples are seeded. For a longer run with new seeds, set TILEDIST_FUZZ_EXAMPLES to the count for each test.
"""

import csv
import io
import json
import os
import shutil
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from scipy import sparse

from tiledist.cli.app import run_cli
from tiledist.formats import state_directory

EXAMPLE_COUNT = int(os.environ.get("TILEDIST_FUZZ_EXAMPLES", "0"))
ROWS = np.random.default_rng(0).random((12, 3))
INPUTS = {
    "numbers.csv": "id,x,y,z\n" + "".join(f"r{index},{x},{y},{z}\n" for index, (x, y, z) in enumerate(ROWS)),
    "words.txt": "apple\napples\npear\npeas\nplum\nplums\n",
    "mixed.csv": "id,age,city,day\n" + "".join(f"r{n},{n * n},{'AB'[n % 2]},2024-01-1{n}\n" for n in range(8)),
    "prints.fps": "#FPS1\n#num_bits=12\n#type=A/1\n" + "".join(f"{37 * n + 1:02x}0{n}\tm{n}\n" for n in range(6)),
}
JOBS = {
    "dense": ("numbers.csv", "--metric", "mahalanobis"),
    "strings": ("words.txt", "--metric", "levenshtein"),
    "table": ("mixed.csv", "--metric", "gower"),
    "bits": ("prints.fps", "--metric", "jaccard"),
    "sparse": ("sparse.npz", "--metric", "cityblock"),
}
INTEGERS = [-1, 0, 1, 2, 3, 255, 2**31 - 1, 2**31, 2**32 - 1, 10**12, 2**63, -(2**63)]
JSON_VALUES = st.sampled_from(
    [
        None,
        True,
        0.5,
        float("nan"),
        "",
        "x",
        "cosine",
        "sparse",
        "../a",
        [],
        [1],
        [[0, 1]],
        {},
        {"tuple": []},
        *INTEGERS,
    ]
)
FIELDS = st.sampled_from(
    [
        *(
            "",
            " ",
            "0",
            "1",
            "-2.5",
            "1,5",
            "2,000.5",
            "1e999",
            "09",
            "NA",
            "?",
            "true",
            "x",
            "id",
            "Total",
            "#",
            "# a",
        ),
        *("#OTU ID", "sep=;", '"', '""', '"a', 'b"', '"1\n2"', "[1, 2]", "[]", "1/14/2024", "2024-01-31", "\x85", "\0"),
        *("POINT (1 2)", "10110000", "9007199254740993", "\u0661", "\u00b2", "\ufeff"),
    ]
)
FPS_LINES = st.sampled_from(
    [
        *(
            "",
            "#FPS1",
            "#num_bits=12",
            "#num_bits=0",
            "#num_bits=999999999",
            "#num_bits=\u0668",
            "#num_bits",
            "#type=A",
        ),
        *("#type=B", "0f00\ta", "0f00", "ffff\tb", "0f\t", "f\tc", "0f 00\td\te", " \tf", "zz\tg", "\0"),
    ]
)
TABLE_OPTIONS = [
    *([], ["--header"], ["--no-header"], ["--id", "1"], ["--transpose"], ["--skip-rows", "1"], ["--columns", "2:"]),
    *(["--metric", "gower"], ["--metric", "levenshtein"], ["--metric", "haversine"], ["--metric", "hamming"]),
    *(["--no-quotes"], ["--delimiter", "space"], ["--memory", "1kB"], ["--total-row"], ["--decimal", ","]),
]

pytestmark = pytest.mark.filterwarnings("ignore::tiledist.TiledistWarning", "ignore::numpy.exceptions.ComplexWarning")


def configure_fuzzing(example_count):
    return settings(
        max_examples=EXAMPLE_COUNT or example_count,
        derandomize=not EXAMPLE_COUNT,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def assert_result_or_error(result):
    lines = result.err.splitlines()
    assert all(line.startswith(("note: ", "warning: ", "error: ")) for line in lines), result.err
    if result.status:
        assert (result.status, result.out) == (1, "") and [line for line in lines if line[0] == "e"] == lines[-1:]
        assert not lines[-1].startswith("error: unexpected")


@contextmanager
def enter_copy(directory):
    with tempfile.TemporaryDirectory() as parent, chdir(shutil.copytree(directory, Path(parent, "copy"))):
        yield


@pytest.fixture(scope="module")
def stored_directory(tmp_path_factory):
    """Return a directory with the inputs, and with an index and a model of each input type."""
    with chdir(directory := tmp_path_factory.mktemp("stored")):
        for name, content in INPUTS.items():
            Path(name).write_text(content)
        sparse.save_npz("sparse.npz", sparse.csr_array(ROWS * (ROWS > 0.3)))
        for name, job in JOBS.items():
            assert run_cli(["index", "build", *job, "-o", f"{name}.index", *["--id", "id"] * (name == "dense")]) == 0
            assert run_cli(["cmeans", *job, "-c", "2", "--save-model", f"{name}.model", "-o", "labels.csv"]) == 0
    return directory


def mutate_bytes(draw, content):
    """Return `content` with a few bytes replaced, inserted or removed, and possibly truncated."""
    content = bytearray(content)
    replacements = st.binary(max_size=4) | st.sampled_from(INTEGERS).map(lambda n: (n % 2**32).to_bytes(4, "little"))
    for _ in range(draw(st.integers(1, 3))):
        start, replacement = draw(st.integers(0, len(content))), draw(replacements)
        content[start : start + draw(st.sampled_from([len(replacement), len(replacement), 0, 4, 2**30]))] = replacement
    return bytes(content)


def list_json_slots(value):
    """Return the container and the key of every nested value."""
    keys = range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    return [slot for key in keys for slot in [(value, key), *list_json_slots(value[key])]]


def mutate_json(draw, text):
    """Return JSON `text` with one nested value removed, replaced, or copied from elsewhere in it."""
    slots = list_json_slots(document := json.loads(text))
    (container, key), (other_container, other_key) = (draw(st.sampled_from(slots)) for _ in range(2))
    if (action := draw(st.sampled_from(["replace", "replace", "copy", "remove"]))) == "remove":
        del container[key]
    else:
        container[key] = (
            draw(JSON_VALUES) if action == "replace" else json.loads(json.dumps(other_container[other_key]))
        )
    return json.dumps(document)


def mutate_array(draw, array):
    """Return an array with another element, shape or dtype."""
    if (action := draw(st.sampled_from(["element", "element", "shape", "dtype"]))) == "element" and array.size:
        array = array.copy()
        array.flat[draw(st.integers(0, array.size - 1))] = np.int64(draw(st.sampled_from(INTEGERS[:-2]))).astype(
            array.dtype
        )
        return array
    if action == "shape":
        shapes = [(), (0,), (1,), (array.size + 1,), (*array.shape, 2), array.shape[::-1], (0, *array.shape[1:])]
        return np.resize(array, draw(st.sampled_from(shapes)))
    array = array.view(np.int64) if array.dtype.kind == "M" else array
    with np.errstate(all="ignore"):
        return array.astype(draw(st.sampled_from(["?", "i1", "u4", "i8", "f4", "f8", ">f8", ">i8", "c16", "U3"])))


@pytest.mark.parametrize(("suffix", "dtype"), [("fvecs", "<f4"), ("bvecs", "u1"), ("f16bin", "<f2"), ("ibin", "<i4")])
@configure_fuzzing(40)
@given(data=st.data())
def test_mutated_benchmark_vectors(tiledist, suffix, dtype, data):
    rows = (ROWS[:3] * 9).astype(dtype)
    vecs_content = b"".join(np.int32(3).tobytes() + row.tobytes() for row in rows)
    content = vecs_content if suffix.endswith("vecs") else np.int32(rows.shape).tobytes() + rows.tobytes()
    Path(name := f"a.{suffix}").write_bytes(mutate_bytes(data.draw, content))
    assert_result_or_error(tiledist("pairwise", name))


@configure_fuzzing(100)
@given(data=st.data(), lines=st.lists(FPS_LINES, max_size=5), options=st.sampled_from([[], ["--id", "id"]]))
def test_generated_fingerprint_files(tiledist, data, lines, options):
    content = data.draw(st.sampled_from([INPUTS["prints.fps"], "\n".join(lines)])).encode()
    Path("a.fps").write_bytes(mutate_bytes(data.draw, content) if data.draw(st.booleans()) else content)
    assert_result_or_error(tiledist("pairwise", "a.fps", *options))


@pytest.mark.parametrize("suffix", ["csv", "txt", "vec"])
@configure_fuzzing(150)
@given(data=st.data(), delimiter=st.sampled_from(",;\t "), options=st.sampled_from(TABLE_OPTIONS))
def test_generated_table_layouts(tiledist, suffix, data, delimiter, options):
    records = list(csv.reader(io.StringIO(INPUTS[data.draw(st.sampled_from(["numbers.csv", "mixed.csv"]))])))
    records = records[data.draw(st.integers(0, 1)) : data.draw(st.integers(1, 5))]
    for _ in range(data.draw(st.integers(0, 3))):
        index, fields = data.draw(st.integers(0, len(records))), data.draw(st.lists(FIELDS, max_size=5))
        if index < len(records) and data.draw(st.booleans()):
            records[index][-len(fields) :] = fields
        else:
            records.insert(index, fields)
    content = data.draw(st.sampled_from(["\n", "\r\n", "\r"])).join(map(delimiter.join, records)).encode()
    Path(name := f"a.{suffix}").write_bytes(
        content if data.draw(st.integers(0, 3)) else mutate_bytes(data.draw, content)
    )
    assert_result_or_error(tiledist("pairwise", name, *options))


@pytest.mark.parametrize("name", JOBS)
@configure_fuzzing(40)
@given(data=st.data())
def test_mutated_saved_index(tiledist, stored_directory, name, data):
    # The checksums would hide the validation that a file with matching ones still needs.
    checksums = {"compute_file_checksum": lambda _: "", "_compute_manifest_checksum": lambda _: mock.ANY}
    with enter_copy(stored_directory), mock.patch.multiple(state_directory, **checksums):
        manifest = Path(f"{name}.index/tiledist.json")
        # Data files have random names, so they are ordered as the manifest lists them.
        files = sorted(manifest.parent.glob("data-*"), key=lambda path: manifest.read_text().index(path.name))
        path = data.draw(st.sampled_from([manifest] * len(files) + files))
        if path.suffix == ".arrow" or not data.draw(st.integers(0, 4)):
            path.write_bytes(mutate_bytes(data.draw, path.read_bytes()))
        elif path == manifest:
            path.write_text(mutate_json(data.draw, path.read_text()))
        else:
            np.save(path, mutate_array(data.draw, np.load(path)))
        assert_result_or_error(tiledist("knn", manifest.parent, "-q", JOBS[name][0], "-k", 1))
        assert_result_or_error(tiledist("index", "info", manifest.parent))


@pytest.mark.parametrize("name", JOBS)
@configure_fuzzing(40)
@given(data=st.data())
def test_mutated_cmeans_model(tiledist, stored_directory, name, data):
    content = (stored_directory / f"{name}.model").read_bytes()
    if data.draw(st.integers(0, 4)):
        arrays = dict(np.load(io.BytesIO(content)))
        key = data.draw(st.sampled_from(["header"] * len(arrays) + list(arrays)))
        arrays[key] = (
            mutate_json(data.draw, str(arrays[key])) if key == "header" else mutate_array(data.draw, arrays[key])
        )
        np.savez("model.npz", **arrays)
    else:
        Path("model.npz").write_bytes(mutate_bytes(data.draw, content))
    assert_result_or_error(tiledist("cmeans", stored_directory / JOBS[name][0], "--model", "model.npz"))


@pytest.mark.parametrize("command", [("knn", "-k", "2"), ("pairwise",), ("dedupe", "-r", "0.3")])
def test_mutated_checkpoint_manifest(tiledist, command):
    Path("numbers.csv").write_text(INPUTS["numbers.csv"])
    for shard in "1/2", "2/2":
        assert tiledist(*command, "numbers.csv", "--id", "id", "--shard", shard, "-o", "out.csv").status == 0
    parts = Path("out.csv.parts").rename("finished")

    @configure_fuzzing(40)
    @given(data=st.data())
    def merge_mutated_manifest(data):
        shutil.rmtree("out.csv.parts", ignore_errors=True)
        [path] = Path(shutil.copytree(parts, "out.csv.parts")).glob("*/manifest.json")
        if data.draw(st.integers(0, 4)):
            path.write_text(mutate_json(data.draw, path.read_text()))
        else:
            path.write_bytes(mutate_bytes(data.draw, path.read_bytes()))
        assert_result_or_error(tiledist("merge", "out.csv"))

    merge_mutated_manifest()
