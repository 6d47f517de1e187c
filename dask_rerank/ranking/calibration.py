"""Choosing the local solver's tolerance by checking it on a sample."""

from dataclasses import replace
from functools import partial

import numpy as np

from dask_rerank.arrays import Array, Lists, places_in
from dask_rerank.ranking.local import LocalSolver
from dask_rerank.ranking.queries import ItemQueries
from dask_rerank.ranking.ranker import Ranker
from dask_rerank.runtime.runner import Runner

TARGET_AGREEMENT = 0.995
_TOLERANCES = [0.5 / 2**halvings for halvings in range(16)]  # down to float32's precision
_TIGHTER = 4  # halvings between a solve and the one that checks it
_SAMPLE_BLOCKS, _SAMPLE_ROWS = 8, 32
_SHALLOW = 50
_TIE = 1e-4


def calibrate(runner: Runner, ranker: Ranker, solver: LocalSolver) -> tuple[Ranker, float]:
    """Find the loosest tolerance at which a sample of items agrees with a much tighter solve.

    Returns the ranker with that tolerance, and the share of their lists that the two agree on.
    The sample depends on the index alone, so a query's tolerance does not depend on its batch.
    """
    rows, rng = ranker.method.space.items["rows"], np.random.default_rng(0)
    samples = []
    for block in rng.permutation(rows.chunk_count)[:_SAMPLE_BLOCKS].tolist():
        span = rows.chunk_span(block)
        size = _SAMPLE_ROWS * _SAMPLE_BLOCKS // min(rows.chunk_count, _SAMPLE_BLOCKS)
        chosen = rng.permutation(span.stop - span.start)[: max(1, min(size, 2**16 // ranker.top))]
        samples.append((span.start + chosen).astype(np.int32))

    trials = [replace(ranker, solver=replace(solver, tolerance=t)) for t in _TOLERANCES]
    results: list[Lists] = []
    for number, trial in enumerate(trials):
        parts = runner.map("check solver", partial(_rank_items, trial), samples)
        results.append(Lists(*(np.concatenate(field) for field in zip(*parts, strict=True))))
        if number >= _TIGHTER:
            loose, tight = results[number - _TIGHTER], results[number]
            agreement = min(
                _agreement(loose.first(n), tight.first(n)) for n in (_SHALLOW, ranker.top)
            )
            if agreement >= TARGET_AGREEMENT:
                break
    # If none agreed, what is left are ties that only rounding decides.
    return trials[number - _TIGHTER], agreement


def _rank_items(ranker: Ranker, positions: Array) -> Lists:
    return ranker.rank(ItemQueries(ranker.method.space, positions))


def _agreement(loose: Lists, tight: Lists) -> float:
    shared = places_in(tight.positions, loose.positions) >= 0
    tied = np.isclose(loose.values, tight.values[:, -1:], rtol=_TIE, atol=0)
    return float(np.mean(shared | tied))
