"""The ranking methods. A new one is a file here, a line below and its defaults in settings."""

from dask_rerank.ranking.methods.alpha_qe import QueryExpansion
from dask_rerank.ranking.methods.auto.method import Auto
from dask_rerank.ranking.methods.base import Method
from dask_rerank.ranking.methods.k_reciprocal import KReciprocal
from dask_rerank.ranking.methods.manifold import ManifoldRanking, TrustedSet
from dask_rerank.settings import Settings
from dask_rerank.storage.catalog import Catalog

__all__ = ["METHODS", "Method", "method_of"]

METHODS: dict[str, type[Method]] = {
    "auto": Auto,
    "plain": Method,
    "mr": ManifoldRanking,
    "trusted": TrustedSet,
    "k-reciprocal": KReciprocal,
    "alpha-qe": QueryExpansion,
}


def method_of(index: Catalog) -> Method:
    settings = Settings(**index.facts["settings"])
    return METHODS[settings.method](index, settings)
