"""An order in which neighbours are adjacent, for items that have lists but no dense features.

Random vectors are averaged along the lists until neighbours' are alike, and then partitioned.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from dask_rerank.arrays import Array, indices_of, spans
from dask_rerank.knn import geometry
from dask_rerank.knn.layout import create_rows, store_vectors
from dask_rerank.knn.partition import Vectors
from dask_rerank.runtime.gather import invert, store_bucket
from dask_rerank.runtime.runner import Job
from dask_rerank.runtime.shuffle import Key, shuffle
from dask_rerank.storage.buckets import records_of
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.table import Table

ITEM_BYTES = 400  # one task holds every item's links and three sets of vectors
_LINKS, _WIDTH, _ROUNDS = 10, 16, 32
_COARSE_ROUNDS, _COARSE_WEIGHT = 400, 32
_MOVED_BYTES = 16 * 2**20


def arrange(
    job: Job, items: Catalog, count: int, near: Callable[[slice], Array], seed: int
) -> None:
    """Store ``rows`` and its inverse ``places``. ``near`` gives the rows that some rows list."""
    sketch = Table(job.work / "sketch", (count, _WIDTH), "float32", geometry.block_rows(count))
    [found] = job.map("partition/sketch", partial(_store_sketch, sketch, near), [seed])
    pieces, parted = spans(count, 64 * sketch.chunk_rows), Catalog(job.work / "parted")
    vectors = Vectors(count, found["sample"], partial(_numbered, sketch), pieces)
    store_vectors(job, parted, vectors, seed)
    items.tables["rows"] = parted["rows"]
    invert(job, "store items/places", items["rows"], create_rows(items, count, "places"))


def rearrange(job: Job, items: Catalog, read: Callable[[slice], Array], out: Table) -> None:
    """Fill a table by position from what ``read`` gives by row."""
    name = out.folder.path.rpartition("/")[2]
    step = out.chunk_rows * max(1, _MOVED_BYTES // (out.row_bytes * out.chunk_rows))
    ranges = spans(len(out), step)
    dtype = np.dtype([("target", "i4"), ("value", out.dtype, out.shape[1:])])
    produce, key = partial(_placed, items["places"], read), Key("target", step, len(ranges))
    buckets = shuffle(job, f"store items/move-{name}", produce, ranges, dtype, key)
    job.map(f"store items/store-{name}", partial(store_bucket, out), buckets)
    job.scratch("store items").delete_all()


def _store_sketch(sketch: Table, near: Callable[[slice], Array], seed: int) -> dict[str, Array]:
    from scipy.sparse import csr_array

    count, rng = len(sketch), np.random.default_rng(seed)
    links = np.repeat(np.arange(count, dtype=np.int32)[:, None], _LINKS + 1, axis=1)
    for span in spans(count, sketch.chunk_rows):
        listed = near(span)[:, :_LINKS]
        np.copyto(links[span, : listed.shape[1]], listed, where=listed >= 0)
    shares = np.full(links.size, 1 / links.shape[1], np.float32)
    averaging = csr_array(
        (shares, links.ravel(), np.arange(0, links.size + 1, links.shape[1])), (count, count)
    )
    vectors = rng.standard_normal(sketch.shape, np.float32)
    for _ in range(_ROUNDS):
        vectors = averaging @ vectors
    if count > geometry.REGION_BLOCKS * geometry.MAX_BLOCK_ROWS:  # a solver sees only a part
        # On a manifold of few dimensions, only a far longer walk ties the patches together.
        coarse = vectors
        for _ in range(_COARSE_ROUNDS):
            coarse = averaging @ coarse
        vectors += _COARSE_WEIGHT * coarse
    sketch.write(0, vectors)
    return {"sample": vectors[rng.choice(count, geometry.sample_rows(*sketch.shape), False)]}


def _numbered(sketch: Table, span: slice) -> Iterator[tuple[Array, Array]]:
    yield indices_of(span), sketch.read(span)


def _placed(places: Table, read: Callable[[slice], Array], span: slice) -> Iterator[Array]:
    yield records_of(target=places.read(span), value=read(span))
