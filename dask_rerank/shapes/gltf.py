"""The files that a glTF model needs, and the features that trimesh would leave out in silence."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from dask_rerank.shapes.folder import read_inside
from dask_rerank.shapes.mesh import MeshError

_BINARY_HEADER_BYTES = 20
_TRIANGLE_FAN = 6
_GEOMETRY_EXTENSIONS = ("draco", "meshopt", "gpu_instancing")


def read_buffers(data: bytes, folder: Path) -> dict[str, bytes]:
    buffers = {}
    for uri in (buffer.get("uri", "data:") for buffer in _header(data).get("buffers", ())):
        if not uri.startswith("data:"):
            try:
                buffers[uri] = read_inside(folder, unquote(uri))
            except MeshError as error:
                raise MeshError(f"needs {uri[:200]!r}, which {error}") from error
    return buffers


def checked(data: bytes) -> bytes:
    header = _header(data)
    for name in header.get("extensionsRequired", ()):
        if any(word in name for word in _GEOMETRY_EXTENSIONS):
            raise MeshError(f"needs the extension {name[:60]!r}; export it without")
    for primitive in (p for mesh in header.get("meshes", ()) for p in mesh["primitives"]):
        positions = primitive["attributes"]["POSITION"]
        for number in (positions, primitive.get("indices", positions)):
            accessor = header["accessors"][number]
            if "sparse" in accessor or "bufferView" not in accessor:
                raise MeshError("stores its geometry sparse or compressed; export it without")
        if primitive.get("mode") == _TRIANGLE_FAN:
            raise MeshError("has triangle fans; export it as triangles")
    return data if data.startswith(b"glTF") else json.dumps(header).encode()


def _header(data: bytes) -> Any:
    if data.startswith(b"glTF"):
        data = data[_BINARY_HEADER_BYTES:][: int.from_bytes(data[12:16], "little")]
    return json.loads(data)
