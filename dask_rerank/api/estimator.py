"""An index under scikit-learn's conventions, for its pipelines and searches over parameters."""

import tempfile
from collections.abc import Mapping
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from dask_rerank.api.index import Index
from dask_rerank.arrays import Array
from dask_rerank.settings import DEFAULT_TOP, MethodName, MetricName, Resources
from dask_rerank.storage.folder import Location


class Reranker(BaseEstimator):  # type: ignore[misc]
    """Like scikit-learn's ``NearestNeighbors``, with re-ranked lists.

    Parameters
    ----------
    n_neighbors
        Results for each query.
    method, metric
        As in `Settings`.
    method_params
        Its other fields, such as ``graph_k``.
    random_state
        Its ``seed``.
    location
        Where to store the index. By default, in a temporary folder that goes with this object.
    resources
        Where to run.

    Attributes
    ----------
    index_
        The `Index`.
    n_samples_fit_, n_features_in_
        The shape of the data.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = DEFAULT_TOP,
        method: MethodName = "auto",
        metric: MetricName | None = None,
        method_params: Mapping[str, Any] | None = None,
        random_state: int = 0,
        location: Location | None = None,
        resources: Resources | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.method = method
        self.metric = metric
        self.method_params = method_params
        self.random_state = random_state
        self.location = location
        self.resources = resources

    def fit(self, X: Any, y: Any = None, *, ids: Any = None) -> Self:
        """Build the index. ``y`` is ignored."""
        scratch = None if self.location else tempfile.TemporaryDirectory(prefix="dask-rerank-")
        self.index_ = Index.build(
            X,
            scratch.name if scratch else str(self.location),
            ids=ids,
            resources=self.resources,
            method=self.method,
            metric=self.metric,
            seed=self.random_state,
            **self.method_params or {},
        )
        self._scratch = scratch
        self.n_samples_fit_ = len(self.index_)
        self.n_features_in_: int = self.index_.record["dimensions"]
        return self

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Array | tuple[Array, Array]:
        """The best items for each row of ``X``, or for each item apart from itself.

        In place of distances it gives the negated scores, which ascend and may be negative.
        """
        check_is_fitted(self)
        top = self.n_neighbors if n_neighbors is None else n_neighbors
        scores, indices = self.index_.search(X, top=top)
        return (-scores, indices) if return_distance else indices

    def __getstate__(self) -> Any:
        if getattr(self, "_scratch", None):
            raise TypeError("a Reranker can be saved only if it was fitted with a location")
        return super().__getstate__()
