"""A method and a solver, ready to rank batches of queries."""

from dataclasses import dataclass, replace

import numpy as np

from dask_rerank.arrays import Lists, spans
from dask_rerank.ranking.finish import complete
from dask_rerank.ranking.methods import Method
from dask_rerank.ranking.queries import ItemQueries, Queries
from dask_rerank.ranking.solver import Solver


@dataclass(frozen=True)
class Ranker:
    """With ``candidates``, only that many first rows can be results, and the queries are items."""

    method: Method
    solver: Solver
    top: int
    candidates: int | None = None

    def rank(self, queries: Queries) -> Lists:
        if self.candidates is not None:
            return self._rank_among(queries, self.candidates)
        scored = Lists.empty(len(queries), self.top)
        if self.top and len(self.method.space) > 1:
            queries = self.method.seen(queries)
            scored = self.method.score(queries, self.top, self.solver)
        return complete(scored, queries)

    def _rank_among(self, queries: Queries, candidates: int) -> Lists:
        """Rank everything, deeper and deeper, until each list holds enough candidates."""
        space, found = queries.space, Lists.empty(len(queries), self.top)
        pending, depth = np.arange(len(queries)), self.top * len(space) // candidates
        while len(pending):
            depth = min(2 * depth, len(space) - 1)
            deeper = replace(self, top=depth, candidates=None)
            for part in spans(len(pending), max(1, len(queries) * self.top // depth)):
                ranked = deeper.rank(ItemQueries(space, queries.own[pending[part]]))
                ranked.positions[space.items["rows"].take(ranked.positions) >= candidates] = -1
                found.assign(pending[part], ranked.compacted().first(self.top))
            pending = pending[found.positions[pending, -1] < 0]
        return found
