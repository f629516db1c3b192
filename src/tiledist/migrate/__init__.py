"""Loading of pickles that tiledist 0.1.0 wrote, whose states have no version and name internal classes."""

import os
import pickle
from typing import Any, ClassVar

from .legacy_states import find_legacy_global, upgrade_state

__all__ = ["load"]


def _extend_unpickler(base: Any) -> Any:
    """Return a subclass of the pure-Python unpickler `base`. The C unpickler has no hook for an object's state."""

    class MigratingUnpickler(base):
        def find_class(self, module: str, name: str) -> Any:
            return find_legacy_global(module, name) or super().find_class(module, name)

        def load_build(self) -> None:
            self.stack[-1] = upgrade_state(*self.stack[-2:])
            super().load_build()

        dispatch: ClassVar = base.dispatch | {pickle.BUILD[0]: load_build}

    return MigratingUnpickler


def load(path: str | os.PathLike[str]) -> Any:
    """Load a pickle of any tiledist version, including 0.1.0. Like `pickle.load`, it runs code that the file names.

    Parameters
    ----------
    path : path-like
        A file from `pickle.dump`, or from `joblib.dump` if joblib 1.5 or later is installed. The tiledist objects may
        be nested in other objects, such as a list or a scikit-learn pipeline.

    Returns
    -------
    object
        The pickled object. Pickling it again writes the current format.

    Examples
    --------
    >>> import pathlib, tempfile, tiledist
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "index.pickle")
    ...     _ = path.write_bytes(pickle.dumps(tiledist.Index([[0, 0], [3, 4]])))
    ...     len(load(path))
    2
    """
    with open(path, "rb") as file:
        try:
            from joblib.numpy_pickle import NumpyUnpickler, _validate_fileobject_and_memmap
        except ImportError:
            return _extend_unpickler(pickle._Unpickler)(file).load()
        # joblib's unpickler also reads plain pickles. The context manager decompresses.
        with _validate_fileobject_and_memmap(file, os.fspath(path), None) as (stream, _):
            return _extend_unpickler(NumpyUnpickler)(os.fspath(path), stream, ensure_native_byte_order=True).load()
