"""The peer script that a command is timed against: `python -m bench.peers TASK PEER RESULT FILE [FILE]`."""

import pickle
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from . import build_peer_calls


def load_rows(path: Path) -> Any:
    """Read the rows at `path` with the usual library call for its format."""
    if path.suffix == ".txt":
        return path.read_text("utf-8").splitlines()
    if path.suffix == ".parquet":
        frame = import_module("pandas").read_parquet(path)
        return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), object))
    return import_module("scipy.sparse").load_npz(path) if path.suffix == ".npz" else np.load(path)


def main(task_path: str, peer_name: str, result_path: str, *input_paths: str) -> None:
    inputs = [load_rows(Path(path)) for path in input_paths]
    result = build_peer_calls(pickle.loads(Path(task_path).read_bytes()))[peer_name].run(inputs[0], inputs[-1])
    np.savez(result_path, *result) if isinstance(result, tuple) else np.save(result_path, result)


if __name__ == "__main__":
    main(*sys.argv[1:])
