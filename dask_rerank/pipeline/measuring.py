"""Scoring a method while it ranks, so that a deep ranking is never stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dask_rerank.arrays import Array, ceil_div, spans
from dask_rerank.evaluation.rankings import Rankings
from dask_rerank.evaluation.scoring import PerQuery, Scorer
from dask_rerank.evaluation.summary import Evaluation
from dask_rerank.knn import geometry
from dask_rerank.pipeline.inputs import NewRows
from dask_rerank.pipeline.search import Batches, Request, choose_ranker, query_batches
from dask_rerank.pipeline.session import Record
from dask_rerank.ranking.methods import Method
from dask_rerank.ranking.ranker import Ranker
from dask_rerank.ranking.split import SplitSolver
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.catalog import Catalog

_MOST_TASKS = 4096  # a batch of whole rankings may be one query, and the driver lists the tasks


@dataclass(frozen=True)
class Measuring:
    """Measures that the request's ``top`` serves are taken from a ranking of just that depth.

    Solvers and searches work harder for a deeper list, so its head can differ a little. This
    way a deep measure changes neither the results nor the other measures.
    """

    scorer: Scorer
    queries: NewRows | None
    request: Request

    @property
    def top(self) -> int:
        return self.request.depth(self.scorer.scope.items, new_queries=self.scorer.scope.is_new)

    def score(
        self, job: Job, method: Method, staged: Catalog | None = None
    ) -> tuple[PerQuery, Record]:
        """Each query's values, and what the record says of the solver. ``staged`` is its top."""
        values: PerQuery = {}
        facts: Record = {}
        for depth, scorer in self.scorer.by_depth(self.top).items():
            if staged and depth == self.top:
                values |= Rankings.stored(staged).score(job.runner, scorer)
            else:
                found, facts = self._stream(job.within(f"depth-{depth}"), method, scorer, depth)
                values |= found
        return {name: values[name] for name in self.scorer.names}, facts

    def plain(self, job: Job, method: Method, values: PerQuery) -> Evaluation:
        """Plain distance on the index of a method, whose own ``values`` may already be that."""
        if type(method) is not Method:
            values = self.score(job.within("plain"), Method(method.index, method.settings))[0]
        return Evaluation(values)

    def _stream(
        self, job: Job, method: Method, scorer: Scorer, depth: int
    ) -> tuple[PerQuery, Record]:
        ranker, facts = choose_ranker(job, method, depth, self.request.solver)
        ranker = replace(ranker, candidates=self.request.first_query)
        step = geometry.task_rows(scorer.scope.queries, max(depth, method.list_length))
        load, parts = query_batches(
            job, method.space, self.queries, self.request.first_query or 0, step
        )
        tasks = [parts[span] for span in spans(len(parts), ceil_div(len(parts), _MOST_TASKS))]
        ranking = replace(job, on_driver=isinstance(ranker.solver, SplitSolver))
        scored = ranking.map("rank/scores", partial(_rank_and_score, ranker, load, scorer), tasks)
        job.scratch("").delete_all()
        return scorer.gather(scored), facts


def _rank_and_score(
    ranker: Ranker, load: Callable[[Any], Batches], scorer: Scorer, parts: Sequence[Any]
) -> dict[str, Array]:
    # In joint mode a task may meet no query.
    all_rows, values = [np.empty(0, np.int32)], [np.empty((len(scorer.names), 0))]
    for part in parts:
        for rows, queries in load(part):
            all_rows.append(rows)
            values.append(scorer.values(rows, queries.space.ids(ranker.rank(queries).positions)))
    return {"rows": np.concatenate(all_rows), "values": np.hstack(values)}
