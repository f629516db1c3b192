"""Shared code of the plots. matplotlib is imported only when a command needs it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from tiledist.runtime.extras import import_extra

_SUFFIXES = (".png", ".svg", ".pdf")


def import_plot_module(module: str, purpose: str) -> Any:
    """Import a module of this package that needs the extra ``plot``."""
    return import_extra(f"{__package__}.{module}", "plot", purpose)


def load_plotter(module: str, path: Path | None) -> Any:
    """Validate the --plot `path` and import the plot `module`. Return None if `path` is None."""
    if path is not None and path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"{path}: a plot's suffix must be one of {', '.join(_SUFFIXES)}")
    return path and import_plot_module(module, "--plot")


@contextmanager
def create_figure(stream: BinaryIO, suffix: str, size: tuple[float, float]) -> Iterator[Any]:
    """Yield a figure, and on exit write it to `stream` in the format of `suffix`."""
    import matplotlib as mpl
    from matplotlib.figure import Figure

    # Dollar signs in column names are not math markup, and a glyph that the font lacks is not worth a warning.
    with mpl.rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=size, dpi=110, layout="constrained")
        yield figure
        figure.savefig(stream, format=suffix[1:])
