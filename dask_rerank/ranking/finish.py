"""From the items that a method scored to full rankings."""

import numpy as np

from dask_rerank.arrays import Array, Lists, places_in
from dask_rerank.ranking.queries import Queries


def settle_ties(scored: Lists, queries: Queries) -> Lists:
    """Order equal scores by plain distance, as far as the stored neighbours reach, then by id."""
    positions, scores = scored
    tied = np.flatnonzero(((scores[:, 1:] == scores[:, :-1]) & (positions[:, 1:] >= 0)).any(axis=1))
    if len(tied):
        nearness = places_in(queries.neighbors.positions[tied], positions[tied]).astype(np.uint32)
        rows = queries.space.items["rows"].take(positions[tied])
        order = np.lexsort((rows, nearness, -scores[tied], positions[tied] < 0))
        scored.assign(tied, scored.select(tied).reordered(order))
    return scored


def complete(scored: Lists, queries: Queries) -> Lists:
    """Settle ties, and fill short lists in plain order with negated distances as scores."""
    positions = settle_ties(scored, queries).positions
    short = np.flatnonzero((positions[:, -1:] < 0).any(axis=1))
    if len(short):
        plain = queries.plain(positions.shape[1], short)
        negated = -queries.to_user_units(plain.values)
        scored.assign(short, _fill(scored.select(short), Lists(plain.positions, negated)))
    return scored


def _fill(scored: Lists, plain: Lists) -> Lists:
    free: Array = scored.positions < 0
    if free.all():
        return plain
    fresh = places_in(scored.positions, plain.positions) < 0
    fresh &= np.cumsum(fresh, axis=1) <= free.sum(axis=1, keepdims=True)
    scored.positions[free], scored.values[free] = plain.positions[fresh], plain.values[fresh]
    return scored
