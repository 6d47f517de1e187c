"""Finding the mesh files of a folder, and reading nothing that lies outside it."""

import os
from dataclasses import dataclass
from pathlib import Path

from dask_rerank.errors import InputError
from dask_rerank.shapes.mesh import MeshError
from dask_rerank.storage.folder import Folder, Location

SUFFIXES = (".off", ".obj", ".ply", ".stl", ".gltf", ".glb")
MAX_FILE_BYTES = 2**30


@dataclass(frozen=True)
class MeshFolder:
    """``names`` are paths from ``root``, sorted. ``place`` is what the user named."""

    place: Folder
    root: Path
    names: list[str]

    @classmethod
    def at(cls, location: Location) -> "MeshFolder":
        """A folder with its subfolders, or one file."""
        place = Folder.at(location)
        if (path := place.on_disk) is None:
            raise InputError(f"{place}: meshes must be on a disk")
        if not path.exists():
            raise InputError(f"{location} does not exist")
        root = path if path.is_dir() else path.parent
        names = list_meshes(root) if path.is_dir() else [*filter(is_mesh, [path.name])]
        if not names:
            raise InputError(f"{location} holds no mesh: no file ends in {', '.join(SUFFIXES)}")
        return cls(place, root, names)


def is_mesh(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def list_meshes(root: Path) -> list[str]:
    """Links to folders are listed too, so that they are reported and not passed over."""

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot list {error.filename}: {error.strerror}")

    found = []
    for parent, folders, files in os.walk(root, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        links = [name for name in folders if Path(parent, name).is_symlink()]
        names = [name for name in files if is_mesh(name) and not name.startswith(".")]
        found += [Path(parent, name).relative_to(root).as_posix() for name in names + links]
    return sorted(found)


def class_folders(names: list[str]) -> list[str] | None:
    """The top folder of each, if all have one."""
    return [name.partition("/")[0] for name in names] if all("/" in n for n in names) else None


def read_inside(folder: Path, name: str) -> bytes:
    try:
        path = Path(os.path.realpath(folder / name))
        if not path.is_relative_to(folder.resolve()):
            raise MeshError("leads outside its folder")
        if path.is_dir():
            raise MeshError("is a link to a folder, and those are not followed")
        if not path.is_file():
            raise MeshError("is missing, or is no regular file")
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise MeshError(f"has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise MeshError(f"cannot be read: {error}") from error
