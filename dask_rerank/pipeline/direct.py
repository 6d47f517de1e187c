"""A few queries, ranked as one task in the calling thread, with no scratch space."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.knn import geometry
from dask_rerank.pipeline.inputs import NewRows, Sources, check_like
from dask_rerank.pipeline.plan import Plan
from dask_rerank.pipeline.search import Request, local_ranker
from dask_rerank.ranking.methods import method_of
from dask_rerank.ranking.queries import NewQueries
from dask_rerank.ranking.ranker import Ranker
from dask_rerank.runtime.runner import Runner
from dask_rerank.runtime.schedulers import CallingThread
from dask_rerank.settings import Resources
from dask_rerank.storage.catalog import Catalog

_MOST_QUERIES = 256


@dataclass
class DirectSearch:
    """Chunks stay in the cache and a checked tolerance stays here, so later calls are quick."""

    index: Catalog
    resources: Resources
    _rankers: dict[int, Ranker] = field(default_factory=dict)

    @cached_property
    def _scheduler(self) -> CallingThread:
        return CallingThread(self.resources)

    def serves(self, queries: Sources, request: Request) -> bool:
        few = all(s.shape and len(s) <= min(_MOST_QUERIES, s.working_rows) for s in queries)
        return bool(queries) and few and request.solver == "local"

    def search(self, queries: Sources, request: Request) -> tuple[Array, Array]:
        method, runner = method_of(self.index), Runner(self._scheduler)
        space, encodings = method.space, [space.encoding for space in method.spaces]
        check_like(queries, encodings)
        top = request.depth(len(space), new_queries=True)
        Plan().ranking(len(space), method, len(queries[0]), top).reserve(runner)
        if top not in self._rankers:
            self._rankers[top] = local_ranker(runner, method, top)[0]
        rows = NewRows.survey(runner, queries, encodings)
        step = geometry.task_rows(len(rows), top)
        found = [
            self._rankers[top].rank(NewQueries(space, vectors))
            for piece in rows.pieces
            for _, vectors in rows.reader.read(piece, step)
        ]
        positions, scores = (np.concatenate(field) for field in zip(*found, strict=True))
        return scores, space.ids(positions).astype(np.int64)
