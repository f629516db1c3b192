"""The hits of a command's search, from its partitions to sorted lists, in bounded memory.

A partition whose hits outgrow the budget stores them in batches, and its result has only the remainder.
"""

from collections.abc import Iterator

import numpy as np

from tiledist_kernels.contract import Hits

from ..engine.planning.layouts import Layout, Partition
from ..engine.reductions.hit_sorting import HitSorter
from ..engine.reductions.sparse_lists import SparseLists
from ..runtime.checkpoints import Arrays, PartitionStore

MIRRORED_PREFIX = "mirrored "
"""Marks the entries of a partition's result whose queries are its columns."""
BATCH_COUNT = "spilled_batch_count"


def _get_batch_name(partition: Partition, batch_index: int) -> str:
    return f"hits-{partition.i}-{partition.j}-{batch_index}"


class SpilledHits:
    """The batches of one partition. They go to the checkpoint's `store` or, without one, straight to `sorter`."""

    def __init__(self, partition: Partition, store: PartitionStore | None, sorter: HitSorter | None = None) -> None:
        self._partition, self._store, self._sorter = partition, store, sorter
        self.batch_count = 0

    def save_batch(self, hits: Hits) -> None:
        """Store host hits, whose indices are those of the whole inputs."""
        if self._store is not None:
            self._store.save(_get_batch_name(self._partition, self.batch_count), hits._asdict())
        else:
            assert self._sorter is not None
            self._sorter.add_hits(hits)
        self.batch_count += 1

    def iter_batches(self, arrays: Arrays) -> Iterator[Hits | None]:
        """Yield the batches in the store that belong to the partition's result `arrays`; None for a damaged one."""
        for batch_index in range(int(arrays.get(BATCH_COUNT, 0))) if self._store is not None else ():
            batch = self._store and self._store.load(_get_batch_name(self._partition, batch_index))
            yield Hits(*(batch[name] for name in Hits._fields)) if batch else None


def iter_partition_hits(
    layout: Layout, partition: Partition, arrays: Arrays, store: PartitionStore | None
) -> Iterator[Hits]:
    """Yield the hits of a partition's result, and those that it has saved in `store`."""
    for prefix, queries in zip(("", MIRRORED_PREFIX), layout.get_slices(partition), strict=True):
        if prefix + "counts" in arrays:
            lists = SparseLists.from_arrays(
                {name: arrays[prefix + name] for name in ("counts", "indices", "distances")}
            )
            yield Hits(np.arange(queries.start, queries.stop).repeat(np.diff(lists.offsets)), *lists[1:])
    for hits in SpilledHits(partition, store).iter_batches(arrays):
        if hits is None:
            raise ValueError(f"the hits of {partition.name} were damaged while the job ran; run it again to redo them")
        yield hits
