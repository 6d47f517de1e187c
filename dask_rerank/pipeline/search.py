"""Ranking queries against an index, into tables in the queries' own order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dask_rerank.arrays import Array, ceil_div, indices_of, spans
from dask_rerank.errors import DamagedError
from dask_rerank.formats.sources import PIECE_BYTES
from dask_rerank.kernels.simd import LANES
from dask_rerank.knn import geometry
from dask_rerank.knn.routing import home_cells
from dask_rerank.knn.space import Space
from dask_rerank.knn.survey import Piece
from dask_rerank.pipeline.inputs import NewRows, RowsReader
from dask_rerank.pipeline.selection import Selected
from dask_rerank.ranking.calibration import calibrate
from dask_rerank.ranking.local import LocalSolver
from dask_rerank.ranking.methods import Method
from dask_rerank.ranking.queries import ItemQueries, NewQueries, Queries
from dask_rerank.ranking.ranker import Ranker
from dask_rerank.ranking.restriction import Restriction
from dask_rerank.ranking.split import SplitSolver
from dask_rerank.ranking.whole import WholeGraphSolver, whole_bytes
from dask_rerank.runtime import shuffle
from dask_rerank.runtime.runner import Job, Runner
from dask_rerank.settings import SolverName, Top, check_choice, check_count
from dask_rerank.storage.buckets import Bucket, records_of
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.results import VALUES, Kind

_GLOBAL_TASKS = 16

Batches = Iterator[tuple[Array, Queries]]  # each with its queries' rows in the results


@dataclass(frozen=True)
class Request:
    """In joint mode the index ends with the queries, from row ``first_query`` on."""

    top: Top
    solver: SolverName = "local"
    kind: Kind = "results"
    first_query: int | None = None

    def __post_init__(self) -> None:
        check_choice("solver", self.solver, SolverName)
        if self.top != "all":
            top = check_count("top" if self.kind == "results" else "k", self.top, 1)
            object.__setattr__(self, "top", top)

    def depth(self, items: int, *, new_queries: bool) -> int:
        candidates = items - (not new_queries)
        return candidates if self.top == "all" else min(self.top, candidates)


def local_ranker(runner: Runner, method: Method, top: int) -> tuple[Ranker, dict[str, Any]]:
    """The ranker, and what the run's record says of its solver."""
    solver = LocalSolver(region_bytes=runner.budget.task_bytes * 2 // 3)
    ranker, facts = Ranker(method, solver, top), {"solver": "local"}
    if not method.closed_form or len(method.space) == 1:
        return ranker, facts
    ranker, agreement = calibrate(runner, ranker, solver)
    return ranker, facts | {"agreement": agreement}


def choose_ranker(
    job: Job, method: Method, top: int, solver: SolverName
) -> tuple[Ranker, dict[str, Any]]:
    if solver == "local" or "graph" not in method.index.children or not method.edges_per_item:
        return local_ranker(job.runner, method, top)
    budget = job.runner.budget
    if whole_bytes(method.graph) <= min(budget.task_bytes * 2 // 3, budget.cache_bytes):
        return Ranker(method, WholeGraphSolver(), top), {"solver": "global"}
    return Ranker(method, SplitSolver(job), top), {"solver": "global, split by rows"}


def rank_all(
    job: Job,
    method: Method,
    queries: NewRows | None,
    request: Request,
    selected: Selected,
    *,
    distances: bool,
) -> Catalog:
    """Stage the results in the job's folder, with each one's plain distance if that is asked."""
    space, first_query = method.space, request.first_query or 0
    items, is_new = first_query or len(space), bool(queries or first_query)
    count = len(queries) if queries else len(space) - first_query
    chosen = selected.positions(space)
    count = count if chosen is None else len(chosen)
    top = request.depth(items, new_queries=is_new)
    restriction = selected.restriction(job.work / "restriction", space, is_new)
    ranker, facts = choose_ranker(job, method, top, request.solver)
    ranker = replace(ranker, candidates=request.first_query)
    facts |= {"items": items, "candidates": items - (not is_new), "new_queries": is_new}
    staged = Catalog(job.work / "results", facts | {"joint": bool(first_query)})
    fields = {"indices": "int64", VALUES[request.kind]: "float32"}
    fields |= {"distances": "float32"} if distances else {}
    for name, kind in fields.items():
        staged.create(name, (count, top), kind, geometry.list_chunk_rows(count, top))
    if "row_ids" in space.items.tables:
        staged.tables["item_ids"] = space.items["row_ids"]
        staged.facts["id_limit"] = space.items.facts["id_limit"]

    if selected.chosen is not None:
        staged.create("chosen", (count,), "int64", 2**17).write(0, selected.chosen)
    if restriction:
        staged.facts["restricted"] = True

    step = geometry.task_rows(count, max(top, method.list_length))
    if isinstance(ranker.solver, WholeGraphSolver):  # even a few queries are work for every core
        step = min(step, LANES * ceil_div(count, _GLOBAL_TASKS * LANES))
    load, parts = query_batches(job, space, queries, first_query, step, chosen)
    dtype = np.dtype([("row", "i4"), *((name, kind, (top,)) for name, kind in fields.items())])
    targets = geometry.task_spans(count, top)
    key = shuffle.Key("row", geometry.task_rows(count, top), len(targets))
    ranking = replace(job, on_driver=isinstance(ranker.solver, SplitSolver))
    produce = partial(_rank, ranker, restriction, load, tuple(fields))
    buckets = shuffle.shuffle(ranking, "rank", produce, parts, dtype, key)
    job.map("store results", partial(_store, staged), zip(targets, buckets, strict=True))
    job.scratch("").delete_all()
    return staged


def query_batches(
    job: Job,
    space: Space,
    queries: NewRows | None,
    first_query: int,
    step: int,
    chosen: Array | None = None,
) -> tuple[Callable[[Any], Batches], Sequence[Any]]:
    if chosen is not None:
        rows = np.argsort(chosen).astype(np.int32)
        parts = [(rows[part], chosen[rows[part]]) for part in spans(len(rows), step)]
        return partial(_chosen_items, space), parts
    if queries is None:
        return partial(_items, space, first_query), spans(len(space), step)
    step = min(step, max(1, PIECE_BYTES // (4 * queries.width)))
    if not space.has_cells:
        return partial(_input_rows, space, queries.reader, step), queries.pieces
    # Queries that lie together read the same few chunks, so sort them by their nearest cell.
    groups = ceil_div(len(queries), step // 2 + 1)
    dtype = np.dtype([("row", "i4"), ("group", "i4"), ("vector", "f4", (queries.width,))])
    produce = partial(_by_nearest_cell, space, queries.reader, step, groups)
    key = shuffle.Key("group", 1, groups)
    buckets = shuffle.shuffle(job, "sort queries", produce, queries.pieces, dtype, key)
    return partial(_sorted_rows, space), [part for b in buckets for part in b.pieces(step)]


def _items(space: Space, first_query: int, span: slice) -> Batches:
    rows = space.items["rows"].take(indices_of(span)) - first_query
    if np.any(rows >= 0):
        yield rows[rows >= 0], ItemQueries(space, indices_of(span)[rows >= 0])


def _chosen_items(space: Space, part: tuple[Array, Array]) -> Batches:
    yield part[0], ItemQueries(space, part[1])


def _input_rows(space: Space, reader: RowsReader, step: int, piece: Piece) -> Batches:
    for span, vectors in reader.read(piece, step):
        yield indices_of(span), NewQueries(space, vectors)


def _by_nearest_cell(
    space: Space, reader: RowsReader, step: int, groups: int, piece: Piece
) -> Iterator[Array]:
    for span, vectors in reader.read(piece, step):
        cells = home_cells(space.items, NewQueries(space, vectors).vectors).astype(np.int64)
        group = (cells * groups // space.cell_count).astype(np.int32)
        yield records_of(row=indices_of(span), group=group, vector=vectors)


def _sorted_rows(space: Space, bucket: Bucket) -> Batches:
    records = bucket.read()
    yield records["row"], NewQueries(space, records["vector"])


def _rank(
    ranker: Ranker,
    restriction: Restriction | None,
    load: Callable[[Any], Batches],
    fields: tuple[str, ...],
    part: Any,
) -> Iterator[Array]:
    for rows, queries in load(part):
        ranked = restriction.rank(ranker, queries, rows) if restriction else ranker.rank(queries)
        positions, scores = ranked
        columns = {"indices": np.where(positions >= 0, queries.space.ids(positions), np.int64(-1))}
        if "scores" not in fields:
            columns["distances"] = -scores
        else:
            columns["scores"] = scores
            if "distances" in fields:
                columns["distances"] = queries.distances(positions)
        yield records_of(row=rows, **columns)


def _store(staged: Catalog, task: tuple[slice, Bucket]) -> None:
    span, bucket = task
    records = bucket.read()
    order = np.argsort(records["row"])
    if not np.array_equal(records["row"][order], indices_of(span)):
        raise DamagedError(f"{bucket.folder} lacks some of the results")
    for name in (bucket.dtype.names or ())[1:]:
        staged[name].write(span.start, records[name][order])
