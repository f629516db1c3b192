"""The calls for filtered searches, `against=` and a saved index. A peer gets the exact equivalent that users write."""

import pickle
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tiledist as td

from ..peers import build_peer_calls
from ..peers.task import Task
from .interfaces import CallPair, PeerFunction

_LABEL_SIZE = 4
"""The number of base rows that share a label of `different`."""


def _select(rows: Any, indices: np.ndarray) -> Any:
    return [rows[i] for i in indices] if isinstance(rows, list) else rows[indices]


def _search(task: Task, queries: Any, base: Any, **filters: Any) -> td.Neighbors:
    return td.knn(base, queries, k=task.k, metric=task.metric, device="cpu", **task.params, **filters)


def build_allow_calls(task: Task, x: Any, y: Any, _: Path) -> CallPair:
    """Admit a tenth or nine tenths of the base. A peer searches a copy of those rows."""
    is_allowed = (np.arange(task.shape[1]) % 10 == 0) ^ bool(task.shape[0] % 2)

    def search_subset(run: PeerFunction) -> Any:
        distances, indices = run(x, _select(y, allowed := np.flatnonzero(is_allowed)))
        return distances, allowed[indices]

    return CallPair(partial(_search, task, x, y, allow=is_allowed), lambda _, run: partial(search_subset, run))


def build_same_calls(task: Task, x: Any, y: Any, _: Path) -> CallPair:
    """Use up to 100 even groups. A peer searches each in turn."""
    group_count = min(100, task.shape[1] // (2 * task.k), task.shape[0])
    query_keys, base_keys = (np.arange(count) % group_count for count in task.shape[:2])

    def search_groups(run: PeerFunction) -> Any:
        distances, indices = np.empty(shape := (len(query_keys), task.k)), np.empty(shape, np.int64)
        for key in range(group_count):
            queries, rows = np.flatnonzero(query_keys == key), np.flatnonzero(base_keys == key)
            group_distances, group_indices = run(_select(x, queries), _select(y, rows))
            distances[queries] = np.reshape(group_distances, (-1, task.k))
            indices[queries] = rows[np.reshape(group_indices, (-1, task.k))]
        return distances, indices

    tiledist_call = partial(_search, task, x, y, same=(base_keys, query_keys))
    return CallPair(tiledist_call, lambda _, run: partial(search_groups, run))


def build_different_calls(task: Task, x: Any, y: Any, _: Path) -> CallPair:
    """Give each label to a few rows. A peer fetches that many more neighbors, and trims them."""
    query_labels, base_labels = (np.arange(count) // _LABEL_SIZE for count in task.shape[:2])
    peer_calls = build_peer_calls(replace(task, k=task.k + _LABEL_SIZE))

    def search_and_trim(run: PeerFunction) -> Any:
        distances, indices = (np.reshape(array, (len(query_labels), -1)) for array in run(x, y))
        order = np.argsort(base_labels[indices] == query_labels[:, None], axis=1, kind="stable")[:, : task.k]
        return np.take_along_axis(distances, order, 1), np.take_along_axis(indices, order, 1)

    tiledist_call = partial(_search, task, x, y, different=(base_labels, query_labels))
    return CallPair(
        tiledist_call, lambda name, run: partial(search_and_trim, getattr(peer_calls.get(name), "run", run))
    )


def build_against_calls(task: Task, x: Any, y: Any, _: Path) -> CallPair:
    """Deduplicate the queries against the base. A peer runs both radius searches, and chooses no rows."""

    def find_duplicates() -> None:
        td.duplicates(x, r=task.r, against=y, metric=task.metric, device="cpu", **task.params)

    def search_both(run: PeerFunction) -> None:
        run(x, y)
        run(x, x)

    return CallPair(find_duplicates, lambda _, run: partial(search_both, run))


def build_saved_index_calls(task: Task, x: Any, y: Any, directory: Path) -> CallPair:
    """Load an index and search it. A peer maps its rows from a .npy file, or unpickles them."""
    td.Index(y, task.metric, device="cpu", **task.params).save(directory / "index")
    if is_array := isinstance(y, np.ndarray):
        np.save(directory / "y.npy", y)
    else:
        (directory / "y.pickle").write_bytes(pickle.dumps(y))

    def load_and_search(run: PeerFunction) -> Any:
        if is_array:
            return run(x, np.asarray(np.load(directory / "y.npy", "c")))
        return run(x, pickle.loads((directory / "y.pickle").read_bytes()))

    return CallPair(
        lambda: td.Index.load(directory / "index", device="cpu").knn(x, k=task.k),
        lambda _, run: partial(load_and_search, run),
    )


CURATION_INTERFACES = {
    "allow": build_allow_calls,
    "same": build_same_calls,
    "different": build_different_calls,
    "against": build_against_calls,
    "saved index": build_saved_index_calls,
}
