"""Choosing a method and its settings with labels for some of the items."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from dask_rerank.arrays import Array, Lists, indices_of
from dask_rerank.errors import InputError
from dask_rerank.evaluation.classes import ClassTruth, Labelling
from dask_rerank.evaluation.hits import Hits
from dask_rerank.evaluation.labels import Labels
from dask_rerank.evaluation.measures import Measure, parse_measures
from dask_rerank.evaluation.truth import JUNK, Scope
from dask_rerank.formats.sources import Source
from dask_rerank.graph.stored import Graph
from dask_rerank.kernels.push import Seeds
from dask_rerank.knn import geometry
from dask_rerank.pipeline.compare import build_variant, plan_for_all, shared_recipe, usable_methods
from dask_rerank.pipeline.jobs import Search
from dask_rerank.pipeline.roster import LabelOrder
from dask_rerank.pipeline.search import Request, local_ranker
from dask_rerank.pipeline.session import Record, Session
from dask_rerank.ranking.methods import METHODS
from dask_rerank.ranking.queries import ItemQueries
from dask_rerank.ranking.ranker import Ranker
from dask_rerank.ranking.solver import Solver
from dask_rerank.runtime.runner import Job
from dask_rerank.settings import METHOD_DEFAULTS, Settings

_QUERIES = 2000
_FEWEST_QUERIES = 20

_GRID: list[dict[str, Any]] = [
    {"method": "plain"},
    {"method": "auto"},
    *(
        {"method": "trusted" if window else "mr", "graph_k": k, "alpha": alpha, "window": window}
        for k in (5, 10, 20, 40)
        for alpha in (0.8, 0.9, 0.95)
        for window in (None, 5, 20)
    ),
    *(
        {"method": "k-reciprocal", "k1": a, "k2": b}
        for a, b in ((5, 2), (10, 3), (20, 6), (40, 12))
    ),
    *({"method": "alpha-qe", "expansion": n} for n in (2, 5, 10)),
]


@dataclass
class _Remembering:
    """`trusted` starts with the very solve that `mr` makes, whatever its window."""

    solver: Solver
    top: int
    solutions: dict[Hashable, Lists] = field(default_factory=dict)

    def solve(
        self,
        graph: Graph,
        alpha: float,
        seeds: Seeds,
        own: Array,
        keep: int,
        budget: float | None = None,
    ) -> Lists:
        key = graph.catalog.folder, alpha, *(part.tobytes() for part in seeds)
        if key not in self.solutions or keep > self.top:
            self.solutions[key] = self.solver.solve(
                graph, alpha, seeds, own, max(keep, self.top), budget
            )
        return Lists(*(part.copy() for part in self.solutions[key].first(keep)))


@dataclass(frozen=True)
class _Trial:
    truth: ClassTruth
    measure: Measure
    seed: int
    share: float = 1.0  # of the usable items that serve as queries

    def relevant(self, ids: Array) -> Array:
        """How many relevant items each has, or 0 if it cannot serve as a query."""
        relevant = self.measure.relevant(self.truth.counts(ids))
        return np.asarray(relevant * (self._are_labelled(ids) & self.measure.averages(relevant)))

    def values(self, rankers: Sequence[Ranker], span: slice) -> Array:
        """The measure for each ranker and each of the span's sampled queries."""
        space = rankers[0].method.space
        ids = space.ids(indices_of(span))
        relevant = self.relevant(ids)
        drawn = np.random.default_rng([self.seed, span.start]).random(len(ids)) < self.share
        chosen = drawn & (relevant > 0)
        values = np.empty((len(rankers), chosen.sum()))
        solver = _Remembering(rankers[0].solver, rankers[0].top)
        for row, ranker in enumerate(rankers if chosen.any() else ()):
            queries = ItemQueries(space, indices_of(span)[chosen])
            found = space.ids(replace(ranker, solver=solver).rank(queries).positions)
            grades = self.truth.grades(ids[chosen], found)
            grades[~self._are_labelled(found)] = JUNK  # they are not known to be wrong
            hits = Hits.of(grades, self.measure.positives, relevant[chosen])
            values[row] = self.measure.of(hits, new_queries=False)
        return values

    def _are_labelled(self, ids: Array) -> Array:
        labels = self.truth.labels.items
        return np.asarray(labels.are_given[labels.codes(ids)])


def tune(
    session: Session,
    data: Any,
    labels: Source,
    given: Settings,
    request: Request,
    measure: str | None,
    order: LabelOrder | None,
) -> Record:
    names = usable_methods(given)
    grid = [options for options in _GRID if options["method"] in names]
    variants = [replace(given, **options).resolved() for options in grid]
    recipe = shared_recipe(data, variants)
    partial_labels = Labels(session.adopt(recipe.roster.join(labels, order, may_lack=True)))
    count, top = len(recipe), request.depth(len(recipe), new_queries=False)
    [judged] = parse_measures([measure or f"map@{max(top, 1)}"])
    partial_labels.check_shape(count, "items")
    trial = _Trial(ClassTruth(Scope(count), Labelling(partial_labels)), judged, given.seed)
    usable = 0
    for relevant in map(trial.relevant, trial.truth.scope.all_ids()):
        usable += int(np.count_nonzero(relevant))
        top = max(top, min(int(judged.limits(relevant, new_queries=False).max()), count - 1))
    if usable < _FEWEST_QUERIES:
        raise InputError(
            f"{labels.name} gives only {usable} items a label that another item shares; "
            f"tuning needs {_FEWEST_QUERIES}"
        )
    trial, search = replace(trial, share=_QUERIES / usable), Search(replace(request, top=top))
    plan = plan_for_all(session, recipe, variants, search, joint=False)[0]

    job = Job(session.runner, session.temporary(plan.disk_bytes))
    shared, rows = recipe.survey(session).find_neighbors(job), []
    for number, (_, group) in enumerate(groupby(variants, _what_is_built)):
        members, own = list(group), job.within(f"group-{number}")
        index = build_variant(own, shared, members[-1]).index  # the last has the longest lists
        for _, alike in groupby(members, lambda settings: settings.alpha):
            methods = [METHODS[settings.method](index, settings) for settings in alike]
            ranker = local_ranker(session.runner, methods[0], top)[0]
            values = partial(trial.values, [replace(ranker, method=method) for method in methods])
            rows.append(
                np.hstack(session.runner.map("tune", values, geometry.task_spans(count, top)))
            )
        own.work.delete_all()
    return session.record(measure=judged.name, **_verdict(variants, np.vstack(rows), given.seed))


def _what_is_built(settings: Settings) -> tuple[Any, ...]:
    return (
        (settings.graph_k,)
        if settings.graph_k
        else (settings.method, settings.k1, settings.expansion)
    )


def _verdict(variants: list[Settings], values: Array, seed: int) -> Record:
    """Choose on one half of the queries, and report on the other."""
    order = np.random.default_rng(seed).permutation(values.shape[1])
    choosing, held_out = np.array_split(values[:, order], 2, axis=1)
    best = int(np.argmax(choosing.mean(axis=1)))
    behind = choosing[best] - choosing
    # Plain distance, and then the default, win unless they are clearly behind. The best of
    # forty is often two standard errors ahead by luck.
    clearly = behind.mean(axis=1) > 3 * behind.std(axis=1) / np.sqrt(choosing.shape[1])
    chosen = next((number for number in (0, 1) if not clearly[number]), best)
    gains = held_out[chosen] - held_out[0]
    return {
        "settings": variants[chosen].as_json(),
        "choosing_queries": choosing.shape[1],
        "held_out_queries": held_out.shape[1],
        "held_out": {
            name: float(held_out[row].mean())
            for name, row in (("plain", 0), ("auto", 1), ("chosen", chosen))
        },
        "gain_margin": float(2 * gains.std() / np.sqrt(len(gains))),
        "tried": [
            {
                "method": s.method,
                **{name: getattr(s, name) for name in METHOD_DEFAULTS[s.method]},
                "value": float(row.mean()),
            }
            for s, row in zip(variants, choosing, strict=True)
        ],
    }
