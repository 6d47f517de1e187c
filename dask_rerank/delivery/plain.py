"""Some queries' exact plain lists, found again in one pass over the items."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dask_rerank.arrays import Array, Lists, ceil_div, spans
from dask_rerank.delivery.listing import Block
from dask_rerank.delivery.origins import Encoded, Origins
from dask_rerank.errors import InputError
from dask_rerank.evaluation.lookup import first_true
from dask_rerank.formats.sources import PIECE_BYTES
from dask_rerank.kernels.best import Best
from dask_rerank.kernels.distances import measure_pairs
from dask_rerank.kernels.places import places_in
from dask_rerank.kernels.scan import Searchable, Visits, scan
from dask_rerank.knn.metrics import METRICS
from dask_rerank.knn.survey import Piece
from dask_rerank.pipeline.session import Session
from dask_rerank.runtime.runner import Runner

_MOST_TASKS = 16  # each returns a list for every query
_ENTRY_BYTES = 16 * (_MOST_TASKS + 4)
_TOLERANCE = 1e-4  # of a distance, or of its list's median if that is larger


class Plain(NamedTuple):
    """Plain lists by id. ``places`` says where each stored result is in them, or -1."""

    items: Array
    distances: Array
    places: Array


class _Found(NamedTuple):
    """What a task learns: the nearest of its items, and the sums to those that are stored."""

    best: Best
    sums: Array


@dataclass(frozen=True)
class _Search:
    """All by position. ``wanted`` places each query among the rows that hold the queries."""

    items: Encoded
    queries: Encoded
    wanted: Array
    own: Array
    stored: Array
    depth: int

    def start(self) -> _Found:
        unknown = np.full(self.stored.shape, np.nan, np.float32)
        return _Found(Best.empty(len(self.own), self.depth), unknown)

    def query_pieces(self) -> list[Piece]:
        return [piece for piece in self.queries.pieces if _within(piece.rows, self.wanted).any()]

    def query_rows(self, piece: Piece) -> list[tuple[Array, Array]]:
        """Which of the queries the piece holds, and their encoded rows."""
        return list(self._query_rows(piece))

    def _query_rows(self, piece: Piece) -> Iterator[tuple[Array, Array]]:
        for span, rows in self.queries.reader.read(piece):
            slots = np.flatnonzero(_within(span, self.wanted))
            yield slots, rows[self.wanted[slots] - span.start]

    def in_matrix(self, pieces: Sequence[Piece]) -> _Found:
        found = self.start()
        for piece in pieces:
            for slots, rows in self._query_rows(piece):
                columns = np.arange(rows.shape[1], dtype=np.int32)
                for slot, row in zip(slots.tolist(), rows, strict=True):
                    others = np.where(columns == self.own[slot], np.int32(-1), columns)[None]
                    best = found.best.select(slice(slot, slot + 1))
                    best.offer_lists(Lists(others, row[None]), others)
                    found.sums[slot] = row[self.stored[slot]]
        return found

    def in_features(self, lifted: Array, pieces: Sequence[Piece]) -> _Found:
        found, metric = self.start(), METRICS[self.items.encoding.metric]
        for piece in pieces:
            for span, encoded in self.items.reader.read(piece):
                rows = metric.lift(encoded)
                panels = Searchable.pack(metric.term, rows, span.start, self.items.rows_in(span))
                scan(panels, lifted, self.own, Visits.everything(len(lifted)), found.best)
                cells = np.nonzero(_within(span, self.stored))
                pairs = (self.stored[cells] - span.start).astype("i4"), cells[0].astype("i4")
                found.sums[cells] = measure_pairs(metric.term, rows, lifted, *pairs)
        return found

    def run(self, runner: Runner) -> _Found:
        encoding, pieces = self.items.encoding, self.query_pieces()
        if encoding.metric == "precomputed":
            search: Callable[[Sequence[Piece]], _Found] = self.in_matrix
        else:
            vectors = np.empty((len(self.own), encoding.stored_width), np.float32)
            for batches in runner.map("read queries", self.query_rows, pieces):
                for slots, rows in batches:
                    vectors[slots] = rows
            search = partial(self.in_features, METRICS[encoding.metric].lift(vectors))
            pieces = self.items.pieces
        count = min(_MOST_TASKS, runner.scheduler.workers * runner.budget.threads)
        tasks = [pieces[part] for part in spans(len(pieces), ceil_div(len(pieces), count))]
        whole, *others = runner.map("plain lists", search, tasks)
        for other in others:
            whole.best.merge(other.best)
            np.fmin(whole.sums, other.sums, out=whole.sums)
        return whole


def plain_lists(session: Session, origins: Origins, block: Block, depth: int) -> Plain:
    """Refuses inputs that no longer give the distances which the block holds."""
    listing, count = block.listing, len(block.rows)
    reading = max((source.read_bytes for source in origins.sources), default=0)
    held = count * (depth * _ENTRY_BYTES + 12 * origins.width)
    session.runner.reserve(reading + 6 * PIECE_BYTES + held, "finding the plain lists")
    items, queries = origins.encoded(session)
    stored = items.positions_of(listing.item_rows(block.items))
    if listing.scope.is_new:
        wanted, own = block.rows, np.full(count, -1, np.int32)
    else:
        wanted = own = items.positions_of(listing.item_rows(block.queries)).astype(np.int32)
    best, sums = _Search(items, queries, wanted, own, stored, depth).run(session.runner)

    def distances(sums: Array) -> Array:
        return items.encoding.to_user_units(items.encoding.distances(sums))

    _check_same(block, distances(sums), " or ".join(dict.fromkeys([items.name, queries.name])))
    positions, sums = best.sorted()
    ids = listing.item_ids(items.rows_at(positions)).astype(np.int64)
    return Plain(ids, distances(sums), places_in(positions, stored))


def _within(span: slice, positions: Array) -> Array:
    return np.asarray((positions >= span.start) & (positions < span.stop))


def _check_same(block: Block, measured: Array, name: str) -> None:
    stored = np.where(block.items >= 0, block.distances, np.nan)
    typical = np.median(np.nan_to_num(stored), axis=1, keepdims=True)
    for row, place in first_true(np.abs(measured - stored) > _TOLERANCE * stored.clip(typical)):
        query = block.query_names.tolist()[row]
        [item] = block.listing.items.of(block.items[row, place : place + 1]).tolist()
        raise InputError(
            f"{name} is not what the results were made from: the distance from query {query!r} "
            f"to item {item!r} was {stored[row, place]:.6g} and is {measured[row, place]:.6g}; "
            "give the original inputs, or rank again"
        )
