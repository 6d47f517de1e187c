"""The dask-rerank command."""
