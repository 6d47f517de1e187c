"""From the items that a method scored to full rankings."""

import numpy as np

from dask_rerank.arrays import Lists
from dask_rerank.kernels.places import filled, places_in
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
        plain, begun = (
            plain._replace(values=-queries.to_user_units(plain.values)),
            scored.select(short),
        )
        scored.assign(short, filled(begun, plain) if begun.positions.max() >= 0 else plain)
    return scored
