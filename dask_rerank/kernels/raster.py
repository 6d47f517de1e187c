"""A z-buffer for triangles under parallel projection."""

import math

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.kernels.compiler import kernel

_SLACK = 1e-9  # so that rounding opens no crack along a shared edge


@kernel
def draw_heights(vertices: Array, faces: Array, camera: Array, heights: Array) -> None:
    """Raise each pixel of a square image to the highest triangle over its centre.

    The camera's rows point right, down and at the viewer. The image spans -1 to 1, and both
    sides of a triangle are seen.
    """
    size = len(heights)
    seen = np.empty((len(vertices), 3))
    for vertex in range(len(vertices)):
        x, y, z = vertices[vertex, 0], vertices[vertex, 1], vertices[vertex, 2]
        for axis in range(3):
            along = camera[axis, 0] * x + camera[axis, 1] * y + camera[axis, 2] * z
            seen[vertex, axis] = (along + 1) * size / 2 - 0.5 if axis < 2 else along
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        ax, bx, cx = seen[a, 0], seen[b, 0], seen[c, 0]
        ay, by, cy = seen[a, 1], seen[b, 1], seen[c, 1]
        left = max(math.ceil(min(ax, bx, cx)), 0)
        right = min(math.floor(max(ax, bx, cx)), size - 1)
        top = max(math.ceil(min(ay, by, cy)), 0)
        bottom = min(math.floor(max(ay, by, cy)), size - 1)
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        if left > right or abs(area) < _SLACK:
            continue
        # The weights of the corners b and c are linear in x and y.
        b_x, b_y = (cy - ay) / area, (ax - cx) / area
        c_x, c_y = (ay - by) / area, (bx - ax) / area
        base, b_rise, c_rise = seen[a, 2], seen[b, 2] - seen[a, 2], seen[c, 2] - seen[a, 2]
        for row in range(top, bottom + 1):
            for column in range(left, right + 1):
                of_b = b_x * (column - ax) + b_y * (row - ay)
                of_c = c_x * (column - ax) + c_y * (row - ay)
                is_inside = min(of_b, of_c, 1 - of_b - of_c) >= -_SLACK
                height = base + of_b * b_rise + of_c * c_rise if is_inside else -np.inf
                at = np.uint32(row), np.uint32(column)  # unsigned, which spares the wrap-around
                heights[at] = max(heights[at], height)
