"""Grouping any number of hits by query in bounded memory: an external distribution sort on the host."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tiledist_kernels.contract import Hits

from ...runtime.devices import choose_backend
from ...sources.temporary_files import BucketFile
from .sparse_lists import SparseLists

_MAX_BUCKET_COUNT = 256


def concatenate_hits(batches: list[Hits]) -> Hits:
    """Return one or more batches of host hits as one."""
    return batches[0] if len(batches) == 1 else Hits(*map(np.concatenate, zip(*batches, strict=True)))


class HitSorter:
    """The hits of a range of `queries`. More than `max_hit_count` go to a temporary file in `directory`."""

    def __init__(self, queries: range, dtype: np.dtype, max_hit_count: int, directory: Path | None) -> None:
        self._queries, self._dtype, self._max_hit_count, self._directory = queries, dtype, max_hit_count, directory
        self._bucket_width = -(-len(queries) // _MAX_BUCKET_COUNT)
        self._batches: list[Hits] = []
        self._buffered_count = 0
        self._file: BucketFile | None = None

    def add_hits(self, hits: Hits) -> None:
        """Add hits, from one thread at a time."""
        self._batches.append(hits)
        self._buffered_count += len(hits.queries)
        if self._buffered_count > self._max_hit_count and len(self._queries) > 1:
            self._flush_batches()

    def _flush_batches(self) -> None:
        hits, self._batches, self._buffered_count = concatenate_hits(self._batches), [], 0
        self._file = self._file or BucketFile(_MAX_BUCKET_COUNT, self._directory)
        self._file.add_records((hits.queries - self._queries.start) // self._bucket_width, *hits)

    def iter_lists(self) -> Iterator[tuple[range, SparseLists]]:
        """Yield consecutive ranges of all queries with their lists: one list, or at most `max_hit_count` hits."""
        queries = self._queries
        if self._file is None:
            batches = [Hits(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, self._dtype))]
            while self._batches:
                hits = self._batches.pop()
                batches.append(hits._replace(queries=hits.queries - queries.start))
            yield queries, SparseLists(*choose_backend("cpu").group_hits(batches, len(queries), False))
            return
        if self._batches:
            self._flush_batches()
        for bucket, start in enumerate(range(0, len(queries), self._bucket_width)):
            bucket_queries = queries[start : start + self._bucket_width]
            sorter = HitSorter(bucket_queries, self._dtype, self._max_hit_count, self._directory)
            for arrays in self._file.iter_records(bucket, self._max_hit_count):
                sorter.add_hits(Hits(*arrays))
            yield from sorter.iter_lists()
