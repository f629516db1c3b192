"""The ``merge`` command."""

import os
from contextlib import chdir
from pathlib import Path
from typing import Annotated, Any

from tiledist import __version__
from tiledist.cli import stored_names
from tiledist.cli.commands import dedupe, pairwise, search
from tiledist.cli.formulas import load_formula
from tiledist.cli.parser import Argument, Option

_COMMANDS_BY_STORED_NAME = {
    stored_names.PAIRWISE: pairwise.run_pairwise,
    stored_names.KNN: search.run_knn,
    stored_names.RADIUS: search.run_radius,
    stored_names.DEDUPE: dedupe.run_dedupe,
}
_JOB_ID_LENGTH = 8


def _find_changed_input(manifest: dict[str, Any]) -> str | None:
    from tiledist.cli.batch import compute_input_signatures

    inputs = manifest["inputs"].items()
    return next(
        (name for name, signature in inputs if compute_input_signatures([Path(name)]) != {name: signature}), None
    )


def _describe_jobs(manifests: dict[Path, dict[str, Any] | None]) -> str:
    """Return each job's id, its finished shards, and the settings in which it differs from another job."""
    settings = {
        directory: {"command": manifest["command"], "backend": manifest["backend"], "version": manifest["version"]}
        | manifest["options"]
        | {"method": manifest.get("method")}
        for directory, manifest in manifests.items()
        if manifest is not None
    }
    descriptions = []
    for directory, manifest in manifests.items():
        details = ["damaged"]
        if manifest is not None:
            details = [f"{len(list(directory.glob('shard-*.npz')))} of {manifest['shards']} shards done"]
            details += [
                f"{name}={value}"
                for name, value in settings[directory].items()
                if value is not None and any(other.get(name) != value for other in settings.values())
            ]
        descriptions.append(f"{directory.name.removeprefix('job-')[:_JOB_ID_LENGTH]} ({', '.join(details)})")
    return "; ".join(descriptions)


def _choose_manifest(output: Path, job: str | None) -> dict[str, Any]:
    """Return the manifest of the only sharded job for `output`, or of the one whose id starts with `job`."""
    from tiledist.runtime.checkpoints import (
        FORMAT_VERSION,
        MANIFEST,
        get_checkpoint_directory,
        list_job_directories,
        read_manifest,
    )

    manifests = {
        directory: manifest
        for directory in list_job_directories(get_checkpoint_directory(output))
        if ((manifest := read_manifest(directory)) is not None and manifest.get("shards"))
        or (manifest is None and any(directory.glob("shard-*")))
    }
    if not manifests:
        raise ValueError(f"{output} has no shards to merge; pass the -o of the runs with --shard I/N")
    prefix = "job-" + (job or "").removeprefix("job-")
    if not (matches := [directory for directory in manifests if directory.name.startswith(prefix)]):
        raise ValueError(f"{output} has no job {job!r}; pass --job with one of: {_describe_jobs(manifests)}")
    # Shards of an earlier version of the inputs can never be merged.
    matches = [path for path in matches if not _find_changed_input(manifests[path] or {"inputs": {}})] or matches[:1]
    if len(matches) > 1:
        choices = _describe_jobs({directory: manifests[directory] for directory in matches})
        raise ValueError(f"{output} has shards of {len(matches)} jobs; choose one with --job: {choices}")
    if (manifest := manifests[matches[0]]) is None:
        raise ValueError(
            f"{matches[0] / MANIFEST} is missing or damaged; run the shards again, and they will redo only what is lost"
        )
    if (manifest["format"], manifest["version"]) != (FORMAT_VERSION, __version__):
        raise ValueError(
            f"the shards of {output} are from tiledist {manifest['version']}; merge them with that version"
        )
    if name := _find_changed_input(manifest):
        raise ValueError(f"{name} has changed or been removed since the shards read it; run them again")
    return manifest


def _resolve_metric(stored_metric: str, metric: str | None) -> str:
    """Return the --metric to run with. Code is loaded only from `metric`, which is relative to this directory."""
    if ":" not in stored_metric:
        if metric not in (None, stored_metric):
            raise ValueError(f"the shards ran with --metric {stored_metric}; remove --metric {metric}")
        return stored_metric
    if metric is None or ":" not in metric:
        raise ValueError(
            f"the shards ran with the formula {stored_metric!r}, and merge runs no code that only their manifest "
            "names; pass it as --metric FILE.py:NAME or MODULE:NAME"
        )
    source, _, name = metric.rpartition(":")
    if source.endswith(".py"):
        return f"{os.path.abspath(source)}:{name}"
    load_formula(metric)  # Once it is imported, the module is not looked up in the shards' directory.
    return metric


def run_merge(
    output: Annotated[Path, Argument(metavar="OUTPUT", help="The -o of the shards.")],
    job: Annotated[str | None, Option(metavar="ID", help="Which job to merge, if several have shards.")] = None,
    metric: Annotated[
        str | None, Option(metavar="FILE.py:NAME", help="The shards' custom measure, if they had one.")
    ] = None,
    quiet: Annotated[bool, Option("--quiet", help="Show warnings and errors, but no notes.")] = False,
) -> None:
    """Write the output of a job that ran in shards.

    Every shard must have finished, and the inputs must be unchanged. No GPU is needed.

    \b
    Example:
      tiledist knn big.npy -k 10 --shard 1/2 -o near.parquet
      tiledist knn big.npy -k 10 --shard 2/2 -o near.parquet
      tiledist merge near.parquet
    """
    manifest = _choose_manifest(output, job)
    try:
        values = {
            name: Path(value["path"]) if isinstance(value, dict) else value
            for name, value in manifest["values"].items()
        }
        run_command, directory = _COMMANDS_BY_STORED_NAME[manifest["command"]], Path(manifest["folder"])
        stored_metric = str(values["metric"])
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"the manifest of {output} is damaged; remove it, and run the shards again") from error
    values |= {"output": output.absolute(), "quiet": quiet, "metric": _resolve_metric(stored_metric, metric)}
    values |= {"device": "cpu", "threads": None, "scheduler": None, "gpus": None}
    with chdir(directory):
        run_command(**values, merge_backend=manifest["backend"], stored_metric=stored_metric)
