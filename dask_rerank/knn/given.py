"""Items that are known only by the neighbour lists which the user gave."""

from functools import partial

import numpy as np

from dask_rerank.arrays import Array, Lists, spans
from dask_rerank.kernels.places import filled, places_in
from dask_rerank.knn.arrangement import arrange, rearrange
from dask_rerank.knn.layout import create_features
from dask_rerank.knn.space import Space
from dask_rerank.knn.survey import Piece, PieceReader, Surveyed
from dask_rerank.runtime.concatenate import concatenate
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.table import Table

_BEYOND = 2  # times a list's last distance: where the items that it lacks are taken to lie
_FILLED_ENTRIES = 2**19


class GivenSpace(Space):
    """A row of ``features`` holds the bits of the listed rows' numbers, and then the distances."""

    @property
    def longest_list(self) -> int:
        return min(self.encoding.width // 2, len(self)) - 1  # one may be the item itself

    def nearest(self, queries: Array, own: Array, k: int) -> Lists:
        """A list that runs out goes on with the items that are stored beside its first."""
        positions, distances = self._listed(queries)
        positions[positions == own[:, None]] = -1
        listed, found = Lists(positions, np.abs(distances)).compacted(), Lists.empty(len(own), k)
        found.first(positions.shape[1]).assign(slice(None), listed.first(k))
        short = np.flatnonzero(found.positions[:, -1:].min(axis=1, initial=0) < 0)
        for part in spans(len(short), 1 + _FILLED_ENTRIES // (k + 1)):
            rows = short[part]
            anchors = np.where(own[rows] >= 0, own[rows], found.positions[rows, 0])[:, None]
            beside = (anchors + np.arange(1, min(k + 1, len(self)))) % len(self)
            far = _BEYOND * listed.values[rows].max(axis=1, keepdims=True)
            others = Lists(beside, np.broadcast_to(far, beside.shape))
            found.assign(rows, filled(found.select(rows), others))
        return found

    def distances_to(self, queries: Array, positions: Array) -> Array:
        """NaN where the user gave none."""
        listed, distances = self._listed(queries)
        places = places_in(listed, positions)
        found = np.take_along_axis(distances, places, axis=1)
        return np.where((places >= 0) & (found >= 0), found, np.float32(np.nan))

    def _listed(self, queries: Array) -> Lists:
        rows, distances = np.hsplit(queries, 2)
        return Lists(self.positions_of(rows.view(np.int32)), distances)


def store_given(job: Job, items: Catalog, data: Surveyed, seed: int) -> None:
    items.facts["encoding"] = data.encoding.as_json()
    by_row = create_features(Catalog(job.work / "by-row"), *data.source.shape)
    lengths = [piece.rows.stop - piece.rows.start for piece in data.pieces]
    concatenate(
        job, "store items/lists", by_row, partial(_encoded, data.reader), data.pieces, lengths
    )
    arrange(job, items, len(data), partial(_listed_rows, by_row), seed)
    rearrange(job, items, by_row.read, create_features(items, *by_row.shape))


def _encoded(reader: PieceReader, piece: Piece) -> Array:
    return np.concatenate([rows for _, rows in reader.read(piece)])


def _listed_rows(by_row: Table, span: slice) -> Array:
    return np.hsplit(by_row.read(span), 2)[0].view(np.int32)
