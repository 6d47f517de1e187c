"""What a method needs from a solver."""

from typing import Protocol

import numpy as np

from dask_rerank.arrays import Array, Lists
from dask_rerank.graph.stored import Graph
from dask_rerank.kernels.push import Seeds


class Solver(Protocol):
    def solve(
        self,
        graph: Graph,
        alpha: float,
        seeds: Seeds,
        own: Array,
        keep: int,
        budget: float | None = None,
    ) -> Lists:
        """Each query's ``keep`` best items by gain * ((I - alpha S)^-1 y + bonus).

        A query's first seed says where in the graph it lies, and ``own`` is a position to leave
        out of its list. Items that it does not reach are not listed. Without a ``budget`` the
        result stands for the closed form, with no gain or bonus. With one, a solver may stop
        once no residual exceeds it, and may keep to the query's part of the graph.
        """


def item_seeds(own: Array, near: Array, bonus: Array | None = None) -> Seeds:
    """y = 1 at each item. The ``near`` items, with y = 0, say which queries lie together."""
    positions = np.column_stack([own, near])
    bonuses = 0 if bonus is None else np.pad(bonus, ((0, 0), (1, 0)))
    return Seeds.of(positions, np.eye(1, positions.shape[1]), bonuses)
