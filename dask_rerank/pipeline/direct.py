"""A few queries, ranked as one task in the calling thread, with no scratch space."""

from dataclasses import dataclass, field

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.formats.sources import Source
from dask_rerank.knn.survey import check_queries, survey_queries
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

    def serves(self, queries: Source, request: Request) -> bool:
        few = bool(queries.shape) and len(queries) <= min(_MOST_QUERIES, queries.working_rows)
        return few and request.solver == "local"

    def search(self, queries: Source, request: Request) -> tuple[Array, Array]:
        method, runner = method_of(self.index), Runner(CallingThread(self.resources))
        space = method.space
        check_queries(queries, space.encoding)
        top = request.depth(len(space), new_queries=True)
        Plan().reading(queries).ranking(len(space), method, len(queries), top).reserve(runner)
        if top not in self._rankers:
            self._rankers[top] = local_ranker(runner, method, top)[0]
        checked = survey_queries(runner, queries, space.encoding)
        vectors = [part for piece in checked.pieces for _, part in checked.reader.read(piece)]
        positions, scores = self._rankers[top].rank(NewQueries(space, np.concatenate(vectors)))
        return scores, space.ids(positions).astype(np.int64)
