"""The Python interface: one function for each command, and `rerank` for arrays in and out."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.pipeline import jobs
from dask_rerank.pipeline.build import Recipe
from dask_rerank.pipeline.inputs import open_single, open_sources
from dask_rerank.pipeline.judging import Judging, evaluate_results, stage_indices
from dask_rerank.pipeline.search import Request
from dask_rerank.pipeline.session import Record, open_session
from dask_rerank.runtime.runner import Progress
from dask_rerank.settings import DEFAULT_TOP, Resources, Settings, SolverName, Top, check_count
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder, Location
from dask_rerank.storage.results import Output


class _Pair(NamedTuple):
    scores: Array
    indices: Array


class Results(_Pair):
    """The pair ``(scores, indices)``: each queries x top, best first."""

    # Which items an updated index held, so that `evaluate` does not count removed ones.
    _items: Catalog | None = None


class Neighbors(NamedTuple):
    """Each items x k, nearest first."""

    distances: Array
    indices: Array


def rerank(
    data: Any,
    queries: Any = None,
    *,
    top: Top = DEFAULT_TOP,
    solver: SolverName = "local",
    joint: bool | None = None,
    resources: Resources | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Results:
    """Rank the items for each query, and return the rankings as arrays.

    Parameters
    ----------
    data
        Items x dimensions, or an items x items matrix: a NumPy, Dask or Zarr array, or a path.
        `Fused` holds several of them.
    queries
        New queries in the same form. Without them every item is a query, and never its own result.
    top
        Results for each query, or ``"all"``.
    solver
        ``"local"`` pushes around each query; ``"global"`` iterates over the whole graph.
    joint
        Put the queries into the graph, where they affect each other's results. By default
        only ``k-reciprocal`` does.
    resources, progress
        Where to run, and a function that is called with a `Stage` as its tasks finish.
    **settings
        Fields of `Settings`, such as ``method`` and ``metric``.

    Examples
    --------
    >>> points = [[1, 5], [1, 5], [7, 3], [9, 6], [10, 1]]
    >>> rerank(points, top=1).indices[:2].tolist()
    [[1], [0]]
    """
    recipe = Recipe.of(data, Settings(**settings))
    search = jobs.Search(Request(top, solver), open_sources(queries, "queries"))
    with open_session(resources, progress) as session:
        return Results(*read_arrays(jobs.run(session, recipe, search, joint)[1]))


def run(
    data: Any,
    out: Location | None,
    *,
    queries: Any = None,
    labels: Any = None,
    query_labels: Any = None,
    measures: Sequence[str] = (),
    top: Top = DEFAULT_TOP,
    solver: SolverName = "local",
    joint: bool | None = None,
    dry_run: bool = False,
    resources: Resources | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Record:
    """Like `rerank`, but write the rankings to the Zarr group ``out`` and return the run's record.

    With ``labels``, the record holds the measures ``before`` and ``after`` re-ranking, and
    ``out`` may be None. With ``dry_run``, nothing is written and the plan is returned.
    """
    recipe = Recipe.of(data, Settings(**settings))
    judging = Judging.of(labels, query_labels, measures)
    search = jobs.Search(
        Request(top, solver), open_sources(queries, "queries"), out, judging, dry_run
    )
    with open_session(resources, progress) as session:
        return jobs.run(session, recipe, search, joint)[0]


def neighbors(
    data: Any,
    k: int,
    *,
    resources: Resources | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Neighbors:
    """Each item's ``k`` nearest other items, as arrays."""
    recipe, search = _neighbor_recipe(data, k, settings), jobs.Search(Request(k, kind="neighbors"))
    with open_session(resources, progress) as session:
        return Neighbors(*read_arrays(jobs.run(session, recipe, search)[1], "distances"))


def write_neighbors(
    data: Any,
    out: Location,
    k: int,
    *,
    dry_run: bool = False,
    resources: Resources | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Record:
    """Like `neighbors`, but write them to the Zarr group ``out`` and return the run's record."""
    recipe = _neighbor_recipe(data, k, settings)
    search = jobs.Search(Request(k, kind="neighbors"), out=out, dry_run=dry_run)
    with open_session(resources, progress) as session:
        return jobs.run(session, recipe, search)[0]


def evaluate(
    results: Location | Results | Neighbors | Array,
    labels: Any,
    measures: Sequence[str] = (),
    *,
    query_labels: Any = None,
    resources: Resources | None = None,
    progress: Progress | None = None,
) -> dict[str, float]:
    """Score rankings, stored or in memory, against class labels. Values are fractions."""
    judging = Judging.required(labels, query_labels, measures)
    with open_session(resources, progress) as session:
        if isinstance(results, str | os.PathLike):
            catalog = Output(Folder.at(results), "results").open()
        else:
            catalog = stage_indices(
                session, _indices_of(results), judging, getattr(results, "_items", None)
            )
        return evaluate_results(session, catalog, judging).values


def _indices_of(results: Any) -> Array:
    indices = np.asarray(getattr(results, "indices", results))
    if indices.ndim != 2 or indices.dtype.kind not in "iu":
        raise InputError(f"results must be queries x top ids, not {indices.dtype} {indices.shape}")
    return indices


def read_arrays(results: Catalog | None, values: str = "scores") -> tuple[Array, Array]:
    assert results is not None
    return results[values].read(), results["indices"].read()


def _neighbor_recipe(data: Any, k: int, settings: dict[str, Any]) -> Recipe:
    source = open_single(data)
    return Recipe.of(source, Settings(method="plain", **settings), check_count("k", k, 1))
