"""Choosing the local solver's tolerance by checking it on a sample."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from dask_rerank.arrays import Array, Lists, ceil_div, indices_of
from dask_rerank.kernels.places import places_in
from dask_rerank.ranking.local import RUN_ITEMS, LocalSolver
from dask_rerank.ranking.queries import ItemQueries
from dask_rerank.ranking.ranker import Ranker
from dask_rerank.runtime.runner import Runner

# Above the promised 0.99 by the sample's error, and by more where a tighter solve costs little.
_TARGET, _SMALL_TARGET, _SMALL_ITEMS = 0.993, 0.997, 8192
_TOLERANCES = [0.5 / 2 ** (step / 2) for step in range(32)]  # down to float32's precision
_TIGHTER = 6  # steps between a solve and the one that checks it, or one fewer
_SAMPLE_RUNS, _SAMPLE_ENTRIES = 12, 2**19
_SHALLOW = 50
_TIE = 1e-4


def calibrate(runner: Runner, ranker: Ranker, solver: LocalSolver) -> tuple[Ranker, float]:
    """Find the loosest tolerance at which a sample of items agrees with a much tighter solve.

    Returns the ranker with that tolerance, and the share of their lists that the two agree on.
    The sample depends on the index alone, so a query's tolerance does not depend on its batch.
    """
    count = len(ranker.method.space)
    length = max(1, min(RUN_ITEMS, _SAMPLE_ENTRIES // (_SAMPLE_RUNS * ranker.top)))
    runs = np.random.default_rng(0).choice(
        ceil_div(count, length), min(_SAMPLE_RUNS, ceil_div(count, length)), replace=False
    )
    samples = [indices_of(slice(run * length, min((run + 1) * length, count))) for run in runs]
    trials = [replace(ranker, solver=replace(solver, tolerance=t)) for t in _TOLERANCES]

    @cache
    def ranked(number: int) -> Lists:
        parts = runner.map("check solver", partial(_rank_items, trials[number]), samples)
        return Lists(*(np.concatenate(field) for field in zip(*parts, strict=True)))

    target = _TARGET if count > _SMALL_ITEMS else _SMALL_TARGET
    for number in range(len(trials) - _TIGHTER - 1):
        # The tight solve is the costly one, so each serves two trials.
        loose, tight = ranked(number), ranked((number | 1) + _TIGHTER - 1)
        agreement = min(_agreement(loose.first(n), tight.first(n)) for n in (_SHALLOW, ranker.top))
        if agreement >= target:
            break
    # If none agreed, what is left are ties that only rounding decides.
    return trials[number], agreement


def _rank_items(ranker: Ranker, positions: Array) -> Lists:
    return ranker.rank(ItemQueries(ranker.method.space, positions))


def _agreement(loose: Lists, tight: Lists) -> float:
    shared = places_in(tight.positions, loose.positions) >= 0
    tied = np.isclose(loose.values, tight.values[:, -1:], rtol=_TIE, atol=0)
    return float(np.mean(shared | tied))
