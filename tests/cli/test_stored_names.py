"""Checkpoint manifests record each command under the name that version 0.1.0 used."""

import json
from pathlib import Path

import numpy as np
import pytest

from tiledist.runtime.checkpoints import MANIFEST


@pytest.mark.parametrize(
    ("arguments", "expected_name"),
    [
        (["pairwise"], "pairwise.command"),
        (["knn", "-k", 1], "search.knn_command"),
        (["radius", "-r", 1], "search.radius_command"),
        (["dedupe", "-r", 1], "dedupe.command"),
    ],
)
def test_shard_manifest_has_the_stored_command_name_and_merges(tiledist, arguments, expected_name):
    np.save("rows.npy", np.arange(12.0)[:, None])
    assert tiledist(*arguments, "rows.npy", "--shard", "1/1", "-o", "out.csv").status == 0
    [manifest_path] = Path().rglob(MANIFEST)
    assert json.loads(manifest_path.read_text())["command"] == expected_name
    assert tiledist("merge", "out.csv").status == 0
    assert Path("out.csv").read_text() == tiledist(*arguments, "rows.npy").out
