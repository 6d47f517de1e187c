"""`geodesic`: rank by the shortest path through the graph (Kontschieder, Donoser and Bischof)."""

import numpy as np

from dask_rerank.arrays import Lists
from dask_rerank.ranking import paths
from dask_rerank.ranking.finish import settle_ties
from dask_rerank.ranking.methods.base import Needs
from dask_rerank.ranking.methods.linked import Linked
from dask_rerank.ranking.queries import Queries
from dask_rerank.ranking.solver import Solver
from dask_rerank.runtime.runner import Job

_FLOAT32 = np.finfo(np.float32)


class Geodesic(Linked):
    def needs(self, count: int) -> Needs:
        needs, whole = super().needs(count), paths.graph_bytes(count, count * self.stored_per_item)
        return needs._replace(ranking=needs.ranking + min(whole, paths.REGION_BYTES))

    def build(self, job: Job) -> None:
        super().build(job)
        self.link(job, self.index.child("graph"))

    def score(self, queries: Queries, top: int, solver: Solver) -> Lists:
        if queries.are_items:
            links = Lists(queries.own[:, None], np.zeros((len(queries), 1), np.float32))
        else:
            (near, lengths), kept = self.links(queries)
            order = np.argsort(np.where(kept, lengths, np.inf), axis=1, kind="stable")
            links = Lists(np.where(kept, near, -1), lengths).reordered(order)
        # Items that tie with the last compete for its place, as far as the lists can judge.
        room = top + min(top, self.lists.length)
        positions, totals = paths.nearest_by_path(self.graph, links, queries.own, top, room)
        with np.errstate(divide="ignore", over="ignore"):
            scores = (self.affinity.unit / totals).clip(_FLOAT32.tiny, _FLOAT32.max)
        scored = Lists(positions, np.where(positions >= 0, scores, 0).astype(np.float32))
        return settle_ties(scored, queries).first(top)
