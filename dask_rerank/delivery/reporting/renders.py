"""The report's pictures of 3D models."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.delivery.naming import Naming
from dask_rerank.formats.histograms import mesh_folder
from dask_rerank.shapes.folder import is_mesh, list_meshes
from dask_rerank.shapes.mesh import MeshError
from dask_rerank.shapes.reading import MeshFile
from dask_rerank.shapes.thumbnail import shaded


@dataclass(frozen=True)
class MeshFiles:
    """Ids are paths from the folder. A model that has since gone or broken has no picture."""

    folder: Path

    def pictures(self, rows: Sequence[int], ids: Sequence[str] | None) -> list[Array | None]:
        return [self._picture(name) for name in ids] if ids else [None] * len(rows)

    def _picture(self, name: str) -> Array | None:
        try:
            return shaded(MeshFile.read(self.folder, name).model())
        except MeshError:
            return None


def or_renders(images: object, naming: Naming, source: object) -> object:
    """The models' own pictures if ``images`` is their folder, or is None and they are at hand."""
    if images is None:
        folder = mesh_folder(source)
        can_render = find_spec("trimesh") and find_spec("PIL")
        return MeshFiles(Path(folder)) if folder and can_render else None
    if isinstance(images, str | Path) and naming.is_text and is_mesh(naming.of(np.arange(1))[0]):
        path = Path(images).expanduser()
        if path.is_dir() and any(map(is_mesh, list_meshes(path))):
            return MeshFiles(path)
    return images
