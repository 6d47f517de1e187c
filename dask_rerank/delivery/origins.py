"""Finding again the items and the queries that stored results were made from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_rerank.arrays import Array, indices_of, power_of_two, spans
from dask_rerank.delivery.listing import Listing
from dask_rerank.errors import InputError, SettingsError
from dask_rerank.evaluation.lookup import places_among
from dask_rerank.formats.opening import open_source
from dask_rerank.formats.sources import PIECE_BYTES, Source
from dask_rerank.knn.kinds import space_of
from dask_rerank.knn.metrics import Encoding
from dask_rerank.knn.space import Space
from dask_rerank.knn.survey import (
    Piece,
    PieceReader,
    check_database,
    check_queries,
    survey_database,
    survey_queries,
)
from dask_rerank.pipeline.inputs import open_sources
from dask_rerank.pipeline.session import Session
from dask_rerank.settings import Settings
from dask_rerank.storage.folder import Folder, Location
from dask_rerank.storage.table import Table
from dask_rerank.storage.versions import Versions


@dataclass(frozen=True)
class _StoredReader:
    space: Space

    def read(self, piece: Piece) -> Iterator[tuple[slice, Array]]:
        rows: Any = self.space.encoded(indices_of(piece.rows), cached=False)
        yield piece.rows, rows.toarray() if self.space.encoding.sparse else rows


@dataclass(frozen=True)
class Encoded:
    """Encoded rows by position. ``order`` gives each position's row, if they differ."""

    name: str
    encoding: Encoding
    reader: PieceReader | _StoredReader
    pieces: list[Piece]
    order: Table | None = None

    def rows_in(self, span: slice) -> Array:
        return self.order.read(span) if self.order else indices_of(span)

    def rows_at(self, positions: Array) -> Array:
        return self.order.take(positions) if self.order else positions

    def positions_of(self, rows: Array) -> Array:
        if not self.order:
            return rows
        distinct, numbers = np.unique(rows, return_inverse=True)
        found = np.full(len(distinct), -1)
        for span in spans(len(self.order), PIECE_BYTES // 16):
            places = places_among(distinct, self.order.read(span))
            found[places[places >= 0]] = indices_of(span)[places >= 0]
        return found[numbers]


@dataclass(frozen=True)
class Origins:
    """Opened, and of the right shape. ``queries`` is None if they are the items."""

    settings: Settings
    items: Source | Space
    queries: Source | None

    @classmethod
    def open(
        cls,
        listing: Listing,
        data: Any,
        index: Location | None,
        queries: Any,
        beside: Sequence[Source] = (),
    ) -> "Origins":
        """From where the run's record says that they are, unless another place is given."""
        recorded, scope = listing.run.get("inputs", {}), listing.scope
        settings = Settings(**listing.run["settings"]).descriptors[0]
        if settings.metric == "neighbors":
            raise InputError("results of given neighbour lists can be exported, but not shown")
        if data is not None and index is not None:
            raise SettingsError("give --data or --index, not both")
        if queries is not None and not scope.is_new:
            raise SettingsError("the queries are the items, so --queries has no use")
        items: Source | Space
        if data is None and (index is not None or "index" in recorded):
            items = _open_index(index or recorded["index"], recorded.get("version"), settings)
        else:
            items = _open_rows(data, recorded.get("data"), "data", beside)
            check_database(items, settings)
        _check_count(items, scope.items, "items")
        if not scope.is_new:
            return cls(settings, items, None)
        source = _open_rows(queries, recorded.get("queries"), "queries", beside)
        _check_count(source, scope.queries, "queries")
        return cls(settings, items, source)

    @property
    def sources(self) -> list[Source]:
        return [each for each in (self.items, self.queries) if isinstance(each, Source)]

    @property
    def places(self) -> list[Folder | None]:
        stored = [self.items.items.folder] if isinstance(self.items, Space) else []
        return [*stored, *(source.place for source in self.sources)]

    @property
    def width(self) -> int:
        """Of a query that is held while the items pass. A matrix needs none held."""
        if self.settings.metric == "precomputed":
            return 0
        return self.items.shape[1] if isinstance(self.items, Source) else self.items.encoding.width

    def encoded(self, session: Session) -> tuple[Encoded, Encoded]:
        """The items and the queries, checked and encoded as the run had them."""
        if isinstance(self.items, Space):
            items = _stored(self.items)
        else:
            found = survey_database(session.runner, session.adopt(self.items), self.settings)[0]
            items = Encoded(self.items.name, found.encoding, found.reader, found.pieces)
        if self.queries is None:
            return items, items
        check_queries(self.queries, items.encoding)
        found = survey_queries(session.runner, session.adopt(self.queries), items.encoding)
        return items, Encoded(self.queries.name, found.encoding, found.reader, found.pieces)


def _stored(space: Space) -> Encoded:
    step = power_of_two(PIECE_BYTES / (4 * space.encoding.stored_width), 1, PIECE_BYTES)
    pieces = [Piece(span, "") for span in spans(len(space), step)]
    return Encoded("the index", space.encoding, _StoredReader(space), pieces, space.items["rows"])


def _open_rows(
    given: Any, addresses: list[str | None] | None, role: str, beside: Sequence[Source]
) -> Source:
    """Of fused inputs, the first gives the plain order."""
    if given is not None:
        return open_sources(given, role, beside=beside)[0]
    if not addresses or addresses[0] is None:
        raise InputError(f"the results do not say where to find their {role}; give --{role}")
    try:
        return open_source(addresses[0], role)
    except InputError as error:
        raise InputError(f"{error}; if the {role} moved, give --{role}") from error


def _open_index(location: Location, version: str | None, settings: Settings) -> Space:
    versions = Versions(Folder.at(location))
    pointer = versions.pointer()
    if pointer.current is None:
        raise InputError(f"{location} holds no index; if it moved, give --index")
    # Once the version is pruned, the current one serves if it has the same items.
    is_kept = any(entry["name"] == version for entry in pointer.history)
    space = space_of(versions.open(pointer.entry(version if is_kept else None)).children["items"])
    if space.encoding.metric != settings.metric:
        raise InputError(
            f"the index uses the metric {space.encoding.metric}, and the results {settings.metric}"
        )
    return space


def _check_count(found: Source | Space, count: int, what: str) -> None:
    if len(found) != count:
        name = found.name if isinstance(found, Source) else "the index"
        raise InputError(f"the results are of {count:,} {what}, but {name} has {len(found):,}")
