"""Opening the data and the queries, each of which may be several fused descriptors."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dask_rerank.arrays import Array, indices_of
from dask_rerank.errors import InputError, SettingsError
from dask_rerank.formats.ids import read_ids
from dask_rerank.formats.matrices import implied_metric
from dask_rerank.formats.neighbor_lists import NeighborLists
from dask_rerank.formats.opening import open_source
from dask_rerank.formats.sources import Source
from dask_rerank.knn.metrics import Encoding
from dask_rerank.knn.survey import Piece, PieceReader, check_queries, survey_queries
from dask_rerank.pipeline.roster import check_columns, check_orientation
from dask_rerank.runtime.runner import Runner
from dask_rerank.settings import Settings
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder

Sources = tuple[Source, ...]
_OPEN_FORMS = (NeighborLists, Source, type(None))


class Fused:
    """Several descriptors of the same items, in the same order: features, matrices or both.

    Pass it in place of the data, and likewise in place of the queries.
    """

    def __init__(self, *descriptors: Any) -> None:
        if not descriptors:
            raise InputError("Fused needs at least one input")
        self.descriptors = descriptors


def open_sources(data: Any, role: str, ids: Any = None, beside: Iterable[Source] = ()) -> Sources:
    """One source for each descriptor; none for None.

    ``ids`` take the place of any that the files have. Neither their column nor those of
    ``beside`` become features.
    """
    if data is None:
        if ids is not None:
            raise SettingsError(f"there are ids for the {role}, but no {role}")
        return ()
    given = None if ids is None else open_source(ids, "query ids" if role == "queries" else "ids")
    beside = [*beside, *([] if given is None else [given])]
    parts = data.descriptors if isinstance(data, Fused) else [data]
    first, *others = sources = tuple(open_source(part, role, beside=beside) for part in parts)
    for other in others:
        if other.shape[:1] != first.shape[:1]:
            raise InputError(
                f"fused inputs need the same rows, but {first.name} has shape {first.shape} "
                f"and {other.name} has {other.shape}"
            )
    if given is None:
        return sources
    check_orientation(first, len(given), given.name)
    if len(given) != len(first):
        raise InputError(f"there are {len(given)} ids for {role} of shape {first.shape}")
    named = replace(first, find_ids=partial(read_ids, given), ids_place=given.place)
    return named, *(replace(other, find_ids=None) for other in others)


def as_lists(data: Any, role: str, settings: Settings, *like: int) -> Any:
    """Neighbour lists as one source, and any other data as it is. See `NeighborLists.open`."""
    if settings.metric in ("neighbors", ["neighbors"]) and not isinstance(data, _OPEN_FORMS):
        parts = data.descriptors if isinstance(data, Fused) else (data,)
        data = NeighborLists.among(parts, settings.similarity)
    return data.open(role, *like) if isinstance(data, NeighborLists) else data


def places_of(sources: Iterable[Source]) -> list[Folder | None]:
    """What an output must keep apart from."""
    return [place for source in sources for place in (source.place, source.ids_place)]


def with_metrics(settings: Settings, sources: Sources) -> Settings:
    """If no metric is given, the files may imply one."""
    if settings.metric is not None or not sources:
        return settings
    return replace(settings, metric=[implied_metric(source) for source in sources])


def open_single(
    data: Any, ids: Any = None, beside: Iterable[Source] = (), settings: Settings | None = None
) -> Source:
    data = as_lists(data, "data", settings or Settings())
    if isinstance(data, Fused):
        raise InputError("only `run`, `rerank` and `Index` take several inputs")
    if data is None:
        raise InputError("the data is None")
    return open_sources(data, "data", ids, beside)[0]


def check_like(sources: Sources, encodings: Sequence[Encoding]) -> None:
    """Check that new rows have the descriptors of an index."""
    if len(sources) != len(encodings):
        raise InputError(
            f"the index has {len(encodings)} descriptors, but {len(sources)} were given"
        )
    for source, encoding in zip(sources, encodings, strict=True):
        if (source.metric == "neighbors") != (encoding.metric == "neighbors"):
            raise InputError("the data and the queries must both be neighbour lists, or neither")
        check_queries(source, encoding)


def check_index_columns(sources: Sources, index: Catalog) -> None:
    for source, names in zip(sources, index.facts.get("columns", ()), strict=False):
        check_columns(source, names)


@dataclass(frozen=True)
class RowsReader:
    readers: tuple[PieceReader, ...]

    def read(self, piece: Piece, step: int) -> Iterator[tuple[slice, Array]]:
        """Row ranges of the piece, with every descriptor's encoded values side by side."""
        first, *others = self.readers
        step = min(step, *(reader.source.working_rows for reader in self.readers))
        for span, vectors in first.read(piece, step):
            rest = [
                r.encoding.encode(r.source.read(span), indices_of(span), r.source.name)
                for r in others
            ]
            yield span, np.hstack([vectors, *rest]) if rest else vectors


@dataclass(frozen=True)
class NewRows:
    """Checked queries, or items to add."""

    reader: RowsReader
    pieces: list[Piece]
    fingerprints: list[str]

    @classmethod
    def survey(
        cls, runner: Runner, sources: Sequence[Source], encodings: Sequence[Encoding]
    ) -> "NewRows":
        parts = [survey_queries(runner, *pair) for pair in zip(sources, encodings, strict=True)]
        reader = RowsReader(tuple(part.reader for part in parts))
        return cls(reader, parts[0].pieces, [part.fingerprint for part in parts])

    def __len__(self) -> int:
        return int(self.pieces[-1].rows.stop)

    @property
    def width(self) -> int:
        return sum(reader.encoding.stored_width for reader in self.reader.readers)
