"""The normalisations of Kontschieder, Donoser and Bischof, which turn distances A into Z."""

from dask_rerank.ranking.affinity.base import Affinity
from dask_rerank.ranking.affinity.minimax import Minimax
from dask_rerank.ranking.affinity.scaled import (
    LocalScaling,
    RandomWalk,
    RowColumn,
    Symmetric,
    Variance,
)
from dask_rerank.ranking.affinity.voting import Voting

__all__ = ["AFFINITIES", "Affinity"]

AFFINITIES: dict[str | None, type[Affinity]] = {
    None: Affinity,
    "variance": Variance,
    "row-column": RowColumn,
    "local-scaling": LocalScaling,
    "symmetric": Symmetric,
    "random-walk": RandomWalk,
    "minimax": Minimax,
    "voting": Voting,
}
