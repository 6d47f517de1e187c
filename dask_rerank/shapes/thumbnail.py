"""A shaded picture of a mesh, for people."""

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.shapes.mesh import Mesh
from dask_rerank.shapes.views import PIXELS, heights_from

_VIEWER = np.array([3, 4, 12]) / 13  # a little off the broadest side
_LIGHT = np.array([-3, -4, 12]) / 13  # right, down and towards the viewer
_COLOUR = np.array([150, 185, 225])


def shaded(mesh: Mesh) -> Array:
    """RGBA bytes, with a clear background."""
    heights = heights_from(mesh, _VIEWER)
    down, right = np.gradient(heights.clip(-1), 2 / PIXELS)
    normals = np.stack([-right, -down, np.ones_like(down)], axis=2)
    lit = (normals @ _LIGHT / np.linalg.norm(normals, axis=2)).clip(0)
    colours = (0.35 + 0.65 * lit[..., None]) * _COLOUR
    return np.dstack([colours, 255 * np.isfinite(heights)]).astype(np.uint8)
