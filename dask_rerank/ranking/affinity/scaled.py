"""Normalisations I to V: a power of the distance, over a scale for each of its ends."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from dask_rerank.arrays import Array, indices_of, spans
from dask_rerank.knn import geometry
from dask_rerank.knn.measure import rows_to_table, whole_rows
from dask_rerank.ranking.affinity.base import CHECKED_ITEMS, Affinity
from dask_rerank.ranking.queries import ItemQueries, Queries
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.bundles import Bundle

_LARGEST_Z = 1e30  # paths add up many of these
_SAMPLE_ITEMS = 2048


class Scaled(Affinity):
    """Z[i, j] = A^power / (u_i v_j). An item's profile is one number, from which both follow."""

    has_units = False
    reorders = True
    power: ClassVar[int] = 2

    def of_items(self, positions: Array) -> Array:
        return self._above_zero(self.catalog["profiles"].take(positions))

    def between(self, profiles: Array, positions: Array, distances: Array) -> Array:
        rows, columns = self._row_scales(profiles[:, None]), self._of_columns(positions)
        return self._divided(distances, rows, self._column_scales(columns))

    def back(self, profiles: Array, positions: Array, distances: Array) -> Array:
        rows = self._row_scales(self.of_items(positions))
        return self._divided(distances, rows, self._column_scales(profiles[:, None]))

    def _of_columns(self, positions: Array) -> Array:
        return self.of_items(positions)

    def _row_scales(self, profiles: Array) -> Array:
        return profiles

    def _column_scales(self, profiles: Array) -> Array:
        return self._row_scales(profiles)

    def _divided(self, distances: Array, rows: Array, columns: Array) -> Array:
        # Both ends enter alike, so that Z[i, j] and Z[j, i] are the same bits.
        with np.errstate(over="ignore"):
            if self.power == 2:
                rows, columns = np.sqrt(rows), np.sqrt(columns)
            values = rows * columns
            np.divide(distances, values, out=values)
            if self.power == 2:
                np.square(values, out=values)
        return np.asarray(np.fmin(values, np.float32(_LARGEST_Z), out=values))

    def _above_zero(self, profiles: Array) -> Array:
        """An item among many copies has no scale of its own, so it takes the others' mean."""
        return np.where(profiles > 0, profiles, self.catalog.facts["typical"]).astype(np.float32)

    def _store_profiles(self, span: slice, profiles: Array) -> dict[str, Array]:
        self.catalog["profiles"].write(span.start, profiles.astype(np.float32))
        return {"sum": profiles.sum(dtype=float), "positive": np.sum(profiles > 0)}

    def _note_typical(self, parts: list[Bundle]) -> None:
        total, count = (sum(part[name] for part in parts) for name in ("sum", "positive"))
        self.catalog.facts["typical"] = float(total / count) if count else 1.0


class LocalScaling(Scaled):
    """III: the profile is the distance to the K-th neighbour."""

    def fit(self, job: Job) -> None:
        self.create("profiles")
        ranges = geometry.task_spans(len(self.space), 1)
        self._note_typical(job.map("normalize/scales", self._store_scales, ranges))

    def of_new(self, queries: Queries, chosen: Array) -> Array:
        return self._above_zero(self._kth(queries, chosen))

    def _kth(self, queries: Queries, chosen: Array | slice) -> Array:
        k = min(self.settings.scale_k or 1, queries.candidates)
        return queries.plain(k, chosen).values[:, -1]

    def _store_scales(self, span: slice) -> dict[str, Array]:
        scales = [
            self._kth(ItemQueries(self.space, indices_of(part)), slice(None))
            for part in spans(span.stop, self.space.neighbors.values.chunk_rows, span.start)
        ]
        return self._store_profiles(span, np.concatenate(scales))


class Summed(Scaled):
    """The profile is the row's sum R: exact, or scaled up from a sample of the columns."""

    def fit(self, job: Job) -> None:
        self.create("profiles")
        if not self.is_exact:
            sample = self.space.sample(self.settings.seed, _SAMPLE_ITEMS)
            width = self.space.encoding.stored_width
            rows = geometry.feature_chunk_rows(len(self.space), width)
            table = self.catalog.create("sample", (len(sample), width), "float32", rows)
            pieces = [(part.start, sample[part]) for part in spans(len(table), rows)]
            job.map("normalize/sample", self._store_sample, pieces)
        parts = job.map("normalize/sums", self._store_sums, geometry.task_spans(len(self.space), 1))
        self._note_typical(parts)
        self._use_totals(parts)
        if not self.is_exact:
            checked = self.space.sample(self.settings.seed + 1, CHECKED_ITEMS)
            [found] = job.map("normalize/check sums", self._sum_error, [checked])
            self.note_estimate("sums", sum_error=float(found["error"]))

    def of_new(self, queries: Queries, chosen: Array) -> Array:
        blocks = self._blocks(queries, chosen, exact=self.is_exact)
        sums = sum(block.sum(axis=1, dtype=float) for _, block in blocks)
        return self._above_zero(np.asarray(sums) * self._share)

    @property
    def _share(self) -> float:
        """How many items each summed one stands for."""
        return 1.0 if self.is_exact else len(self.space) / len(self.catalog["sample"])

    def _use_totals(self, parts: list[Bundle]) -> None:
        """Keep what is needed of the whole matrix."""

    def _blocks(
        self, queries: Queries, chosen: Array | slice, *, exact: bool
    ) -> Iterable[tuple[slice, Array]]:
        encoded = queries.encoded(chosen)
        if exact:
            return whole_rows(self.space, encoded, queries.own[chosen])
        return rows_to_table(self.space, encoded, self.catalog["sample"])

    def _store_sample(self, piece: tuple[int, Array]) -> None:
        first, positions = piece
        features = self.space.items["features"].take(positions, cached=False)
        self.catalog["sample"].write(first, features)

    def _store_sums(self, span: slice) -> dict[str, Array]:
        queries = ItemQueries(self.space, indices_of(span))
        sums, squares = np.zeros(len(queries)), 0.0
        columns = np.zeros(len(self.space) * self.space.is_matrix)
        for part in self.batches(len(queries)):
            for items, block in self._blocks(queries, part, exact=self.is_exact):
                block = block.astype(float)
                sums[part] += block.sum(axis=1)
                squares += np.einsum("ij,ij->", block, block)
                if self.space.is_matrix:
                    columns[items] += block.sum(axis=0)
        totals = {"squares": np.asarray(squares * self._share), "columns": columns}
        return self._store_profiles(span, sums * self._share) | totals

    def _sum_error(self, checked: Array) -> dict[str, Any]:
        queries, exact = ItemQueries(self.space, checked), np.zeros(len(checked))
        for part in self.batches(len(checked)):
            for _, block in self._blocks(queries, part, exact=True):
                exact[part] += block.sum(axis=1, dtype=float)
        return {"error": np.mean(np.abs(self.of_items(checked) / self._above_zero(exact) - 1))}


class Variance(Summed):
    """I: every scale is the standard deviation of the whole matrix."""

    reorders = False

    def of_new(self, queries: Queries, chosen: Array) -> Array:
        return np.zeros(len(chosen))

    def _use_totals(self, parts: list[Bundle]) -> None:
        mean, square = (
            sum(part[name] for part in parts) / len(self.space) ** 2 for name in ("sum", "squares")
        )
        self.catalog.facts["deviation"] = float(np.sqrt(max(square - mean**2, 0))) or 1.0

    def _row_scales(self, profiles: Array) -> Array:
        return np.full(profiles.shape, self.catalog.facts["deviation"], np.float32)


class Symmetric(Summed):
    """IV: A / sqrt(R_i R_j)."""

    power = 1

    def _row_scales(self, profiles: Array) -> Array:
        return np.asarray(np.sqrt(profiles))


class RowColumn(Symmetric):
    """II: A^2 / sqrt(R_i C_j). Only a matrix can have column sums that differ from its rows'."""

    has_units = True
    power = 2

    def _use_totals(self, parts: list[Bundle]) -> None:
        if self.space.is_matrix:
            sums = np.sum([part["columns"] for part in parts], axis=0)
            self.create("column_sums").write(0, sums.astype(np.float32))

    def _of_columns(self, positions: Array) -> Array:
        table = self.catalog["column_sums" if self.space.is_matrix else "profiles"]
        return self._above_zero(table.take(positions))


class RandomWalk(Summed):
    """V: A / R_j. Dividing by the query's own sum would change no rank."""

    keeps_symmetry = False
    power = 1

    def _row_scales(self, profiles: Array) -> Array:
        return np.ones_like(profiles)

    def _column_scales(self, profiles: Array) -> Array:
        return profiles
