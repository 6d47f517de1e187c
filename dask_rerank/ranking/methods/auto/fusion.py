"""Merging the first rounds of several descriptors, each weighted by how far it can be trusted."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from dask_rerank.arrays import Array, Lists
from dask_rerank.kernels.places import places_in, summed
from dask_rerank.knn import geometry
from dask_rerank.knn.lists import create_lists
from dask_rerank.ranking.methods.auto.first import (
    LIST_LENGTH,
    RELATED,
    SHARED_RANK,
    FirstRound,
)
from dask_rerank.runtime.gather import gather, invert
from dask_rerank.runtime.runner import Job
from dask_rerank.runtime.shuffle import Key, shuffle
from dask_rerank.storage.buckets import Bucket, records_of
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.lists import ListTables, lists_of
from dask_rerank.storage.table import Table

POWER = 0.25  # a low power favours the items that several descriptors name
_LEAST_KEPT = 1 / 3
_SIGMAS = 5  # by which agreement must exceed chance


@dataclass(frozen=True)
class Fusion:
    """Each descriptor orders the items its own way. Fused lists use the first one's positions."""

    rounds: list[FirstRound]
    catalog: Catalog

    @property
    def related(self) -> ListTables:
        return lists_of(self.catalog.child("related"))

    @property
    def _kept(self) -> int:
        """The more descriptors have a say, the surer the first few are, and the fewer are kept."""
        share = max(np.square(self.catalog.facts["trust"]).sum(), _LEAST_KEPT)
        return round(RELATED * float(share))

    def build(self, job: Job, seed: int) -> None:
        count = len(self.rounds[0].space)
        ranges = geometry.task_spans(count, LIST_LENGTH)
        key = Key("target", geometry.task_rows(count, LIST_LENGTH), len(ranges))
        for number, first in enumerate(self.rounds):
            table = self.catalog.create(f"positions-{number}", (count,), "int32", key.step)
            invert(job, f"fuse/invert-{number}", first.space.items["rows"], table)
        [found] = job.map("fuse/trust", self._measure_trust, [seed])
        self.catalog.facts["trust"] = found["trust"].tolist()

        create_lists(self.catalog.child("related"), count, self._kept)
        length = self.rounds[0].related.length
        dtype = np.dtype(
            [("target", "i4"), ("positions", "i4", (length,)), ("values", "f4", (length,))]
        )
        parts = []
        for number, first in enumerate(self.rounds):
            moved = Table(job.scratch(f"moved-{number}"), (count,), "int32", key.step)
            rows = first.space.items["rows"]
            gather(job, f"fuse/move-{number}", self.catalog["positions-0"], rows, moved)
            produce = partial(_translated, first.related, moved)
            parts.append(shuffle(job, f"fuse/lists-{number}", produce, ranges, dtype, key))
        job.map(
            "fuse/merge", self._store_merged, zip(ranges, zip(*parts, strict=True), strict=True)
        )
        job.scratch("").delete_all()

    def translate(self, descriptor: int, positions: Array, into: int = 0) -> Array:
        rows = self.rounds[descriptor].space.items["rows"].take(positions)
        return np.where(positions >= 0, self.catalog[f"positions-{into}"].take(rows), -1)

    def merge(self, related: list[Lists]) -> Lists:
        """The best items by a power mean of their scores, weighted by trust."""
        trusts = zip(self.catalog.facts["trust"], related, strict=True)
        roots = np.hstack([trust * lists.values**POWER for trust, lists in trusts])
        positions = np.where(roots > 0, np.hstack([lists.positions for lists in related]), -1)
        positions, sums = summed(Lists(positions, roots.astype(np.float32))).first(self._kept)
        merged = Lists.empty(len(sums), self._kept)
        merged.first(sums.shape[1]).assign(slice(None), Lists(positions, sums ** (1 / POWER)))
        return merged

    def _measure_trust(self, seed: int) -> dict[str, Array]:
        """Noise agrees with no other descriptor on who is near whom."""
        sample, near = self.rounds[0].space.sample(seed), []
        for number, first in enumerate(self.rounds):
            lists = first.space.neighbors.take(self.translate(0, sample, into=number))
            near.append(self.translate(number, lists.positions[:, :SHARED_RANK]))
        shared = np.max(
            [[np.mean(places_in(a, b) >= 0) for b in near if b is not a] for a in near], 1
        )
        chance = SHARED_RANK / len(self.rounds[0].space)
        confirmed = np.maximum(shared - chance - _SIGMAS * np.sqrt(chance / near[0].size), 0)
        clustering = np.array([first.clustering for first in self.rounds]) + 1e-9
        if not confirmed.any():  # at most one is real, and nothing here can say which
            confirmed[0] = 1
        return {"trust": confirmed * clustering / (confirmed @ clustering)}

    def _store_merged(self, task: tuple[slice, tuple[Bucket, ...]]) -> None:
        span, buckets = task
        ordered = [bucket.read_in_order("target") for bucket in buckets]
        merged = self.merge([Lists(r["positions"], r["values"]) for r in ordered])
        self.related.write(span.start, merged.first(self.related.length))


def _translated(related: ListTables, moved: Table, span: slice) -> Iterator[Array]:
    positions, values = related.read(span)
    positions = np.where(positions >= 0, moved.take(positions), -1)
    yield records_of(target=moved.read(span), positions=positions, values=values)
