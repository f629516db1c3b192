"""TIFF images of any bit depth and band count, which Pillow would truncate or reject."""

from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tiledist.runtime.extras import import_extra

_GEOTIFF_TAGS = 33550, 33922, 34264, 34735, 34736, 34737
_NO_DATA_TAG = 42113


class TiffImage(NamedTuple):
    """The first image of a TIFF file. Its pages or samples are the bands."""

    pixels: np.ndarray
    """(height, width, bands)."""
    alpha: np.ndarray | None
    """In 8 bits. It is 0 where a pixel is transparent, or has the no-data value in every band."""
    is_rgb: bool
    geo_tags: tuple[Any, ...]


def _import_tifffile() -> Any:
    return import_extra("tifffile", "plot", "a TIFF image")


def _arrange_bands(array: np.ndarray, axes: str) -> np.ndarray:
    """Return `array`, whose dimensions are `axes`, in the shape (height, width, bands)."""
    if axes == "QYX" and array.shape[2] < min(array.shape[:2]):  # An array that was saved with its bands last.
        return array
    array = np.moveaxis(array, (axes.index("Y"), axes.index("X")), (0, 1))
    return array.reshape(*array.shape[:2], -1)


def _is_alpha(band: np.ndarray) -> bool:
    """Return whether most values are transparent or opaque. Writers also tag a fourth band of data as alpha."""
    if band.dtype.kind != "u":
        return False
    is_opaque = band == np.iinfo(band.dtype).max
    return bool(is_opaque.any() and (is_opaque | (band == 0)).mean() > 0.5)


def read_tiff(path: Path) -> TiffImage:
    """Read a TIFF file, or raise `ValueError`."""
    tifffile = _import_tifffile()
    try:
        with tifffile.TiffFile(path) as file:
            series = file.series[0]
            page, pixels = series.keyframe, _arrange_bands(series.asarray(), series.axes)
            tags = [tag for code in _GEOTIFF_TAGS if (tag := page.tags.get(code)) is not None]
            geo_tags = tuple((tag.code, tag.dtype, tag.count, tag.value, True) for tag in tags)
            no_data, colormap = page.tags.valueof(_NO_DATA_TAG), page.colormap
            no_data = None if no_data is None else float(no_data)
    except Exception as error:  # Each codec has error types of its own.
        raise ValueError(
            f"{path}: cannot be read as a TIFF image: {getattr(error, 'strerror', None) or error}"
        ) from error
    if pixels.dtype.kind not in "biuf":
        raise ValueError(f"{path}: has pixels of the type {pixels.dtype}, but only real numbers can be clustered")
    pixels, alpha = pixels.astype(np.uint8) if pixels.dtype == bool else pixels, None
    if no_data is not None and (is_empty := (pixels == no_data).all(axis=2)).any():
        alpha = np.where(is_empty, 0, 255).astype(np.uint8)
    if page.extrasamples and page.extrasamples[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED and _is_alpha(pixels[..., -1]):
        opacity = np.ceil(pixels[..., -1] / np.iinfo(pixels.dtype).max * 255).astype(np.uint8)
        pixels, alpha = pixels[..., :-1], opacity if alpha is None else np.minimum(alpha, opacity)
    if is_palette := page.photometric == tifffile.PHOTOMETRIC.PALETTE and pixels.shape[2] == 1:
        pixels = (colormap.T[pixels[..., 0]] >> (8 if colormap.max() > 255 else 0)).astype(np.uint8)
    is_rgb = pixels.shape[2] == 3 and (is_palette or page.photometric == tifffile.PHOTOMETRIC.RGB)
    return TiffImage(pixels, alpha, is_rgb, geo_tags)


def write_tiff(stream: BinaryIO, pixels: np.ndarray, geo_tags: tuple[Any, ...], *, is_rgb: bool = False) -> None:
    """Write `pixels` of shape (height, width, bands) as one page with that many samples."""
    layout = {"planarconfig": "contig"} if pixels.shape[2] > 1 else {}
    _import_tifffile().imwrite(
        stream,
        pixels if layout else pixels[..., 0],
        photometric="rgb" if is_rgb else "minisblack",
        compression="zlib",
        extratags=geo_tags,
        **layout,
    )
