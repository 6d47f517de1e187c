"""The four graphs of Kontschieder, Donoser and Bischof: which listed pairs become edges."""

from dataclasses import dataclass

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.kernels.edges import Pairs
from dask_rerank.settings import MAX_EPSILON_NEIGHBORS, Settings


@dataclass(frozen=True)
class Linking:
    """One end must be among the other's first ``linked``.

    With ``returned``, the other must be among its first that many in turn. With ``longest``,
    the edge may be no longer.
    """

    linked: int
    returned: int | None = None
    longest: float | None = None

    @classmethod
    def of(cls, settings: Settings, unit: float = 1.0) -> "Linking":
        """``unit`` is what 1 in the user's units is in the lists."""
        k = settings.graph_k or 0
        if settings.epsilon is not None:  # one more than is allowed, to see who has too many
            return cls(MAX_EPSILON_NEIGHBORS + 1, longest=min(settings.epsilon * unit, 1e38))
        if settings.graph in ("mutual", "modified-mutual"):
            return cls(k, int(round((settings.asymmetry or 1) * k, 9)))
        return cls(k)

    @property
    def depth(self) -> int:
        return self.returned or self.linked

    @property
    def is_one_sided(self) -> bool:
        """An edge's shorter direction may be one that no list holds."""
        return self.returned is None and self.longest is None

    def keeps(self, pairs: Pairs) -> Array:
        if self.longest is not None:
            return pairs.lengths <= self.longest
        return np.asarray(np.maximum(pairs.ranks, pairs.reverse_ranks) <= self.depth)

    def keeps_new(self, lengths: Array, reverse_ranks: Array) -> Array:
        """For the first ``depth`` of each new query's list."""
        if self.longest is not None:
            return lengths <= self.longest
        near = np.arange(lengths.shape[1]) < self.linked
        if self.returned is None:
            return np.broadcast_to(near, lengths.shape)
        return np.asarray(reverse_ranks <= np.where(near, self.returned, self.linked))
