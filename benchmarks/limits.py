"""How near the kernels come to the machine's limits, and where else a job's time goes."""

import sys
import threading
import time
import timeit
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from traceback import walk_stack

import numpy as np
import zarr
from threadpoolctl import threadpool_limits

from benchmarks.data import fashion_mnist
from benchmarks.harness import table
from dask_rerank import Index, Resources, run
from dask_rerank.arrays import aligned_zeros
from dask_rerank.kernels import chebyshev
from dask_rerank.kernels.best import Best
from dask_rerank.kernels.scan import Searchable, Visits, scan
from dask_rerank.kernels.simd import LANES
from dask_rerank.knn.metrics import METRICS
from dask_rerank.ranking.methods import method_of

_SAMPLE_SECONDS = 0.005
_PARTS = {
    "/dask_rerank/kernels/": "Kernels",
    "/dask_rerank/storage/": "Reading, writing and checksumming our own chunks",
    "/zarr/": "Zarr, reading the input",
    "/dask/": "Dask",
    "/dask_rerank/": "NumPy and Python",
}


def _fastest(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=1, repeat=5))


def _scan_rate(metric: str) -> float:
    """Pairs x dimensions a second, keeping 50 of 65,536 for each query."""
    rows = np.random.default_rng(0).random((2**16, 128), np.float32)
    rows = METRICS[metric].lift(METRICS[metric].prepare(rows).astype(np.float32))
    chunks = [
        Searchable.pack(METRICS[metric].term, rows[first : first + 4096], first)
        for first in range(0, len(rows), 4096)
    ]
    queries, own = rows[:512], np.arange(512, dtype=np.int32)

    def search() -> None:
        best = Best.empty(len(queries), 50)
        for chunk in chunks:
            scan(chunk, queries, own, Visits.everything(len(queries)), best)

    return len(queries) * len(rows) * 128 / _fastest(search)


def kernels(options: Namespace) -> None:
    def rows() -> Iterator[tuple]:
        square = np.ones((2048, 2048), np.float32)
        with threadpool_limits(1):
            gemm = len(square) ** 3 / _fastest(lambda: square @ square)
        for metric in ("l2", "l1", "kld", "l0.5"):
            rate = _scan_rate(metric)
            yield f"Scan, {metric}", rate / 1e9, "GEMM", gemm / 1e9, round(100 * rate / gemm)

        index = Index.build(fashion_mnist(options.fashion)[0], options.scratch, method="mr")
        graph = method_of(index._catalog).graph
        edges = graph.region(range(graph.block_count)).subgraph
        vectors = aligned_zeros(3, len(graph), LANES) + np.float32(1)
        moved = 4 * LANES * (len(edges.columns) + 4 * len(graph)) + 8 * len(edges.columns)
        rate = moved / _fastest(lambda: chebyshev.step(edges, 0.9, 1.0, *vectors))
        limit = vectors.nbytes / _fastest(vectors.max)
        yield "Global solver", rate / 1e9, "Reading", limit / 1e9, round(100 * rate / limit)

    header = ("Kernel", "Its rate", "Limit", "Rate", "Share, %")
    table("On one core, in G terms or GB a second", header, rows())


def shares(options: Namespace) -> None:
    """Samples what the one thread that runs tasks is doing."""
    features, out = options.scratch / "features.zarr", options.scratch / "results"
    images = fashion_mnist(options.fashion)[0]
    zarr.create_array(features, data=images, chunks=(4096, images.shape[1]))
    run(images[:3000], out, exact=False)  # loads the kernels
    samples: Counter[str] = Counter()
    one_thread = {"resources": Resources(threads=1)}
    job = threading.Thread(target=run, args=(features, out), kwargs=one_thread)
    job.start()
    while job.is_alive():
        stacks = {
            thread: [frame.f_code.co_filename for frame, _ in walk_stack(top)]
            for thread, top in sys._current_frames().items()
        }
        tasks = [files for files in stacks.values() if any("runtime/tasks" in f for f in files)]
        files = tasks[0] if tasks else stacks.get(job.ident, [])
        samples.update(next(([n] for f in files for path, n in _PARTS.items() if path in f), []))
        time.sleep(_SAMPLE_SECONDS)
    rows = [(name, 100 * count / samples.total()) for name, count in samples.most_common()]
    table("The default job on Fashion-MNIST, on one thread", ("Part", "Time, %"), rows)
