"""The Python interface. Its names are imported from `dask_rerank` itself."""
