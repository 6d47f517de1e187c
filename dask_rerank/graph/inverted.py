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

LONGEST_ROW = 4096  # a hub's row keeps its heaviest entries, or every query would read them all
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
    counted = job.map("build graph/count", partial(_store_lengths, graph), enumerate(buckets))
    graph.allocate(np.array([part["entries"] for part in counted]))
    job.map("build graph/store", partial(_store_block, graph), enumerate(buckets))
    job.scratch("build graph").delete_all()


def _store_lengths(graph: Graph, task: tuple[int, Bucket]) -> dict[str, int]:
    span = graph.span(task[0])
    lengths = np.bincount(task[1].read()["target"] - span.start, minlength=span.stop - span.start)
    graph.catalog["lengths"].write(span.start, np.minimum(lengths, LONGEST_ROW))
    return {"entries": int(np.minimum(lengths, LONGEST_ROW).sum())}


def _store_block(graph: Graph, task: tuple[int, Bucket]) -> None:
    number, bucket = task
    entries = bucket.read()
    entries = entries[np.lexsort((-entries["weight"], entries["target"]))]
    places = np.arange(len(entries)) - np.searchsorted(entries["target"], entries["target"])
    entries = entries[places < LONGEST_ROW]
    graph.write_block(number, entries["column"], entries["weight"])
