"""The pickle format of the public classes: a public class path, and a versioned state of plain values.

It is in this package because `CustomMeasure` is. A state's keys are a file format: to change one, increment
`STATE_VERSION` and keep reading the earlier versions.
"""

import pickle
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

STATE_VERSION = 1


def use_public_path[Class: type](cls: Class) -> Class:
    """Make pickles refer to `cls` as an attribute of `tiledist`, whichever module defines it."""
    # doctest skips a class whose __module__ is another module, unless __test__ lists it.
    vars(sys.modules[cls.__module__]).setdefault("__test__", {})[cls.__name__] = cls
    cls.__module__ = "tiledist"
    return cls


def _build_migration_error(class_name: str) -> pickle.UnpicklingError:
    return pickle.UnpicklingError(
        f"this pickle holds a {class_name} in the unversioned format of tiledist 0.1.0; "
        "open it with tiledist.migrate.load(path), and save it again"
    )


def validate_state_version(class_name: str, state: Mapping[str, Any]) -> None:
    """Raise `UnpicklingError` unless this release can restore the pickled `state`."""
    if "version" not in state:
        raise _build_migration_error(class_name)
    if state["version"] > STATE_VERSION:
        raise pickle.UnpicklingError(
            f"this pickle holds a {class_name} of state version {state['version']}, but this tiledist reads versions "
            f"up to {STATE_VERSION}; upgrade tiledist"
        )


def reject_legacy_names(module_name: str, *names: str) -> None:
    """Make a pickle that refers to one of these removed `names` raise an error that points to `tiledist.migrate`."""

    def get_attribute(name: str) -> Any:
        if name in names:
            raise _build_migration_error(f"{module_name}.{name}")
        raise AttributeError(f"module {module_name!r} has no attribute {name!r}")

    vars(sys.modules.setdefault(module_name, ModuleType(module_name)))["__getattr__"] = get_attribute
