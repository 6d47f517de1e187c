"""The second round: a graph of what the first found related, and a long diffusion on it."""

import numpy as np

from dask_rerank.arrays import Array, Lists
from dask_rerank.graph.build import EdgeRule, build_graph, link_queries
from dask_rerank.kernels.edges import Pairs
from dask_rerank.kernels.places import places_in
from dask_rerank.kernels.push import Seeds
from dask_rerank.ranking.methods.auto.first import (
    LINKS,
    LIST_LENGTH,
    QUERY_GAIN,
    RELATED,
    FirstRound,
)
from dask_rerank.ranking.methods.auto.fusion import Fusion
from dask_rerank.ranking.methods.base import Method
from dask_rerank.ranking.queries import NewQueries, Queries
from dask_rerank.ranking.solver import Solver, item_seeds
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.lists import ListTables

ALPHA = 0.97
FIRST_SHARE, CLOSENESS_SHARE = 0.3, 1.0
DEGREE_FLOOR = 1.0  # keeps an outlier, whose degree is next to nothing, from the top
_OWN_COPIES = 1000.0  # more than any diffusion gives, so that an item's own copies come first


class Auto(Method):
    @property
    def list_length(self) -> int:
        return LIST_LENGTH

    @property
    def edges_per_item(self) -> int:
        return 2 * RELATED

    @property
    def stored_per_item(self) -> int:
        return sum(2 * LINKS + first.depth for first in self._rounds) + 2 * RELATED

    @property
    def _rounds(self) -> list[FirstRound]:
        spaces, fused = enumerate(self.spaces), len(self.spaces) > 1
        return [FirstRound(s, self.index.child(f"first-{n}"), fused) for n, s in spaces]

    @property
    def _fusion(self) -> Fusion | None:
        rounds = self._rounds
        return Fusion(rounds, self.index.child("fusion")) if len(rounds) > 1 else None

    @property
    def _related(self) -> ListTables:
        return (self._fusion or self._rounds[0]).related

    def build(self, job: Job) -> None:
        fusion, seed = self._fusion, self.settings.seed
        if not fusion:  # what one descriptor cannot tell apart, another may
            self._rounds[0].copies.find(job.within("copies"))
        for number, first in enumerate(self._rounds):
            first.build(job.within(f"first-{number}"), seed)
        if fusion:
            fusion.build(job.within("fusion"), seed)
        rule = EdgeRule(RELATED, RELATED, _pair_weights, DEGREE_FLOOR)
        build_graph(job.within("second"), self.index.child("graph"), self._related, rule)

    def score(self, queries: Queries, top: int, solver: Solver) -> Lists:
        copies, budget = self._rounds[0].copies, self._rounds[0].budget
        if isinstance(queries, NewQueries):
            related = self._relate(queries, solver)
            with np.errstate(divide="ignore"):
                logs = np.log(related.values) / 2
            links = link_queries(self.graph, related.positions, logs, joining=False)
            bonus = self._bonus(queries, related._replace(values=QUERY_GAIN * related.values))
            seeds = Seeds.of(related.positions, QUERY_GAIN * ALPHA * links, bonus)
        else:
            own = copies.leaders(queries.own) if copies else queries.own
            related = self._related.take(own)
            seeds = item_seeds(own, related.positions, self._bonus(queries, related))
            seeds.bonus[:, 0] = _OWN_COPIES
        if not copies:
            return solver.solve(self.graph, ALPHA, seeds, queries.own, top, budget)
        nobody = np.full_like(queries.own, -1)  # a query's leader stands for its copies too
        leaders = solver.solve(self.graph, ALPHA, seeds, nobody, top + 1, budget)
        return copies.expand(leaders, queries, top)

    def _bonus(self, queries: Queries, related: Lists) -> Array:
        """What the long diffusion blurs: the first round's scores, and who is markedly near."""
        bonus = FIRST_SHARE * related.values
        if not self._fusion:
            near, closeness = self._rounds[0].closeness(queries)
            places = places_in(related.positions, near)
            bonus[np.nonzero(places >= 0)[0], places[places >= 0]] += (
                CLOSENESS_SHARE * closeness[places >= 0]
            )
        return bonus

    def _relate(self, queries: NewQueries, solver: Solver) -> Lists:
        rounds, fusion = self._rounds, self._fusion
        parts = [rounds[0].relate(queries, solver)]
        if not fusion:
            return parts[0]
        for number, first in enumerate(rounds[1:], 1):
            queries = queries.in_next(first.space)
            positions, values = first.relate(queries, solver)
            parts.append(Lists(fusion.translate(number, positions), values))
        return fusion.merge(parts)


def _pair_weights(_: slice, pairs: Pairs) -> Array:
    return np.asarray(np.log(np.fmax(pairs.values, pairs.reverse_values)) / 2)
