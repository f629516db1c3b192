"""Loading of a custom measure from --metric FILE.py:NAME or MODULE:NAME. No command-line text is evaluated."""

import importlib
import os
import runpy
import sys
from contextlib import redirect_stdout
from typing import Any

import tiledist as td


def _load_namespace(source: str) -> dict[str, Any]:
    if source.endswith(".py"):
        if not os.path.isfile(source):
            raise ValueError(f"there is no file {source!r}")
        return runpy.run_path(source)
    return vars(importlib.import_module(source))


def load_formula(text: str) -> "td.CustomMeasure":
    """Run the file or import the module that `text` names, and return its custom measure NAME."""
    source, _, name = text.rpartition(":")
    if not name.isidentifier() or not (source.endswith(".py") or all(map(str.isidentifier, source.split(".")))):
        raise ValueError(f"--metric takes a measure's name, FILE.py:NAME or MODULE:NAME, not {text!r}")
    # Appended, so that no file in the formula's directory shadows an installed module.
    sys.path.append(directory := os.path.abspath(os.path.dirname(source)))
    try:
        with redirect_stdout(sys.stderr):  # The result may be going to standard output.
            namespace = _load_namespace(source)
    except Exception as error:
        raise ValueError(f"--metric cannot load {source}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(directory)
    if not isinstance(measure := namespace.get(name), td.CustomMeasure):
        raise ValueError(f"--metric needs a line such as {name} = tiledist.custom(lambda x, y: abs(x - y)) in {source}")
    return measure
