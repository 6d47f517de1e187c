"""Where the report's pictures come from, and how they get into the page."""

import base64
import io
import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Protocol, runtime_checkable

import numpy as np
from natsort import natsorted

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.formats.extras import import_extra
from dask_rerank.formats.opening import open_source
from dask_rerank.formats.sources import Source

_PIXELS = 128
_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_SIGNS_OF_ZARR = ("zarr.json", ".zarray", ".zgroup")
_CHANNELS = (1, 3, 4)


@runtime_checkable
class Thumbnails(Protocol):
    def pictures(self, rows: Sequence[int], ids: Sequence[str] | None) -> Sequence[Array | None]:
        """A picture for each row of the input, or None. ``ids`` are the user's, if there are any.

        A picture is height x width, or height x width x 3 or 4, of any size and real type.
        """


@dataclass(frozen=True)
class ImageRows:
    """An array with a picture in each row."""

    source: Source

    def pictures(self, rows: Sequence[int], ids: Sequence[str] | None) -> list[Array | None]:
        shape, found = _picture_shape(self.source), dict[int, Array]()
        step = min(self.source.chunks[0], self.source.piece_rows)  # a chunk is decoded once
        for first in sorted({row - row % step for row in rows}):
            piece = self.source.read(slice(first, min(first + step, len(self.source))))
            found |= {row: piece[row - first].copy() for row in rows if 0 <= row - first < step}
        return [_channels_last(found[row].reshape(shape)) for row in rows]


@dataclass(frozen=True)
class ImageFiles:
    """The image files under a folder, matched by id or else in natural order."""

    folder: Path
    files: list[str]
    count: int

    def pictures(self, rows: Sequence[int], ids: Sequence[str] | None) -> list[Array | None]:
        chosen = self._by_id(ids or ())
        if not any(chosen):
            if len(self.files) != self.count:
                unmatched = f", and none is named after the id {ids[0]!r}" if ids else ""
                raise InputError(
                    f"{self.folder} holds {len(self.files):,} images for {self.count:,} rows"
                    f"{unmatched}"
                )
            ordered = natsorted(self.files)
            chosen = [ordered[row] for row in rows]
        return [_read_file(self.folder / name) if name else None for name in chosen]

    def _by_id(self, ids: Sequence[str]) -> list[str | None]:
        """An id is a file's path or name, with or without its ending, if it fits only one."""
        wanted, matches = set(ids), dict[str, str]()
        counts = Counter[str]()
        for file in self.files if wanted else ():
            stem = file.rpartition(".")[0]
            for key in wanted & {file, stem, file.rpartition("/")[2], stem.rpartition("/")[2]}:
                matches[key] = file
                counts[key] += 1
        return [matches[name] if counts[name] == 1 else None for name in ids]


def open_thumbnails(images: Any, count: int, *, at_least: bool = False) -> Thumbnails:
    """``count`` rows need a picture. With ``at_least``, an array may hold more."""
    import_extra("PIL", "images", "a report with images")
    if isinstance(images, Thumbnails):
        return images
    if isinstance(images, str | os.PathLike) and os.fspath(images):
        folder = Path(images).expanduser()
        if folder.is_dir() and not any((folder / sign).exists() for sign in _SIGNS_OF_ZARR):
            return ImageFiles(folder, _image_files(folder), count)
    source = open_source(images, "images")
    _picture_shape(source)
    if len(source) < count or (len(source) > count and not at_least):
        raise InputError(f"{source.name} holds {len(source):,} images for {count:,} rows")
    return ImageRows(source)


def data_url(picture: Array) -> str:
    from PIL import Image

    image, packed = Image.fromarray(_as_bytes(picture)), io.BytesIO()
    image.thumbnail((_PIXELS, _PIXELS))
    is_enlarged = max(image.size) <= _PIXELS // 2  # which would enlarge its flaws too
    image.save(packed, "WEBP", quality=95 if is_enlarged else 75)
    return f"data:image/webp;base64,{base64.b64encode(packed.getvalue()).decode()}"


def _image_files(folder: Path) -> list[str]:
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        inside = PurePosixPath(*Path(parent).relative_to(folder).parts)
        prefix = f"{inside}/" if inside.parts else ""
        visible = (name for name in names if not name.startswith("."))
        files += [prefix + n for n in visible if n[n.rfind(".") :].lower() in _SUFFIXES]
    if not files:
        raise InputError(f"{folder} holds no image files")
    return files


def _read_file(path: Path) -> Array:
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as image:
            image.draft(None, (_PIXELS, _PIXELS))
            upright = ImageOps.exif_transpose(image)
            is_deep = upright.mode[0] in "IF"  # converting 16 bits would clip them
            small = upright.convert("F" if is_deep else "RGBA")
            small.thumbnail((_PIXELS, _PIXELS))
            return np.asarray(small)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {str(path)!r}: {error}") from error


def _picture_shape(source: Source) -> tuple[int, ...]:
    shape = source.shape[1:]
    if source.dtype.kind in "biuf" and all(shape):
        if len(shape) == 1 and math.isqrt(shape[0]) ** 2 == shape[0]:
            return (math.isqrt(shape[0]),) * 2
        if len(shape) == 2 or (len(shape) == 3 and {shape[0], shape[2]} & {*_CHANNELS}):
            return shape
    raise InputError(
        f"{source.name} holds {source.dtype} in the shape {source.shape}; images need numbers "
        "as rows x height x width, with 1, 3 or 4 channels if any"
    )


def _channels_last(picture: Array) -> Array:
    if picture.ndim == 3 and picture.shape[2] not in _CHANNELS:
        picture = np.moveaxis(picture, 0, 2)
    return picture[..., 0] if picture.shape[2:] == (1,) else picture


def _as_bytes(picture: Array) -> Array:
    """Bytes stay as they are, and so do shares from 0 to 1. Other values fill the range."""
    if picture.dtype == np.uint8:
        return picture
    values = np.nan_to_num(picture.astype(float), posinf=0, neginf=0)
    if values.min() < 0 or values.max() > 1:
        values = (values - values.min()) / (np.ptp(values) or 1)
    return np.asarray(np.rint(255 * values), np.uint8)
