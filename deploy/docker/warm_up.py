"""Compile the common kernels into the image, so that a pod need not do so when it starts."""

import numpy as np

import dask_rerank

features = np.random.default_rng(0).normal(size=(1000, 16)).astype("float32")
for method in ("auto", "mr"):
    for queries in (None, features[:8]):
        dask_rerank.rerank(features, queries, method=method, exact=False)
