"""An inverted index: entries sorted into rows, and stored as a graph is."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from dask_rerank.arrays import Array, spans
from dask_rerank.graph.stored import Graph
from dask_rerank.knn import geometry
from dask_rerank.runtime.runner import Job
from dask_rerank.runtime.shuffle import Key, shuffle
from dask_rerank.storage.buckets import Bucket
from dask_rerank.storage.catalog import Catalog

ENTRY = np.dtype([("target", "i4"), ("column", "i4"), ("weight", "f4")])


def build_inverted(
    job: Job,
    catalog: Catalog,
    count: int,
    produce: Callable[[slice], Iterable[Array]],
    ranges: list[slice],
) -> None:
    block_rows, graph = geometry.block_rows(count), Graph(catalog)
    key = Key("target", block_rows, len(spans(count, block_rows)))
    buckets = shuffle(job, "build graph/invert", produce, ranges, ENTRY, key)
    catalog.create("lengths", (count,), "int32", block_rows)
    graph.allocate(np.array([len(bucket) for bucket in buckets]))
    job.map("build graph/store", partial(_store_block, graph), enumerate(buckets))
    job.scratch("build graph").delete_all()


def _store_block(graph: Graph, task: tuple[int, Bucket]) -> None:
    number, bucket = task
    span, entries = graph.span(number), bucket.read()
    rows = (entries["target"] - span.start).astype(np.uint16)
    entries = entries[np.argsort(rows, kind="stable")]
    graph.catalog["lengths"].write(span.start, np.bincount(rows, minlength=span.stop - span.start))
    graph.write_block(number, entries["column"], entries["weight"])
