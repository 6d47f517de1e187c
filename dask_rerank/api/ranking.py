"""Ranking and finding neighbours in one call, to arrays or to a store."""

from dataclasses import replace
from typing import Any

from dask_rerank.api.answers import Neighbors, Results, read_arrays
from dask_rerank.evaluation.truth import Scope
from dask_rerank.pipeline import jobs
from dask_rerank.pipeline.build import Recipe
from dask_rerank.pipeline.inputs import open_single
from dask_rerank.pipeline.judging import Judging
from dask_rerank.pipeline.search import Request
from dask_rerank.pipeline.selection import Selection
from dask_rerank.pipeline.session import Record, open_session
from dask_rerank.runtime.runner import Progress
from dask_rerank.settings import (
    DEFAULT_TOP,
    Resources,
    Settings,
    SolverName,
    Top,
    check_count,
)
from dask_rerank.storage.folder import Location


def rerank(
    data: Any,
    queries: Any = None,
    *,
    ids: Any = None,
    query_ids: Any = None,
    top: Top = DEFAULT_TOP,
    solver: SolverName = "local",
    joint: bool | None = None,
    resources: Resources | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Results:
    """Rank the items for each query, and return the rankings as arrays.

    Parameters
    ----------
    data
        Items x dimensions, or an items x items matrix: an array, a data frame or a path.
        `Fused` holds several of them, and `NeighborLists` what another search found.
    queries
        New queries in the same form. Without them every item is a query, and never its own result.
    ids, query_ids
        Text or a whole number for each row, by default from a table's own column of ids.
    top
        Results for each query, or ``"all"``.
    solver
        ``"local"`` pushes around each query; ``"global"`` iterates over the whole graph.
    joint
        Put the queries into the graph, where they affect each other's results. By default
        only ``k-reciprocal`` does.
    resources, progress
        Where to run, and a function that is called with a `Stage` as its tasks finish.
    **options
        Fields of `Settings`, such as ``method`` and ``metric``. ``only`` holds the ids of the items
        that are queries. ``where``, ``same`` and ``group`` hold a value for each item: a result has
        a true ``where`` and the query's ``same``, and is the only one of its ``group``, which is
        not the query's. New queries have ``query_same`` and ``query_group``.

    Examples
    --------
    >>> points = [[1, 5], [1, 5], [7, 3], [9, 6], [10, 1]]
    >>> rerank(points, top=1).indices[:2].tolist()
    [[1], [0]]
    """
    recipe, search = _open_job(data, queries, ids, query_ids, Request(top, solver), options)
    with open_session(resources, progress) as session:
        results = Results(*read_arrays(jobs.run(session, recipe, search, joint)[1]))
    return results._of(Scope(len(recipe), search.new_queries), recipe.roster, search)


def run(
    data: Any,
    out: Location | None,
    *,
    queries: Any = None,
    ids: Any = None,
    query_ids: Any = None,
    top: Top = DEFAULT_TOP,
    solver: SolverName = "local",
    joint: bool | None = None,
    dry_run: bool = False,
    resources: Resources | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Record:
    """Like `rerank`, but write the rankings to the Zarr group ``out`` and return the run's record.

    ``options`` are those of `rerank`, and the ground truth, ``measures``, ``protocol`` and
    ``per_query`` of `evaluate`. With ground truth, the record holds the measures ``before`` and
    ``after`` re-ranking and their ``gain``, and ``out`` may be None. With ``dry_run``, nothing is
    written and the plan is returned.
    """
    judging = Judging.taken_from(options)
    recipe, search = _open_job(
        data, queries, ids, query_ids, Request(top, solver), options, judging
    )
    with open_session(resources, progress) as session:
        return jobs.run(session, recipe, replace(search, out=out, dry_run=dry_run), joint)[0]


def neighbors(
    data: Any,
    k: int,
    *,
    ids: Any = None,
    resources: Resources | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Neighbors:
    """Each item's ``k`` nearest other items, as arrays."""
    recipe = _neighbor_recipe(data, ids, k, settings)
    search = jobs.Search(Request(k, kind="neighbors"))
    with open_session(resources, progress) as session:
        found = Neighbors(*read_arrays(jobs.run(session, recipe, search)[1], "distances"))
    found._name(recipe.roster, None)
    return found


def write_neighbors(
    data: Any,
    out: Location,
    k: int,
    *,
    ids: Any = None,
    dry_run: bool = False,
    resources: Resources | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Record:
    """Like `neighbors`, but write them to the Zarr group ``out`` and return the run's record."""
    recipe = _neighbor_recipe(data, ids, k, settings)
    search = jobs.Search(Request(k, kind="neighbors"), out=out, dry_run=dry_run)
    with open_session(resources, progress) as session:
        return jobs.run(session, recipe, search)[0]


def _open_job(
    data: Any,
    queries: Any,
    ids: Any,
    query_ids: Any,
    request: Request,
    options: dict[str, Any],
    judging: Judging | None = None,
) -> tuple[Recipe, jobs.Search]:
    selection = Selection.taken_from(options)
    recipe = Recipe.of(data, Settings(**options), ids=ids, beside=jobs.beside(judging, selection))
    queries = recipe.like_data(queries)
    search = jobs.Search.of(request, queries, query_ids, judging=judging, selection=selection)
    return recipe, search.selecting(recipe.roster, len(recipe))


def _neighbor_recipe(data: Any, ids: Any, k: int, settings: dict[str, Any]) -> Recipe:
    source = open_single(data, ids)
    return Recipe.of(source, Settings(method="plain", **settings), check_count("k", k, 1))
