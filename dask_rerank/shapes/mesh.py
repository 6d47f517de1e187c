"""Triangles, and putting them into a pose that no rotation, move or scaling changes."""

from typing import NamedTuple

import numpy as np

from dask_rerank.arrays import Array

_FLAT = 1e-4  # thickness over length; rounding to six digits leaves a plane thinner than this


class MeshError(Exception):
    """Why one model cannot be used, in words that follow its name."""


class Mesh(NamedTuple):
    """The triangles need not be connected, nor wound alike."""

    vertices: Array
    faces: Array


def posed(mesh: Mesh) -> Mesh:
    """Centred, turned to its principal axes, longest first, and scaled into the unit ball.

    All is measured over the surface, so that it does not matter how that is cut into triangles.
    """
    corners = mesh.vertices[mesh.faces]
    if not np.isfinite(corners).all():
        raise MeshError("has a coordinate that is NaN or infinite")
    origin, size = corners[0, 0].copy(), np.ptp(corners, axis=(0, 1)).max() or 1
    corners = (corners - origin) / size  # areas can then neither overflow nor vanish
    sides = corners[:, 1:] - corners[:, :1]
    areas = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1)
    if not areas.any():
        raise MeshError("is flat, with no surface: every face is a line or a point")
    shares = areas / areas.sum()
    centre = np.einsum("f,fcx->x", shares, corners) / 3
    axes = _principal_axes(corners - centre, shares)
    used, faces = np.unique(mesh.faces[areas > 0], return_inverse=True)
    vertices = np.einsum("vx,ax->va", (mesh.vertices[used] - origin) / size - centre, axes)
    vertices /= np.linalg.norm(vertices, axis=1).max()
    return Mesh(vertices.astype(np.float32, order="C"), faces.reshape(-1, 3).astype(np.int32))


def is_flat(posed_mesh: Mesh) -> bool:
    return bool(np.abs(posed_mesh.vertices[:, 2]).max() < _FLAT)


def _principal_axes(corners: Array, shares: Array) -> Array:
    sums = corners.sum(axis=1)
    moments = np.einsum("f,fcx,fcy->xy", shares, corners, corners)
    axes = np.linalg.eigh(moments + np.einsum("f,fx,fy->xy", shares, sums, sums))[1].T[::-1]
    # An axis points to the side on which the surface has its longer tail.
    along = np.einsum("fcx,ax->fca", corners, axes)
    first, second, third = ((along**power).sum(axis=1) for power in (1, 2, 3))
    skews = np.einsum("f,fa->a", shares, first**3 + 3 * first * second + 2 * third)
    signs = np.where(skews < 0, -1, 1)
    if np.linalg.det(axes) * signs.prod() < 0:  # that would mirror it, so the least sure one yields
        signs[np.abs(skews).argmin()] *= -1
    return np.asarray(axes * signs[:, None])
