"""The Python interface: one function for each command, and `rerank` for arrays in and out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from dask_rerank.arrays import Array
from dask_rerank.errors import SettingsError
from dask_rerank.evaluation.summary import Evaluation
from dask_rerank.evaluation.truth import Scope
from dask_rerank.formats.columns import open_column
from dask_rerank.formats.sources import Source
from dask_rerank.pipeline import convert as converting
from dask_rerank.pipeline import evaluate as evaluating
from dask_rerank.pipeline import jobs
from dask_rerank.pipeline.build import Recipe
from dask_rerank.pipeline.inputs import open_single
from dask_rerank.pipeline.judging import Judging
from dask_rerank.pipeline.roster import LabelOrder, Roster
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
    check_choice,
    check_count,
    refuse_unknown,
)
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Location


class _Pair(NamedTuple):
    scores: Array
    indices: Array


class _Named:
    """Gives the user's ids beside ``indices``. Where there are none, they are row numbers."""

    indices: Array
    _rosters = Roster(), Roster()  # of the items and of the queries

    @property
    def ids(self) -> Array:
        """The id of each entry of ``indices``."""
        return self._rosters[0].names_of(self.indices)

    @property
    def query_ids(self) -> Array:
        """The id of each row's query."""
        return self._rosters[1].listed(len(self.indices))

    def _name(self, items: Roster, queries: Roster | None) -> None:
        # Without their sources, so that results do not keep the features alive.
        both = items, queries or items
        self._rosters = replace(both[0], source=None), replace(both[1], source=None)


class Results(_Pair, _Named):
    """The pair ``(scores, indices)``: each queries x top, best first.

    It also has ``ids`` and ``query_ids``.
    """

    # What was ranked, so that `evaluate` knows new queries, and does not count removed items.
    _scope: Scope | None = None

    def _of(self, scope: Scope, items: Roster, search: jobs.Search) -> "Results":
        chosen = search.selected.chosen
        self._scope = replace(scope, chosen=chosen)
        if chosen is not None:
            self._name(items, Roster(chosen if items.ids is None else items.ids[chosen]))
        else:
            self._name(items, search.roster if search.queries else None)
        return self


class _NeighborPair(NamedTuple):
    distances: Array
    indices: Array


class Neighbors(_NeighborPair, _Named):
    """The pair ``(distances, indices)``: each items x k, nearest first. It also has ``ids``."""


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


def evaluate(
    results: Any,
    labels: Any = None,
    measures: Sequence[str] = (),
    *,
    baseline: Any = None,
    ids: Any = None,
    query_ids: Any = None,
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
    ids, query_ids
        For rankings that have none, so that ground truth can be joined by id.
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
        to write. ``label_order`` is ``"file"`` or ``"id"``, for labels with ids.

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
        return evaluating.evaluate(session, ours, other, judging, ids, query_ids)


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


def read_arrays(results: Catalog | None, values: str = "scores") -> tuple[Array, Array]:
    assert results is not None
    return results[values].read(), results["indices"].read()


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
