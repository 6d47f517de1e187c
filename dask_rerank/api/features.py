"""Writing features: from any format, or from 3D models."""

from typing import Any

from dask_rerank.formats.columns import open_column
from dask_rerank.formats.sources import Source
from dask_rerank.pipeline import convert as converting
from dask_rerank.pipeline.inputs import open_single
from dask_rerank.pipeline.roster import LabelOrder
from dask_rerank.pipeline.session import Record, open_session
from dask_rerank.runtime.runner import Progress
from dask_rerank.settings import (
    Resources,
    check_choice,
)
from dask_rerank.storage.folder import Location


def convert(
    data: Any,
    out: Location,
    *,
    ids: Any = None,
    labels: Any = None,
    label_order: LabelOrder | None = None,
    resources: Resources | None = None,
    progress: Progress | None = None,
) -> Record:
    """Write features or a matrix, with their ids and ``labels``, as the Zarr group ``out``."""
    classes = _open_labels(labels, label_order)
    source = open_single(data, ids, [] if classes is None else [classes])
    with open_session(resources, progress) as session:
        return converting.convert(session, source, out, classes, label_order)


def extract(
    meshes: Location,
    out: Location,
    *,
    labels: Any = None,
    label_order: LabelOrder | None = None,
    vocabulary: Location | None = None,
    skip_broken: bool = False,
    views: int | None = None,
    points: int | None = None,
    words: int | None = None,
    seed: int | None = None,
    resources: Resources | None = None,
    progress: Progress | None = None,
) -> Record:
    """Describe 3D models as histograms of visual words, in the Zarr group ``out``.

    Parameters
    ----------
    meshes
        A folder of OFF, OBJ, PLY, STL and glTF files, with its subfolders; or one such file.
    labels, label_order
        Labels to store, such as a ``.cla`` file. By default, each model's top folder.
    vocabulary
        An earlier output, whose words and settings to use. New queries and items need it.
    skip_broken
        Leave out models that cannot be used, and list them in the record as ``skipped``.
    views, points, words, seed
        Depth images (42) and descriptors (12,600) of a model, the vocabulary's size (30,000),
        and the seed of all that is random (0).
    """
    from dask_rerank.pipeline import extract as extracting  # other jobs need none of it
    from dask_rerank.shapes.folder import MeshFolder

    settings = {"views": views, "points": points, "words": words, "seed": seed}
    recipe, known = extracting.open_recipe(vocabulary, settings)
    classes = _open_labels(labels, label_order)
    asked = extracting.Extraction(
        MeshFolder.at(meshes), recipe, known, classes, label_order, skip_broken
    )
    with open_session(resources, progress) as session:
        return extracting.extract(session, asked, out)


def _open_labels(labels: Any, order: LabelOrder | None) -> Source | None:
    if order is not None:
        check_choice("label_order", order, LabelOrder)
    return None if labels is None else open_column(labels, "labels")
