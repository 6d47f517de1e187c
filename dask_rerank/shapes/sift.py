"""Rotation-invariant SIFT at dense, random points of depth images, at several scales."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from dask_rerank.arrays import Array, offsets_of
from dask_rerank.formats.extras import import_extra
from dask_rerank.kernels.orientation import dominant_angles

LENGTH = 128

# The descriptors' widths, in units of the root of the mean silhouette's area. That follows a
# model's bulk, and changes far less than its diameter when it stretches out a limb.
_WIDTHS = 0.25 * np.sqrt(2) ** np.arange(6)
_SHARES = _WIDTHS**-0.5 / (_WIDTHS**-0.5).sum()  # of the points; wide descriptors overlap more
# The images shrink and the descriptor keeps one small size, since its cost grows with its area.
_WINDOW, _KEYPOINT_SIZE, _BLUR = 12, 2.0, 1.0
_ANGLE_SIGMA, _ANGLE_REACH = 2.0, 5
_MARGIN = 11  # as far as a turned descriptor reaches


def import_opencv() -> Any:
    return import_extra("cv2", "shapes", "describing meshes")


@contextmanager
def opencv_threads_restored() -> Iterator[None]:
    """`describe` turns OpenCV's own threads off, for the whole process."""
    cv2 = import_opencv()
    threads = cv2.getNumThreads()
    try:
        yield
    finally:
        cv2.setNumThreads(threads)


def describe(images: Array, count: int, rng: np.random.Generator) -> Array:
    """``count`` RootSIFT descriptors as bytes, spread evenly over all that the images show."""
    cv2 = import_opencv()
    cv2.setNumThreads(1)
    boxes = [(image, *cv2.boundingRect(image)) for image in images]
    crops = [image[y : y + height, x : x + width] for image, x, y, width, height in boxes if width]
    covered = [np.flatnonzero(crop > 0) for crop in crops]
    starts, pixels = offsets_of([len(each) for each in covered]), np.concatenate(covered)
    widths, bulk = np.array([crop.shape[1] for crop in crops]), math.sqrt(len(pixels) / len(images))
    found = []
    counts = np.diff(np.rint(count * np.cumsum(_SHARES)), prepend=0).astype(int)
    for width, wanted in zip(_WIDTHS[counts > 0], counts[counts > 0], strict=True):
        # One from each of so many equal runs of pixels, which is less noisy than free draws.
        chosen = ((np.arange(wanted) + rng.random(wanted)) * (len(pixels) / wanted)).astype(int)
        views = np.searchsorted(starts, chosen, "right") - 1
        factor = min(1, _WINDOW / (width * bulk))
        sheet, tops = _sheet(crops, factor)
        within = np.array(np.divmod(pixels[chosen], widths[views]))
        rows, columns = ((within + 0.5) * factor).astype(int)
        found.append(describe_at(sheet, rows + tops[views], columns + _MARGIN))
    return np.concatenate(found)


def describe_at(image: Array, rows: Array, columns: Array) -> Array:
    cv2 = import_opencv()
    smooth = cv2.GaussianBlur(image.astype(np.float32), (0, 0), _BLUR)
    slopes = (cv2.Sobel(smooth, -1, *order, ksize=1) for order in ((1, 0), (0, 1)))
    lengths, directions = cv2.cartToPolar(*slopes, angleInDegrees=True)
    angles = dominant_angles(lengths, directions, rows, columns, _ANGLE_SIGMA, _ANGLE_REACH)
    places = zip(columns.tolist(), rows.tolist(), angles.tolist(), strict=True)
    keypoints = [cv2.KeyPoint(x, y, _KEYPOINT_SIZE, angle) for x, y, angle in places]
    values = cv2.SIFT_create(nOctaveLayers=1, sigma=_BLUR).compute(image, keypoints)[1]
    values *= 512**2 / np.maximum(values.sum(axis=1, keepdims=True), 1)
    return np.asarray(cv2.convertScaleAbs(np.sqrt(values)))


def _sheet(crops: list[Array], factor: float) -> tuple[Array, Array]:
    """The views shrunk and set below each other, so that one call describes them all."""
    cv2, pad = import_opencv(), math.ceil(1 / factor)
    padded = (cv2.copyMakeBorder(crop, 0, pad, 0, pad, cv2.BORDER_CONSTANT) for crop in crops)
    shrunk = [cv2.resize(p, None, None, factor, factor, cv2.INTER_AREA) for p in padded]
    tops = _MARGIN + offsets_of([len(view) + _MARGIN for view in shrunk])
    sheet = np.zeros((tops[-1], max(view.shape[1] for view in shrunk) + 2 * _MARGIN), np.uint8)
    for top, view in zip(tops, shrunk, strict=False):
        sheet[top : top + len(view), _MARGIN : _MARGIN + view.shape[1]] = view
    return sheet, tops
