"""`alpha-qe`: search again with the query plus its weighted neighbours (Radenovic et al.)."""

import numpy as np

from dask_rerank.arrays import Lists, spans
from dask_rerank.ranking.methods.base import Method
from dask_rerank.ranking.queries import Queries
from dask_rerank.ranking.solver import Solver

POWER = 3


class QueryExpansion(Method):
    @property
    def list_length(self) -> int:
        return self.settings.expansion or 1

    def score(self, queries: Queries, top: int, solver: Solver) -> Lists:
        space, found = self.space, Lists.empty(len(queries), top)
        near, distances = queries.neighbors.first(self.list_length)
        weights = np.maximum(1 - distances, 0) ** POWER
        for part in spans(len(queries), space.batch_rows):
            expanded = queries.encoded(part).copy()
            for column in range(near.shape[1]):
                added = space.items["features"].take(near[part, column])
                expanded += weights[part, column, None] * added
            expanded /= np.linalg.norm(expanded, axis=1, keepdims=True)
            positions, far = space.nearest(expanded, queries.own[part], top)
            found.assign(part, Lists(positions, 1 - far))
        return found
