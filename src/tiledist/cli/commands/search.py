"""The ``knn`` and ``radius`` commands."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from tiledist.cli import stored_names
from tiledist.cli.batch import BatchRun
from tiledist.cli.messages import translate_messages
from tiledist.cli.options import FileArgument, add_shared_options
from tiledist.cli.parser import Option
from tiledist.cli.search_invocation import SearchInvocation
from tiledist.cli.thresholds import MinSimilarityOption, SearchThreshold, SimilarityOption, require_one_threshold
from tiledist.formats import build_neighbor_result
from tiledist.sources.stored import StoredRows
from tiledist.sources.temporary_files import iter_row_slices, map_batches

QueriesOption = Annotated[
    Path | None,
    Option("--queries", "-q", metavar="FILE", help="The rows to search for. [default: each row among the others]"),
]


def _drop_distant_neighbors(distances: np.ndarray, indices: np.ndarray, radius: float) -> None:
    """Replace the entries beyond `radius` with padding, in place."""
    for rows in iter_row_slices(distances.shape):
        is_beyond_radius = distances[rows] > radius
        indices[rows][is_beyond_radius] = -1
        if distances.dtype.kind == "f":
            distances[rows][is_beyond_radius] = np.nan


def _compute_similarities(threshold: SearchThreshold, distances: np.ndarray, run: BatchRun) -> np.ndarray | None:
    if threshold.compute_similarities(distances[:0]) is None:
        return None
    convert: Any = threshold.compute_similarities
    return map_batches(convert, distances, directory=run.context.spill_directory)


@add_shared_options(SearchInvocation, stored_name=stored_names.KNN)
def run_knn(
    invocation: SearchInvocation,
    file: FileArgument,
    k: Annotated[int, Option("-k", "--k", min=1, metavar="N", help="Neighbors for each query.")],
    queries: QueriesOption = None,
    min_similarity: MinSimilarityOption = None,
    similarity: SimilarityOption = None,
) -> None:
    """Find each query's k nearest rows. FILE may be a saved index.

    The result has the columns query, neighbor, rank and distance (.csv, .tsv, .parquet), or the arrays distances
    and indices (.npz), or is a benchmark's ground truth (.ivecs, .ibin, .bin, .hdf5). --min-similarity and
    --similarity add the similarities.

    \b
    Examples:
      tiledist knn examples/iris.csv -k 3
      tiledist knn base.npy --queries q.npy -k 10 --metric cosine -o out.parquet
      tiledist knn base.fvecs -q query.fvecs -k 100 -o truth.ivecs
      tiledist knn a.csv -q b.csv --columns name --metric jaro_winkler -k 1 --block zip --carry name --keep-unmatched
      tiledist knn people.csv --id name --columns height,weight -k 1
    """
    invocation = invocation.open_index(file)
    destination = invocation.build_search_destination(file, queries, ("table", "arrays", "ground_truth"))
    is_benchmark = destination.suffix in (".h5", ".hdf5")
    if is_benchmark:
        invocation.check_benchmark_output(destination.path, queries, min_similarity is not None)
    with invocation.open_run(destination) as run:
        base, query_rows = invocation.read_search_inputs(file, queries, destination)
        if is_benchmark and not isinstance(base.values, np.ndarray | StoredRows):
            raise ValueError(f"{destination.path}: a benchmark's HDF5 file holds dense vectors; write .ivecs or .npz")
        with translate_messages(base, query_rows):
            threshold = SearchThreshold(
                invocation, base, query_rows, min_similarity, invocation.choose_similarity(similarity)
            )
            distances, indices = invocation.run_search(
                "knn", run, threshold.index, base, query_rows, k=k, **threshold.arguments
            )
        if threshold.radius is not None:
            _drop_distant_neighbors(distances, indices, threshold.radius)
        similarities = _compute_similarities(threshold, distances, run)
        result = build_neighbor_result(
            distances, indices, query_rows or base, base, None, similarities, unmatched=invocation.keep_unmatched
        )
        invocation.write_result(
            destination,
            replace(result, search_inputs=(base.values, (query_rows or base).values, invocation.measure_name)),
        )


@add_shared_options(SearchInvocation, stored_name=stored_names.RADIUS)
def run_radius(
    invocation: SearchInvocation,
    file: FileArgument,
    r: Annotated[
        float | None, Option("-r", "--r", "--radius", metavar="NUMBER", help="The maximum distance, inclusive.")
    ] = None,
    k: Annotated[
        int | None, Option("-k", "--k", min=1, metavar="N", help="The maximum number of neighbors per query.")
    ] = None,
    queries: QueriesOption = None,
    min_similarity: MinSimilarityOption = None,
    similarity: SimilarityOption = None,
) -> None:
    """Find the rows within a distance of each query. FILE may be a saved index.

    The result has the columns query, neighbor, rank and distance (.csv, .tsv, .parquet), or the arrays offsets,
    indices and distances (.npz). --min-similarity and --similarity add the similarities.

    \b
    Examples:
      tiledist radius examples/iris.csv -r 0.15
      tiledist radius docs.parquet --id doc --metric cosine -r 0.05 -o close.csv
      tiledist radius prints.fps --id id --min-similarity 0.8
    """
    require_one_threshold(r, min_similarity)
    invocation = invocation.open_index(file)
    destination = invocation.build_search_destination(file, queries, ("table", "arrays"))
    with invocation.open_run(destination) as run:
        base, query_rows = invocation.read_search_inputs(file, queries, destination)
        with translate_messages(base, query_rows):
            threshold = SearchThreshold(
                invocation, base, query_rows, min_similarity, invocation.choose_similarity(similarity), r
            )
            neighbors = invocation.run_search(
                "radius", run, threshold.index, base, query_rows, r=threshold.radius, k=k, **threshold.arguments
            )
        if len(neighbors.indices) == 0:
            invocation.print_notes([f"no row lies {threshold.description} any query"])
        result_arguments = neighbors.distances, neighbors.indices, query_rows or base, base, neighbors.offsets
        invocation.write_result(
            destination,
            build_neighbor_result(
                *result_arguments,
                _compute_similarities(threshold, neighbors.distances, run),
                unmatched=invocation.keep_unmatched,
            ),
        )
