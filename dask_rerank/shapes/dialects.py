"""OFF, OBJ and STL as programs really write them, brought to the form that trimesh reads right."""

import re

from dask_rerank.shapes.mesh import MeshError

_OFF_KEYWORD = re.compile(r"(ST)?C?N?OFF", re.IGNORECASE)
_STL_HEADER_BYTES, _STL_TRIANGLE_BYTES = 84, 50


def lines_of(data: bytes) -> list[str]:
    """Without comments, blank lines or indents."""
    text = data.decode("utf-8-sig", "replace")
    return [kept for line in text.splitlines() if (kept := line.partition("#")[0].strip())]


def check_faces(lines: list[str], count: int) -> None:
    """Each line starts with its number of corners. trimesh accepts a file that stops early."""
    if len(lines) < count:
        raise MeshError(f"is cut short: it has {len(lines):,} of its {count:,} faces")
    for number, words in enumerate(map(str.split, lines[:count])):
        if len(words) <= int(words[0]):
            raise MeshError(f"lacks a corner of face {number}")


def plain_off(data: bytes) -> bytes:
    first, *lines = lines_of(data) or [""]
    # The keyword is optional, and the counts may follow it, even without a space.
    keyword = _OFF_KEYWORD.match(first)
    counts = (first[keyword.end() if keyword else 0 :] or (lines.pop(0) if lines else "")).split()
    if len(counts) not in (2, 3) or not all(map(str.isdecimal, counts)):
        raise MeshError("does not start with OFF and the counts of vertices and faces, as text")
    vertices, faces = map(int, counts[:2])
    if not faces:
        raise MeshError("has no faces")
    check_faces(lines[vertices:], faces)
    if len(lines) > vertices + faces + int(counts[2] if counts[2:] else 0):  # some list the edges
        raise MeshError(f"has more than the {vertices:,} vertices and {faces:,} faces it claims")
    return "\n".join(["OFF", f"{vertices} {faces} 0", *lines]).encode()


def plain_obj(data: bytes) -> bytes:
    """Only positions and faces. A negative index counts back from where it stands."""
    vertices, faces, highest = list[str](), list[str](), 0
    for kind, *words in map(str.split, lines_of(re.sub(rb"\\\r?\n", b" ", data))):
        if kind in ("v", "f") and len(words) < 3:
            raise MeshError(f"has a line that is cut short: {' '.join([kind, *words])[:40]!r}")
        if kind == "v":
            vertices.append(f"v {words[0]} {words[1]} {words[2]}")
        elif kind == "f":
            corners = [int(word.partition("/")[0]) for word in words]
            corners = [n + len(vertices) + 1 if n < 0 else n for n in corners]
            if min(corners) < 1:
                raise MeshError("has a face with a vertex that does not exist; OBJ counts from 1")
            highest = max(highest, *corners)
            faces.append(f"f {' '.join(map(str, corners))}")
    if highest > len(vertices):
        raise MeshError(f"has a face with vertex {highest:,}, but {len(vertices):,} vertices")
    return "\n".join(vertices + faces).encode()


def plain_stl(data: bytes) -> bytes:
    count = int.from_bytes(data[_STL_HEADER_BYTES - 4 : _STL_HEADER_BYTES], "little")
    size = _STL_HEADER_BYTES + count * _STL_TRIANGLE_BYTES
    if len(data) == size or b"\0" in data[:_STL_HEADER_BYTES]:
        # Some programs pad the file, by less than a triangle.
        if not 0 <= len(data) - size < _STL_TRIANGLE_BYTES:
            raise MeshError(f"has {len(data):,} bytes, but its {count:,} triangles take {size:,}")
        return data[:size]
    lines = [line.lower() for line in lines_of(data)]
    if not lines or not lines[-1].replace(" ", "").startswith("endsolid"):
        raise MeshError("is cut short, or is no STL file: it does not end with endsolid")
    corners = [line for line in lines if line.startswith("vertex")]
    facets = sum(line.startswith("facet") for line in lines)
    if len(corners) != 3 * facets or any(len(line.split()) != 4 for line in corners):
        raise MeshError("has a facet that is not three vertices of three numbers")
    return "\n".join(["solid", *corners, "endsolid"]).encode()
