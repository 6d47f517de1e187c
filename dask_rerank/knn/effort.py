"""How hard an approximate search must look, found by measuring its recall on a sample."""

from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from dask_rerank.arrays import Array, ceil_div, spans
from dask_rerank.kernels.best import Best
from dask_rerank.kernels.places import places_in
from dask_rerank.knn.routing import Beam, parents_of, route
from dask_rerank.knn.space import Space
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.bundles import read_bundle, write_bundle
from dask_rerank.storage.folder import Folder

TARGET_RECALL = 0.99
_SAMPLE_ITEMS = 1000
_SAMPLE_ENTRIES = 2**17
_CHEAP_EXACT = 4e11  # pairs x dimensions: a few seconds of one core
_PAIR_OVERHEAD = 24  # what a pair costs besides its sum, in dimensions
WORTHWHILE_SHARE = 0.4  # of the cells; past it, scanning everything in order is as fast


def exact_is_cheap(count: int, width: int) -> bool:
    return count * count * (width + _PAIR_OVERHEAD) <= _CHEAP_EXACT


def _ladder(limit: int) -> list[int]:
    steps = [2]
    while steps[-1] < limit:
        steps.append(ceil(steps[-1] * 1.15))
    return steps[:-1]


@dataclass(frozen=True)
class Sample:
    """Random items with their true neighbours, kept in a job's scratch folder."""

    folder: Folder

    @classmethod
    def draw(cls, job: Job, space: Space, k: int, seed: int) -> "Sample":
        sample = cls(job.scratch("sample"))
        job.map("measure recall/draw", partial(sample._draw, space, k), [seed])
        chunks = space.items["features"].chunk_count
        parts = spans(chunks, ceil_div(chunks, 8 + len(space) // 2**21))
        job.map("measure recall/scan", partial(sample._scan, space, k), parts)
        job.map("measure recall/merge", partial(sample._merge, space, k), [parts])
        return sample

    def effort_needed(self, job: Job, space: Space) -> dict[str, Any]:
        [found] = job.map("measure recall/probes", self._least_effort, [space])
        beam = Beam(int(found["groups"]), bool(found["anchored"]))
        return {"probes": int(found["probes"]), "beam": beam._asdict()}

    def stored_recall(self, job: Job, space: Space, attempt: str) -> float:
        [found] = job.map(f"measure recall/check-{attempt}", self._stored_recall, [space])
        return float(found["recall"])

    def _draw(self, space: Space, k: int, seed: int) -> None:
        most = max(min(_SAMPLE_ENTRIES // k, space.batch_rows), 64)
        own = space.sample(seed, min(_SAMPLE_ITEMS, most))
        queries = space.items["features"].take(own, cached=False)
        write_bundle(self.folder, "queries", {"own": own, "queries": queries})

    def _queries(self) -> tuple[Array, Array]:
        stored = read_bundle(self.folder, "queries")
        return stored["queries"], stored["own"]

    def _scan(self, space: Space, k: int, chunks: slice) -> None:
        queries, own = self._queries()
        best = Best.empty(len(own), k)
        space.scanner.scan_all(space.lift(queries), own, best, range(chunks.start, chunks.stop))
        write_bundle(self.folder, str(chunks.start), best._asdict())

    def _merge(self, space: Space, k: int, parts: list[slice]) -> None:
        best = Best.empty(len(self._queries()[1]), k)
        for part in parts:
            keys, positions, counts, bounds, _ = read_bundle(self.folder, str(part.start)).values()
            best.merge(Best(keys, positions, counts, bounds, k))
        write_bundle(self.folder, "truth", space.finish(best)._asdict())

    def _least_effort(self, space: Space) -> dict[str, Any]:
        """A search finds exactly those true neighbours that lie in the cells it probes."""
        queries = self._queries()[0]
        truth = read_bundle(self.folder, "truth")["positions"]
        true_cells = parents_of(space.items.children["cells"], truth)

        def suffices(probes: int, beam: Beam) -> bool:
            probed = route(space.items, queries, probes, beam)
            recalls = np.mean(places_in(probed, true_cells) >= 0, axis=1)
            # Two standard errors of margin, so that the target holds beyond the sample.
            return bool(recalls.mean() - 2 * recalls.std() / len(recalls) ** 0.5 >= TARGET_RECALL)

        ladder, ways = _ladder(space.cell_count), {"groups" in space.items.children, False}
        # Anchored first, since it reads far fewer chunks.
        trials = ((n, Beam(8 + n // 2, way)) for n in ladder for way in sorted(ways, reverse=True))
        most, beam = next((t for t in trials if suffices(*t)), (space.cell_count, Beam()))
        if len(ways) > 1:  # only one of the two may have had to be so large
            narrower = (beam._replace(groups=n) for n in _ladder(beam.groups))
            beam = next((other for other in narrower if suffices(most, other)), beam)
            most = next((n for n in _ladder(most) if suffices(n, beam)), most)
        return {"probes": most, **beam._asdict()}

    def _stored_recall(self, space: Space) -> dict[str, float]:
        found = space.neighbors.take(self._queries()[1]).values
        farthest = read_bundle(self.folder, "truth")["values"][:, -1:]
        return {"recall": float(np.mean(found <= farthest))}
