"""The ranking methods. A new one is a file here, a line below and its defaults in settings."""

from dask_rerank.ranking.methods.alpha_qe import QueryExpansion
from dask_rerank.ranking.methods.auto.method import Auto
from dask_rerank.ranking.methods.base import Method
from dask_rerank.ranking.methods.geodesic import Geodesic
from dask_rerank.ranking.methods.k_reciprocal import KReciprocal
from dask_rerank.ranking.methods.manifold import ManifoldRanking, TrustedSet
from dask_rerank.ranking.methods.normalized import Normalized
from dask_rerank.ranking.methods.transduction import Transduction
from dask_rerank.settings import Settings
from dask_rerank.storage.catalog import Catalog

__all__ = ["METHODS", "Method", "bind", "method_of"]

METHODS: dict[str, type[Method]] = {
    "auto": Auto,
    "plain": Method,
    "mr": ManifoldRanking,
    "trusted": TrustedSet,
    "geodesic": Geodesic,
    "transduction": Transduction,
    "k-reciprocal": KReciprocal,
    "alpha-qe": QueryExpansion,
}


def bind(index: Catalog, settings: Settings) -> Method:
    if settings.method == "plain" and settings.affinity:
        return Normalized(index, settings)
    return METHODS[settings.method](index, settings)


def method_of(index: Catalog) -> Method:
    return bind(index, Settings(**index.facts["settings"]))
