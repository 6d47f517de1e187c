"""Depth images of a posed mesh, from viewpoints spread evenly over the sphere."""

from functools import cache

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.kernels.raster import draw_heights
from dask_rerank.shapes.mesh import Mesh, MeshError

PIXELS = 256
_FEWEST_PIXELS = 64
_ICOSPHERES = {12: 0, 42: 1, 162: 2}  # vertices, and the subdivisions that give them


@cache
def viewpoints(count: int) -> Array:
    """Unit vectors: a subdivided icosahedron if one has that many, and else a Fibonacci spiral."""
    if count in _ICOSPHERES:
        from trimesh.creation import icosphere

        return np.array(icosphere(_ICOSPHERES[count]).vertices)
    heights = 1 - (2 * np.arange(count) + 1) / count
    turns, radii = np.pi * (3 - np.sqrt(5)) * np.arange(count), np.sqrt(1 - heights**2)
    return np.column_stack([radii * np.cos(turns), radii * np.sin(turns), heights])


def heights_from(mesh: Mesh, direction: Array) -> Array:
    """How near each pixel is to a viewer, from -1 to 1. The background is minus infinity."""
    right = np.eye(3)[int(abs(direction[0]) > 0.9)]
    right = right - direction * (right @ direction)
    right /= np.linalg.norm(right)
    heights = np.full((PIXELS, PIXELS), -np.inf, np.float32)
    draw_heights(*mesh, np.array([right, np.cross(right, direction), direction]), heights)
    return heights


def depth_images(mesh: Mesh, count: int) -> Array:
    """Bytes, with the background at 0 and the surface from 1, the farthest, to 255."""
    images = np.empty((count, PIXELS, PIXELS), np.uint8)
    for image, direction in zip(images, viewpoints(count), strict=True):
        image[:] = np.maximum(127 * heights_from(mesh, direction) + 128.5, 0)
    return images


def check_visible(mesh: Mesh) -> None:
    # An open surface, such as a tube, may be edge-on along one axis.
    covered = (np.isfinite(heights_from(mesh, axis)).sum() for axis in np.eye(3)[::-1])
    if all(pixels < _FEWEST_PIXELS for pixels in covered):
        raise MeshError(
            f"covers under {_FEWEST_PIXELS} pixels of each picture: it is too thin, or has a stray "
            "part far from the rest"
        )
