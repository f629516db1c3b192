"""`explain` returns the plan that a call follows, and `--dry-run` prints the same one."""

import dataclasses
from collections import Counter
from unittest import mock

import dask.array as da
import numpy as np
import pytest

import tiledist as td
from tiledist.cli.app import run_cli
from tiledist.engine import matrices, search
from tiledist.runtime.context import RunContext
from tiledist_kernels.cpu.backend import CPU

RANDOM = np.random.default_rng(0)
POINTS, VECTORS = RANDOM.random((20_000, 3), np.float32), RANDOM.random((5000, 32), np.float32)


@pytest.mark.parametrize(
    ("rows", "arguments", "strategy", "fallbacks"),
    [
        (POINTS, {}, "tree", ("scan",)),
        (POINTS, {"memory": "200kB"}, "tree", ("scan",)),
        (POINTS, {"context": RunContext(strategy="screen")}, "screen", ("scan",)),
        (VECTORS, {}, "screen", ("scan",)),
        (VECTORS, {"metric": "cityblock"}, "scan", ()),
        (VECTORS, {"metric": "cityblock", "context": RunContext(strategy="screen")}, "scan", ()),
        (VECTORS, {"context": RunContext(strategy="scan")}, "scan", ()),
        (VECTORS[:100], {"memory": "1GB"}, "scan", ()),
    ],
)
def test_knn_follows_its_plan(rows, arguments, strategy, fallbacks, tree_counts):
    plan = td.explain(td.knn, rows, k=3, device="cpu", **arguments)
    assert (plan.strategy, plan.fallbacks) == (strategy, fallbacks) and tree_counts == Counter()
    with (
        mock.patch.object(CPU, "encode", wraps=CPU.encode) as encode,
        mock.patch.object(search, "sweep_blocks", wraps=search.sweep_blocks) as sweep,
    ):
        td.knn(rows, k=3, device="cpu", **arguments)
    assert (bool(tree_counts["queries"]), encode.called) == (strategy == "tree", strategy == "screen")
    assert [call.args[2] for call in sweep.call_args_list] == [plan.blocks] * (strategy != "tree")


def test_a_matrix_follows_its_plan():
    arguments = {"device": "cpu", "memory": "300kB", "threads": 2}
    with mock.patch.object(matrices, "sweep_blocks", wraps=matrices.sweep_blocks) as sweep:
        plan = td.explain(td.cdist, VECTORS, VECTORS[:700], **arguments)
        assert not sweep.called
        td.cdist(VECTORS, VECTORS[:700], **arguments)
    assert sweep.call_args.args[2] == plan.blocks and plan.blocks.x_rows < len(VECTORS)
    assert (plan.shape, plan.output, plan.partitioning) == ((5000, 700, 32), "5,000 x 700 float32, 14.0 MB", None)


def test_a_lazy_result_has_the_planned_partitions_and_planning_reads_no_chunk():
    def fail(block):
        raise AssertionError("a chunk was computed")

    rows = da.from_array(VECTORS, chunks=(500, -1)).map_blocks(fail, meta=VECTORS[:0, :0])
    plan = td.explain(td.cdist, rows, rows, device="cpu", memory="4MB")
    assert plan.partitioning.layout.partition_count == td.cdist(rows, rows, device="cpu", memory="4MB").npartitions > 1


def test_explaining_a_search_of_an_index_does_not_change_its_later_plans():
    index, queries = td.Index(POINTS, device="cpu"), POINTS[:100] / 2
    assert {td.explain(index.knn, queries, k=3).strategy for _ in range(50)} == {"scan"}
    for _ in range(50):
        index.knn(queries, k=3)
    assert td.explain(index.knn, queries, k=3).strategy == td.explain(index.radius, queries, r=0.01).strategy == "tree"


def test_explain_writes_no_output(tmp_path):
    plan = td.explain(td.pdist, VECTORS, out=tmp_path / "matrix.npy", device="cpu")
    assert plan.is_symmetric and plan.partitioning is not None and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "function", "arguments"),
    [
        (["knn", "-k", "3"], td.knn, {"k": 3}),
        (["radius", "-r", "0.5", "--memory", "2MB"], td.radius, {"r": 0.5, "memory": "2MB"}),
        (["dedupe", "-r", "0.5"], td.duplicates, {"r": 0.5}),
        (["pairwise", "--condensed"], td.pdist, {}),
        (["cmeans", "-c", "2-4"], td.cmeans, {"n_clusters": range(2, 5)}),
    ],
)
def test_dry_run_prints_the_plan_of_the_python_call(flags, function, arguments, tmp_path, capsys):
    np.save(tmp_path / "x.npy", VECTORS)
    assert run_cli([flags[0], str(tmp_path / "x.npy"), *flags[1:], "--device", "cpu", "--dry-run"]) == 0
    assert capsys.readouterr().out == f"{td.explain(function, VECTORS, device='cpu', **arguments)}\n"


def test_a_plan_is_immutable_and_comparable():
    plan = td.explain(td.paired, VECTORS, VECTORS, device="cpu")
    assert plan == td.explain(td.paired, VECTORS, VECTORS, device="cpu") != td.explain(td.pdist, VECTORS, device="cpu")
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.strategy = "tree"


def test_explain_raises_the_errors_of_the_call_and_rejects_other_functions():
    with pytest.raises(ValueError, match="k=9, but X has only 2 rows"):
        td.explain(td.knn, [[0], [1]], [[0]], k=9)
    with pytest.raises(TypeError, match=r"one of cdist, .*; not 'similarity'"):
        td.explain(td.similarity, VECTORS)
