"""Mesh files as programs write them give the same triangles, or an error with the cause."""

import base64
import json
import os
import struct

import numpy as np
import pytest
import trimesh

from dask_rerank.shapes import folder, reading
from dask_rerank.shapes.mesh import MeshError
from dask_rerank.shapes.reading import MeshFile
from tests.shapes.models import lopsided, save

# A pyramid on a square.
POINTS = np.array([[0, 0, 0], [2, 0, 0], [2, 2, 0], [0, 2, 0], [1, 1, 3]], float)
POLYGONS = [(0, 1, 2, 3), (0, 1, 4), (1, 2, 4), (2, 3, 4), (3, 0, 4)]
TRIANGLES = np.array([(0, 1, 2), (0, 2, 3), *POLYGONS[1:]])


def rows(values, start="", end=""):
    return "".join(f"{start}{' '.join(f'{v:g}' for v in row)}{end}\n" for row in values)


COUNTED = [(len(polygon), *polygon) for polygon in POLYGONS]
BODY = rows(POINTS) + rows(COUNTED)
OFF = "OFF\n5 5 0\n" + BODY
OBJ = rows(POINTS, "v ") + rows([np.add(polygon, 1) for polygon in POLYGONS], "f ")
FACETS = (
    f"facet normal 0 0 0\nouter loop\n{rows(corners, ' vertex ')}endloop\nendfacet\n"
    for corners in POINTS[TRIANGLES]
)
STL = f"solid vertex\n{''.join(FACETS)}endsolid vertex\n"
BINARY_STL = b"solid".ljust(80) + struct.pack("<I", 6)
BINARY_STL += b"".join(struct.pack("<12x9f2x", *c.ravel()) for c in POINTS[TRIANGLES])


def ply_header(form, extra=""):
    axes = "".join(f"property float {axis}\n" for axis in "xyz")
    return (
        f"ply\nformat {form} 1.0\ncomment TextureFile ../a.png\nelement vertex 5\n{axes}"
        f"element face 5\nproperty list uchar uint vertex_indices\n{extra}end_header\n"
    )


def binary_ply(order):
    form = {"<": "binary_little_endian", ">": "binary_big_endian"}[order]
    faces = b"".join(struct.pack(f"{order}B{n}If", n, *corners, 1) for n, *corners in COUNTED)
    header = ply_header(form, "property float quality\n").encode()
    return header + POINTS.astype(f"{order}f4").tobytes() + faces


BUFFER = POINTS[TRIANGLES].astype("<f4").tobytes()
INLINE = "data:application/octet-stream;base64," + base64.b64encode(BUFFER).decode()


def gltf(uri=INLINE, mode=4, nodes=({"mesh": 0},), **more):
    described = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": list(range(len(nodes)))}],
        "nodes": nodes,
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "mode": mode}]}],
        "accessors": [{"bufferView": 0, "componentType": 5126, "count": 18, "type": "VEC3"}],
        "bufferViews": [{"buffer": 0, "byteLength": len(BUFFER)}],
        "buffers": [{"uri": uri, "byteLength": len(BUFFER)}],
    }
    return json.dumps(described | more)


GOOD = {
    "plain.off": OFF,
    "counts on the first line.off": "OFF 5 5 0\n" + BODY,
    "counts without a space.off": "OFF5 5 0\n" + BODY,
    "lower case.off": OFF.lower(),
    "no keyword.off": "5 5 0\n" + BODY,
    "comments.off": "# an OFF file\nOFF # yes\n\n# 1 2 3\n5 5 8\n" + BODY.replace("\n", " # é\n\n"),
    "colours.off": "COFF\n5 5 0\n" + rows(POINTS, end=" 9 9 9 1") + rows(COUNTED, end=" 1 0 0"),
    "windows.OFF": "\ufeff" + OFF.replace("\n", "\r\n").replace(" ", "\t"),
    "plain.obj": OBJ,
    "windows.obj": "\ufeff" + OBJ.replace("\n", "\r\n  ").replace(" ", "\t"),
    "latin.obj": b"# caf\xe9\nmtllib ../../a.mtl\n" + OBJ.encode(),
    "textured.obj": "vt 0 0\nvn 0 0 1\n" + OBJ.replace("f 1 2 5", "f 1/1/1 2//1 \\\n5/1"),
    "relative.obj": "".join(rows(POINTS[t], "v ") + "f -3 -2 -1\n" for t in TRIANGLES),
    "text.stl": STL,
    "capitals.stl": STL.upper(),
    "binary.stl": BINARY_STL,
    "padded.stl": BINARY_STL + b"\0\0",
    "text.ply": ply_header("ascii") + BODY,
    "windows.ply": (ply_header("ascii") + "\n" + BODY).replace("\n", "\r\n"),
    "old mac.ply": (ply_header("ascii") + BODY).replace("\n", "\r"),
    "little.ply": binary_ply("<"),
    "big.ply": binary_ply(">"),
    "inline.gltf": gltf(),
    "marked.gltf": "\ufeff" + gltf(),
}
BAD = {
    "empty.off": (" \n", "is empty"),
    "prose.off": ("not a mesh", "does not start with OFF"),
    "cut.off": (OFF.removesuffix("3 3 0 4\n"), "4 of its 5 faces"),
    "cut in a face.off": (OFF.removesuffix(" 4\n"), "lacks a corner of face 4"),
    "long.off": (OFF + "3 0 1 2\n", "more than"),
    "huge.off": ("OFF\n99999999999 99999999999 0\n" + BODY, "cut short"),
    "index.off": (OFF.replace("3 3 0 4", "3 3 0 5"), "outside the range"),
    "nan.off": (OFF.replace("1 1 3", "1 nan 3"), "NaN"),
    "commas.off": (OFF.replace("1 1 3", "1,5 1 3"), "1,5"),
    "points.off": ("OFF\n5 0 0\n" + rows(POINTS), "no faces"),
    "line.off": ("OFF\n3 1 0\n0 0 0\n1 1 1\n2 2 2\n3 0 1 2\n", "no surface"),
    "needle.off": ("OFF\n3 1 0\n0 0 0\n1 0 0\n0 1e-7 0\n3 0 1 2\n", "too thin"),
    "points.obj": (rows(POINTS, "v "), "no faces"),
    "from zero.obj": (OBJ + "f 0 1 2\n", "counts from 1"),
    "index.obj": (OBJ + "f 1 2 6\n", "vertex 6, but 5"),
    "cut.obj": (OBJ + "f 1 2", "cut short"),
    "commas.obj": (OBJ.replace("1 1 3", "1 1 3,5"), "no valid OBJ"),
    "cut text.stl": (STL[:-60], "endsolid"),
    "cut binary.stl": (BINARY_STL[:-50], "6 triangles take 384"),
    "cut text.ply": (ply_header("ascii") + BODY[:-8], "4 of its 5 faces"),
    "cut binary.ply": (binary_ply("<")[:-9], "cut short"),
    "index.ply": (ply_header("ascii") + BODY.replace("3 3 0 4", "3 3 0 7"), "does not exist"),
    "format.ply": (ply_header("zipped") + BODY, "unknown PLY format"),
    "prose.glb": ("not a mesh", "no valid GLB"),
    "fan.gltf": (gltf(mode=6), "fans"),
    "draco.gltf": (gltf(extensionsRequired=["KHR_draco_mesh_compression"]), "draco"),
    "zeros.gltf": (gltf().replace('"bufferView": 0, ', ""), "sparse or compressed"),
    "lost.gltf": (gltf("lost.bin"), "'lost.bin', which is missing"),
}


def opened(where, name, contents):
    (where / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return MeshFile.read(where, name)


def unordered(corners):
    return sorted(sorted(map(tuple, triangle)) for triangle in corners.round(4).tolist())


def assert_has(file, corners):
    mesh = file.triangles()
    assert unordered(mesh.vertices[mesh.faces]) == unordered(corners)


@pytest.mark.parametrize("name", GOOD)
def test_each_dialect_gives_the_same_triangles(name, tmp_path):
    assert_has(opened(tmp_path, name, GOOD[name]), POINTS[TRIANGLES])


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_gives_its_cause(name, tmp_path):
    contents, cause = BAD[name]
    with pytest.raises(MeshError, match=cause):
        opened(tmp_path, name, contents).model()


@pytest.mark.parametrize("ending", ["off", "obj", "ply", "stl", "glb"])
def test_a_library_s_export_reads_back(ending, tmp_path):
    mesh = trimesh.Trimesh(lopsided().vertices.round(3), lopsided().faces)
    save(mesh, tmp_path / f"a.{ending}")
    assert_has(MeshFile.read(tmp_path, f"a.{ending}"), mesh.triangles)


def test_a_scene_places_each_instance(tmp_path, monkeypatch):
    nodes = {"mesh": 0}, {"mesh": 0, "translation": [9, 0, 0], "scale": [2, 2, 2]}
    file, corners = opened(tmp_path, "a.gltf", gltf(nodes=nodes)), POINTS[TRIANGLES]
    assert_has(file, np.concatenate([corners, 2 * corners + [9, 0, 0]]))
    monkeypatch.setattr(reading, "MAX_TRIANGLES", 11)
    with pytest.raises(MeshError, match="12 triangles; the limit is 11"):
        file.triangles()


def test_a_buffer_is_read_from_the_folder_and_is_part_of_the_fingerprint(tmp_path):
    (tmp_path / "a b.bin").write_bytes(BUFFER)
    file = opened(tmp_path, "a.gltf", gltf("a%20b.bin"))
    assert_has(file, POINTS[TRIANGLES])
    (tmp_path / "a b.bin").write_bytes(BUFFER[::-1])
    assert MeshFile.read(tmp_path, "a.gltf").fingerprint != file.fingerprint


@pytest.mark.parametrize("uri", ["../a.bin", "%2e%2e/a.bin", "{outside}", "link.bin"])
def test_a_buffer_outside_the_folder_is_refused(uri, tmp_path):
    (outside := tmp_path / "a.bin").write_bytes(BUFFER)
    (inner := tmp_path / "inner").mkdir()
    (inner / "link.bin").symlink_to(outside)
    with pytest.raises(MeshError, match="leads outside its folder"):
        opened(inner, "a.gltf", gltf(uri.format(outside=outside)))


def test_links_pipes_and_huge_files_are_named_and_not_read(tmp_path, monkeypatch):
    save(lopsided(), tmp_path / "a.off")
    inner = save(lopsided(), tmp_path / "inner/sub/big.off").parents[1]
    (inner / "link.off").symlink_to(tmp_path / "a.off")
    (inner / "again").symlink_to(inner / "sub")
    (inner / "._litter.off").touch()
    os.mkfifo(inner / "pipe.off")
    monkeypatch.setattr(folder, "MAX_FILE_BYTES", 100)
    causes = {
        "again": "link to a folder",
        "link.off": "outside",
        "pipe.off": "no regular file",
        "sub/big.off": "the limit is 100",
    }
    assert folder.list_meshes(inner) == list(causes)
    for name, cause in causes.items():
        with pytest.raises(MeshError, match=cause):
            MeshFile.read(inner, name)
