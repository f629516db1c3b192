"""Conversion of an image to rows of pixel colors, and of a fit to a segmented image, a mask and membership images."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps

from tiledist.cli.cmeans_results import LabeledRows
from tiledist.cli.plots.tiff import read_tiff, write_tiff
from tiledist.formats import FileRows
from tiledist.formats.output.output_file import OutputFile

_TIFF_SUFFIXES = ".tif", ".tiff"
_MAX_BATCH_ELEMENTS = 1 << 26
"""The memberships that are held at once. An image with more has them computed again for each group of clusters."""
_BATCH_ROWS = 1 << 18

# Pillow's names for the layouts of PNG that it truncates to 8 bits.
_DEEP_COLOR_MODES = "RGB;16B", "RGBA;16B", "LA;16B"


@dataclass(frozen=True)
class ImagePixels:
    """An image with its EXIF orientation applied. `rows` holds the non-transparent pixels, in row-major order."""

    pixels: np.ndarray
    """(height, width, channels): grayscale or RGB in 8 or 16 bits, or the bands of a TIFF file."""
    alpha: np.ndarray | None
    icc_profile: bytes | None
    rows: FileRows
    geo_tags: tuple[Any, ...] = ()

    @classmethod
    def _from_pixels(
        cls, path: Path, pixels: np.ndarray, alpha: np.ndarray | None, is_rgb: bool, icc_profile: bytes | None = None
    ) -> "ImagePixels":
        # The color of a transparent pixel is arbitrary, and must not influence the centers.
        values = pixels.reshape(-1, pixels.shape[2]) if alpha is None else pixels[alpha > 0]
        names = tuple(f"band_{i + 1}" for i in range(pixels.shape[2]))
        names = ("red", "green", "blue") if is_rgb else ("grey",) if len(names) == 1 else names
        return cls(pixels, alpha, icc_profile, FileRows(str(path), values, columns=names, source_columns=names))

    @classmethod
    def from_file(cls, path: Path) -> "ImagePixels":
        """Read a PNG, JPEG or TIFF file."""
        if path.suffix.lower() in _TIFF_SUFFIXES:
            tiff = read_tiff(path)
            return replace(cls._from_pixels(path, tiff.pixels, tiff.alpha, tiff.is_rgb), geo_tags=tiff.geo_tags)
        try:
            with Image.open(path, formats=("PNG", "JPEG")) as file:
                has_deep_color = file.format == "PNG" and file.tile[0][3] in _DEEP_COLOR_MODES
                image = ImageOps.exif_transpose(file)
                alpha = np.asarray(image.convert("RGBA"))[..., 3] if image.has_transparency_data else None
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            reason = getattr(error, "strerror", None) or error
            raise ValueError(f"{path}: cannot be read as a PNG or JPEG image: {reason}") from error
        if has_deep_color:
            raise ValueError(f"{path}: has 16 bits a channel, of which only 8 could be read; convert it to TIFF")
        if image.mode.startswith("I"):  # Converting would clip 16-bit grayscale to white.
            pixels = np.asarray(image).astype(np.uint16)
        else:
            pixels = np.asarray(image.convert("L" if image.mode in ("1", "L", "LA") else "RGB"))
        pixels = np.atleast_3d(pixels)
        icc_profile = None if image.mode == "CMYK" else image.info.get("icc_profile")
        return cls._from_pixels(path, pixels, alpha, pixels.shape[2] == 3, icc_profile)

    def validate_segmented_suffix(self, path: Path) -> None:
        """Raise if the format of `path` cannot hold these pixels."""
        is_plain = self.pixels.shape[2] in (1, 3) and self.pixels.dtype in (np.uint8, np.uint16)
        if not is_plain and path.suffix.lower() not in _TIFF_SUFFIXES:
            raise ValueError(f"{path}: only a .tif file can hold {self.pixels.shape[2]} bands of {self.pixels.dtype}")

    def _scatter(self, values: np.ndarray, fill_value: float) -> np.ndarray:
        """Return `values`, one for each of `rows`, as an image with `fill_value` in the transparent pixels."""
        image = np.full((*self.pixels.shape[:2], *values.shape[1:]), fill_value, values.dtype)
        image[np.ones(image.shape[:2], bool) if self.alpha is None else self.alpha > 0] = values
        return image

    def _write_band(self, band: np.ndarray, file: OutputFile) -> None:
        with file.open_stream() as stream:
            if file.suffix in _TIFF_SUFFIXES:
                write_tiff(stream, band[..., None], self.geo_tags)
            else:
                Image.fromarray(band).save(stream, "PNG")

    def write_mask(self, labeled: LabeledRows, file: OutputFile) -> None:
        """Write each pixel's label. One without a cluster gets the largest value: 255, or 65535 in 16 bits."""
        if labeled.model.n_clusters > 65535:
            raise ValueError(f"{file.path}: a mask holds at most 65,535 clusters; write a table")
        dtype = np.uint8 if labeled.model.n_clusters <= 255 else np.uint16
        self._write_band(self._scatter(labeled.labels, -1).astype(dtype), file)

    def write_membership_images(self, labeled: LabeledRows, files: list[OutputFile]) -> None:
        """Write each cluster's memberships to its file: as float32 in a TIFF, and from 0 to 65535 in a PNG."""
        row_count = len(labeled.labels)
        group_size = max(_MAX_BATCH_ELEMENTS // max(row_count, 1), 1)
        for first in range(0, len(files), group_size):
            group = slice(first, first + group_size)
            memberships = np.empty((len(files[group]), row_count), np.float32)
            for start in range(0, row_count, _BATCH_ROWS):
                batch = slice(start, min(start + _BATCH_ROWS, row_count))
                memberships[:, batch] = labeled.compute_memberships(batch)[:, group].T
            for values, file in zip(memberships, files[group], strict=True):
                band = self._scatter(values, np.nan)
                is_tiff = file.suffix in _TIFF_SUFFIXES
                self._write_band(band if is_tiff else (np.nan_to_num(band) * 65535).round().astype(np.uint16), file)

    def add_transparent_pixels(self, labeled: LabeledRows) -> LabeledRows:
        """Return a row for every pixel. A transparent one is undefined, so that the others keep their indices."""
        height, width, channel_count = self.pixels.shape
        if self.alpha is not None:
            is_visible = self.alpha.ravel() > 0
            values, labels = np.full((height * width, channel_count), np.nan, np.float32), np.full(height * width, -1)
            values[is_visible], labels[is_visible] = self.rows.values, labeled.labels
            labeled = replace(labeled, rows=replace(self.rows, values=values), labels=labels)
        return replace(labeled, image_width=width)

    def write_segmented_image(self, labeled: LabeledRows, stream: BinaryIO, suffix: str) -> None:
        """Write the image with each pixel in its cluster's color. Noise and undefined pixels are unchanged."""
        colors, labels, values = labeled.model.centers, labeled.labels, self.rows.values
        if labeled.model._space.normalizes_rows:  # Its centers are directions, so a segment takes its mean color.
            sums = [np.bincount(labels + 1, channel, len(colors) + 1) for channel in values.T]
            colors = (sums / np.maximum(labeled.sizes, 1)).T[1:]
        if values.dtype.kind != "f":
            colors = np.clip(colors.round(), np.iinfo(values.dtype).min, np.iinfo(values.dtype).max)
        pixels = self._scatter(np.where(labels[:, None] < 0, values, colors.astype(values.dtype)[labels]), 0)
        if suffix in _TIFF_SUFFIXES:
            if self.alpha is not None:  # A no-data value is kept.
                pixels[self.alpha == 0] = self.pixels[self.alpha == 0]
            write_tiff(stream, pixels, self.geo_tags, is_rgb=self.rows.columns == ("red", "green", "blue"))
            return
        if pixels.dtype == np.uint16 and (suffix != ".png" or self.alpha is not None or pixels.shape[2] == 3):
            pixels = (pixels >> 8).astype(np.uint8)
        image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
        if self.alpha is not None and suffix == ".png":
            image.putalpha(Image.fromarray(self.alpha))
        elif self.alpha is not None:  # JPEG has no transparency.
            image = Image.composite(image, Image.new(image.mode, image.size, "white"), Image.fromarray(self.alpha))
        image.save(stream, "PNG" if suffix == ".png" else "JPEG", quality=95, icc_profile=self.icc_profile)
