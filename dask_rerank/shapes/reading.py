"""From a mesh file to its triangles. trimesh gets bytes and no path, so it can open nothing."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128

from dask_rerank.arrays import offsets_of
from dask_rerank.formats.extras import import_extra
from dask_rerank.shapes import dialects, gltf, ply
from dask_rerank.shapes.folder import is_mesh, read_inside
from dask_rerank.shapes.mesh import Mesh, MeshError, posed
from dask_rerank.shapes.views import check_visible

MAX_TRIANGLES = 20_000_000

# Each refuses or rewrites what trimesh would misread.
_PREPARE: dict[str, Callable[[bytes], bytes]] = {
    "off": dialects.plain_off,
    "obj": dialects.plain_obj,
    "stl": dialects.plain_stl,
    "ply": ply.plain_ply,
    "gltf": gltf.checked,
    "glb": gltf.checked,
}


def import_trimesh() -> Any:
    return import_extra("trimesh", "shapes", "reading meshes")


@dataclass(frozen=True)
class MeshFile:
    """``buffers`` holds the other files that a glTF file needs."""

    kind: str
    data: bytes
    buffers: dict[str, bytes]

    @classmethod
    def read(cls, root: Path, name: str) -> "MeshFile":
        kind, data = name.rpartition(".")[2].lower(), read_inside(root, name)
        if not is_mesh(name):
            raise MeshError("is no mesh file")
        if not data.strip():
            raise MeshError("is empty")
        with _parsing(kind):
            is_gltf = kind in ("gltf", "glb")
            return cls(kind, data, gltf.read_buffers(data, (root / name).parent) if is_gltf else {})

    @property
    def fingerprint(self) -> str:
        parts = self.kind.encode(), self.data, *self.buffers.values()
        return xxh3_128(b"".join(xxh3_128(part).digest() for part in parts)).hexdigest()

    def model(self, admit: Callable[[int], None] | None = None) -> Mesh:
        """Posed, and sure to show in a picture. ``admit`` may refuse its number of triangles."""
        mesh = self.triangles()
        if admit:
            admit(len(mesh.faces))
        mesh = posed(mesh)
        check_visible(mesh)
        return mesh

    def triangles(self) -> Mesh:
        """Every part of the scene, where the scene puts it."""
        trimesh = import_trimesh()
        with _parsing(self.kind):
            stream = io.BytesIO(_PREPARE[self.kind](self.data))
            scene = trimesh.load_scene(
                stream, self.kind, self.buffers, process=False, skip_materials=True
            )
            nodes = (scene.graph[node] for node in scene.graph.nodes_geometry)
            placed = [(scene.geometry[name], matrix) for matrix, name in nodes]
            return _joined([pair for pair in placed if len(getattr(pair[0], "faces", ()))])


def _joined(placed: list[tuple[Any, Any]]) -> Mesh:
    if not placed:
        raise MeshError("has no faces")
    if (count := sum(len(part.faces) for part, _ in placed)) > MAX_TRIANGLES:
        raise MeshError(f"has {count:,} triangles; the limit is {MAX_TRIANGLES:,}")
    vertices, faces = [], []
    starts = offsets_of([len(part.vertices) for part, _ in placed])
    for (part, matrix), start in zip(placed, starts, strict=False):
        if part.faces.min() < 0 or part.faces.max() >= len(part.vertices):
            raise MeshError("has a face with a vertex that does not exist")
        vertices.append(np.einsum("vx,ax->va", part.vertices, matrix[:3, :3]) + matrix[:3, 3])
        faces.append(np.asarray(part.faces) + start)
    return Mesh(np.concatenate(vertices), np.concatenate(faces))


@contextmanager
def _parsing(kind: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except MeshError:
        raise
    except Exception as error:  # trimesh raises all kinds at a damaged file
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise MeshError(f"is no valid {kind.upper()} file: {cause}") from error
