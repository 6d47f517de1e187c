"""The Python interface: one function for each command, and `rerank` for arrays in and out."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from dask_rerank.arrays import Array
from dask_rerank.errors import SettingsError
from dask_rerank.evaluation.summary import Evaluation
from dask_rerank.evaluation.truth import Scope
from dask_rerank.pipeline import evaluate as evaluating
from dask_rerank.pipeline import jobs
from dask_rerank.pipeline.build import Recipe
from dask_rerank.pipeline.inputs import open_single, open_sources
from dask_rerank.pipeline.judging import Judging
from dask_rerank.pipeline.search import Request
from dask_rerank.pipeline.session import Record, open_session
from dask_rerank.runtime.runner import Progress
from dask_rerank.settings import DEFAULT_TOP, Resources, Settings, SolverName, Top, check_count
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Location


class _Pair(NamedTuple):
    scores: Array
    indices: Array


class Results(_Pair):
    """The pair ``(scores, indices)``: each queries x top, best first."""

    # What was ranked, so that `evaluate` knows new queries, and does not count removed items.
    _scope: Scope | None = None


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
        results = Results(*read_arrays(jobs.run(session, recipe, search, joint)[1]))
    results._scope = Scope(len(recipe), search.new_queries)
    return results


def run(
    data: Any,
    out: Location | None,
    *,
    queries: Any = None,
    top: Top = DEFAULT_TOP,
    solver: SolverName = "local",
    joint: bool | None = None,
    dry_run: bool = False,
    resources: Resources | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Record:
    """Like `rerank`, but write the rankings to the Zarr group ``out`` and return the run's record.

    ``options`` are fields of `Settings`, and the ground truth, ``measures``, ``protocol`` and
    ``per_query`` of `evaluate`. With ground truth, the record holds the measures ``before`` and
    ``after`` re-ranking and their ``gain``, and ``out`` may be None. With ``dry_run``, nothing is
    written and the plan is returned.
    """
    judging = Judging.taken_from(options)
    recipe = Recipe.of(data, Settings(**options))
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
    results: Any,
    labels: Any = None,
    measures: Sequence[str] = (),
    *,
    baseline: Any = None,
    metric: str | None = None,
    similarity: bool = False,
    baseline_similarity: bool = False,
    new_queries: bool = False,
    resources: Resources | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Evaluation:
    """Score rankings. The answer is a dict of each measure's mean, and also has ``per_query``.

    Parameters
    ----------
    results, baseline
        `Results`, their stored group, queries x top ids, or a matrix of distances: square, or
        queries x targets. With a baseline, the answer has ``gains`` with confidence intervals.
    labels
        A class label for each item.
    measures
        Names such as ``"map"`` and ``"ndcg@10"``. By default the protocol's, or mAP and precision.
    metric
        ``"precomputed"`` says that an array of whole numbers is a matrix, and not ids.
    similarity, baseline_similarity
        That matrix holds similarities.
    new_queries
        The rows of a square matrix are not its columns. ``query_labels`` says so too.
    **options
        ``query_labels``, ``cameras`` and ``query_cameras``; or in place of labels, a list of ids
        for each query as ``relevant`` (or ``easy`` and ``hard``) and ``junk``. ``protocol`` is
        ``"princeton"``, ``"oxford"``, ``"revisited"`` or ``"reid"``. ``per_query`` is a CSV file
        to write.

    Examples
    --------
    >>> found = evaluate([[0, 1, 2, 3]], relevant=[[0, 2]], protocol="oxford")
    >>> round(found["map"], 4)
    0.7917
    """
    options |= {"labels": labels, "measures": measures}
    judging = Judging.required(options)
    refuse_unknown(options)
    if baseline_similarity and baseline is None:
        raise SettingsError("--baseline-similarity needs --baseline")
    given = partial(evaluating.Given, metric=metric, new_queries=new_queries)
    ours = given(results, "results", similarity=similarity)
    other = (
        None if baseline is None else given(baseline, "baseline", similarity=baseline_similarity)
    )
    with open_session(resources, progress) as session:
        return evaluating.evaluate(session, ours, other, judging)


def refuse_unknown(options: dict[str, Any]) -> None:
    if options:
        raise TypeError(f"unexpected keyword argument {next(iter(options))!r}")


def read_arrays(results: Catalog | None, values: str = "scores") -> tuple[Array, Array]:
    assert results is not None
    return results[values].read(), results["indices"].read()


def _neighbor_recipe(data: Any, k: int, settings: dict[str, Any]) -> Recipe:
    source = open_single(data)
    return Recipe.of(source, Settings(method="plain", **settings), check_count("k", k, 1))
