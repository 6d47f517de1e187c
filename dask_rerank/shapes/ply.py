"""What trimesh misses in PLY: a text file that stops early, and binary faces of mixed sizes."""

import re
import struct
from typing import NamedTuple

from dask_rerank.shapes.dialects import check_faces, lines_of
from dask_rerank.shapes.mesh import MeshError

_HEADER_END = re.compile(rb"[\r\n][ \t]*end_header[ \t]*(\r\n?|\n)")
_CORNERS = ("vertex_index", "vertex_indices")
_TYPES = {
    name: code
    for code, names in {
        "b": ("char", "int8"),
        "B": ("uchar", "uint8"),
        "h": ("short", "int16"),
        "H": ("ushort", "uint16"),
        "i": ("int", "int32"),
        "I": ("uint", "uint32"),
        "f": ("float", "float32"),
        "d": ("double", "float64"),
    }.items()
    for name in names
}


class _Element(NamedTuple):
    """A property is its type and name, or ``list``, two types and its name."""

    length: int
    properties: list[list[str]]

    def declared(self, name: str) -> list[str]:
        return [
            f"element {name} {self.length}",
            *(f"property {' '.join(p)}" for p in self.properties),
        ]


def plain_ply(data: bytes) -> bytes:
    if not (end := _HEADER_END.search(data)):
        raise MeshError("has no PLY header")
    form, elements = "", dict[str, _Element]()
    for keyword, *words in map(str.split, lines_of(data[: end.start()])):
        if keyword == "format":
            form = words[0]
        elif keyword == "element":
            latest = elements[words[0]] = _Element(int(words[1]), [])
        elif keyword == "property":
            latest.properties.append(words)
    if "face" not in elements or not elements["face"].length:
        raise MeshError("has no faces")
    if form not in ("ascii", "binary_little_endian", "binary_big_endian"):
        raise MeshError(f"has the unknown PLY format {form[:40]!r}")
    if not any(words[-1] in _CORNERS for words in elements["face"].properties):
        raise MeshError("has faces without vertex_indices")
    if form == "ascii":
        body = _whole_text(data[end.end() :], elements)
    else:
        body, elements = _triangulated(data[end.end() :], elements, ">" if "big" in form else "<")
    declared = [line for name, element in elements.items() for line in element.declared(name)]
    return "\n".join(["ply", f"format {form} 1.0", *declared, "end_header\n"]).encode() + body


def _whole_text(body: bytes, elements: dict[str, _Element]) -> bytes:
    lines, before = lines_of(body), list(elements.values())[: list(elements).index("face")]
    faces = elements["face"]
    if faces.properties[0][0] == "list":
        check_faces(lines[sum(element.length for element in before) :], faces.length)
    if len(lines) != (claimed := sum(element.length for element in elements.values())):
        raise MeshError(f"has {len(lines):,} lines of data, but its header claims {claimed:,}")
    return "\n".join(lines).encode()


def _triangulated(
    body: bytes, elements: dict[str, _Element], order: str
) -> tuple[bytes, dict[str, _Element]]:
    """The vertices as they are, and a fan of triangles for each face."""
    at, vertices, corners = 0, b"", list[int]()
    for name, (length, properties) in elements.items():
        start = at
        if any(words[0] == "list" for words in properties):
            at = _walk(body, at, elements[name], order, corners if name == "face" else [])
        else:
            at += length * struct.calcsize(order + "".join(_TYPES[p[0]] for p in properties))
        vertices = body[start:at] if name == "vertex" else vertices
    if at > len(body) or body[at:].strip():
        raise MeshError(f"has {len(body):,} bytes of data, but its header claims {at:,}")
    faces = _Element(len(corners) // 4, [["list", "int", "int", "vertex_indices"]])
    packed = struct.pack(f"{order}{len(corners)}i", *corners)
    return vertices + packed, {"vertex": elements["vertex"], "face": faces}


def _walk(body: bytes, at: int, element: _Element, order: str, corners: list[int]) -> int:
    """Where the element ends. Each triangle adds a 3 and its vertices to ``corners``."""
    for _ in range(element.length):
        for kind, *words in element.properties:
            first = order + _TYPES[words[0] if kind == "list" else kind]
            try:
                [size] = struct.unpack_from(first, body, at)
                at += struct.calcsize(first)
                if kind != "list":
                    continue
                values = struct.unpack_from(f"{order}{size}{_TYPES[words[1]]}", body, at)
            except struct.error:
                raise MeshError("is cut short") from None
            at += size * struct.calcsize(order + _TYPES[words[1]])
            if words[2] in _CORNERS:
                for n in range(1, size - 1):
                    corners += 3, values[0], values[n], values[n + 1]
    return at
