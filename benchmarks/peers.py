"""Neighbour searches and solvers beside other libraries, on the same cores in one run.

Ours go through the Python interface and store their results. A peer whose time is the same for
every query is timed on some of them and scaled. Give old builds of OpenBLAS the right
OPENBLAS_CORETYPE, or faiss runs several times too slowly.
"""

import os
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse
import zarr
from scipy.sparse.linalg import cg
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.data import Mixture, fashion_mnist
from benchmarks.harness import table, timed
from dask_rerank import Index, neighbor_graph, write_neighbors

K = 50
_HEADER = ("Work", "Peer", "Its seconds", "Ours", "Ratio", "Its recall, %", "Ours")
_ALPHA = 1 / 1.1
_SMALL = 100_000  # past it, what takes many minutes is left out

Rival = tuple[str, float, float]  # its name, seconds and recall


def _shared(found: np.ndarray, truth: np.ndarray) -> float:
    return float(100 * np.mean([np.isin(b, a).mean() for a, b in zip(found, truth, strict=False)]))


def _ours(items: np.ndarray, out: Path, **settings: object) -> tuple[float, np.ndarray]:
    write_neighbors(items[:3000], out, K, **settings)  # loads the kernels
    seconds, _ = timed(partial(write_neighbors, items, out, K, **settings))
    return seconds, zarr.open_group(out, mode="r")["indices"][:2000]


def _flat(items: np.ndarray, queries: int, metric: str = "l2") -> tuple[float, np.ndarray]:
    import faiss

    kinds = {"l2": faiss.METRIC_L2, "cosine": faiss.METRIC_INNER_PRODUCT, "l1": faiss.METRIC_L1}
    items = items.astype(np.float32)
    if metric == "cosine":
        faiss.normalize_L2(items)
    index = faiss.IndexFlat(items.shape[1], kinds.get(metric, faiss.METRIC_Lp))
    index.metric_arg = 0.5
    index.add(items)
    seconds, (_, found) = timed(partial(index.search, items[:queries], K + 1))
    return seconds * len(items) / queries, found[:, 1:]


def _divergences(items: np.ndarray, queries: int, _: str) -> tuple[float, np.ndarray]:
    """As one matrix product, which is NumPy at its best."""
    shares = items / items.sum(axis=1, keepdims=True) + np.float32(1e-10)
    logs = np.log(shares)
    own, columns = np.sum(shares * logs, axis=1), np.hstack([logs, shares])

    def block(first: int) -> np.ndarray:
        rows = slice(first, first + 250)
        sums = own - np.hstack([shares[rows], logs[rows]]) @ columns.T
        return np.argpartition(sums, K, axis=1)[:, : K + 1]

    seconds, found = timed(lambda: np.vstack([block(n) for n in range(0, queries, 250)]))
    return seconds * len(items) / queries, found


def exact(options: Namespace) -> None:
    images = fashion_mnist(options.fashion)[0]
    noise = np.random.default_rng(0).standard_normal((200_000, 128), np.float32)
    cases = [
        ("l2, Fashion-MNIST", images, "l2", _flat, 4096),
        ("cosine, Fashion-MNIST", images, "cosine", _flat, 4096),
        ("l2, 200,000 x 128 of noise", noise, "l2", _flat, 4096),
        ("l1, Fashion-MNIST", images, "l1", _flat, 200),
        ("l1, Fashion-MNIST as bytes", images.astype(np.uint8), "l1", _flat, 200),
        ("l0.5, 10,000 of Fashion-MNIST", images[:10_000], "l0.5", _flat, 60),
        ("kld, 10,000 of Fashion-MNIST", images[:10_000], "kld", _divergences, 2000),
    ]

    def rows() -> Iterator[tuple]:
        for name, items, metric, peer, queries in cases:
            theirs, truth = peer(items, queries, metric)
            ours, found = _ours(items, options.scratch / "out", metric=metric, exact=True)
            library = "faiss flat" if peer is _flat else "NumPy"
            yield name, library, theirs, ours, theirs / ours, _shared(truth, found)

    table(f"Exact search for {K} neighbours", (*_HEADER[:5], "Same neighbours, %"), rows())
    square = noise.reshape(-1, 3200)[:3200]
    rate = len(square) ** 3 / min(timed(lambda: square @ square)[0] for _ in range(3))
    print(f"\nFloat32 GEMM: {rate / 1e9:.0f} G multiply-adds a second")
    print([(pool["prefix"], pool.get("architecture")) for pool in threadpool_info()])


def _descent(items: np.ndarray, truth: np.ndarray, patience: float) -> Iterator[Rival]:
    """The defaults, and then the fewest iterations that reach 99% or exhaust our patience."""
    from pynndescent import NNDescent
    from pynndescent.out_of_core import build_knn_graph

    def descend(rows: np.ndarray, **settings: object) -> np.ndarray:
        return NNDescent(rows, n_neighbors=K + 1, **settings).neighbor_graph[0]

    descend(items[:20_000], n_iters=1)  # compiles
    seconds, found = timed(partial(descend, items))
    yield "pynndescent", seconds, _shared(found, truth)
    for iterations in range(1, 12):
        seconds, found = timed(partial(descend, items, n_iters=iterations))
        if _shared(found, truth) >= 99 or seconds > patience:
            yield f"pynndescent, n_iters={iterations}", seconds, _shared(found, truth)
            break
    if len(items) <= _SMALL:
        build = partial(build_knn_graph, n_neighbors=K + 1, memory_budget_rows=len(items) // 2)
        build(items[:10_000], memory_budget_rows=5000)
        seconds, found = timed(partial(build, items))
        yield "pynndescent, out of core", seconds, _shared(found[0], truth)


def faiss_at_recall(
    items: np.ndarray, queries: np.ndarray, truth: np.ndarray, layout: str, patience: float = 1e9
) -> tuple[str, float, float, float]:
    """The least effort that finds 99%: its name, seconds to build, seconds a query, and recall."""
    import faiss

    index = faiss.index_factory(items.shape[1], layout)
    building = timed(partial(index.train, items[::4]))[0]
    for part in np.array_split(items, 20):
        building += timed(partial(index.add, part))[0]
        if building > patience:
            return f"faiss {layout}, stopped while building", building, 0, np.nan
    effort = "nprobe" if layout.startswith("IVF") else "efSearch"
    search = partial(index.search, k=truth.shape[1] + 1)
    for value in np.unique(np.geomspace(4, 2048, 46).astype(int)).tolist():
        faiss.ParameterSpace().set_index_parameter(index, effort, value)
        if (recall := _shared(search(queries[: len(truth)])[1], truth)) >= 99:
            break
    seconds = timed(partial(search, queries))[0] / len(queries)
    return f"faiss {layout}, {effort}={value}", building, seconds, recall


def _rivals(items: np.ndarray, truth: np.ndarray, patience: float) -> Iterator[Rival]:
    yield from _descent(items, truth, patience)
    for layout in (f"IVF{len(items) // 240},Flat", "HNSW16"):
        name, building, query, recall = faiss_at_recall(
            items, items[:4000], truth, layout, patience
        )
        yield name, building + query * len(items), recall


def _sets(options: Namespace) -> Iterator[tuple[str, np.ndarray]]:
    """Fashion-MNIST stands for the size 60,000, and the mixture for any other."""
    for count in options.items:
        if count == 60_000:
            yield "Fashion-MNIST", fashion_mnist(options.fashion)[0]
        else:
            yield f"Mixture of {count:,}", Mixture(count).draw(count, np.random.default_rng(1))


def approximate(options: Namespace) -> None:
    def rows() -> Iterator[tuple]:
        for name, items in _sets(options):
            truth = _flat(items, 500)[1]
            ours, found = _ours(items, options.scratch / "out", exact=False)
            for peer, theirs, recall in _rivals(items, truth, 2 * ours):
                yield name, peer, theirs, ours, theirs / ours, recall, _shared(found, truth)

    table(f"Approximate search for {K} neighbours", _HEADER, rows())


def _conjugate_gradients(index: Index, queries: np.ndarray) -> tuple[float, np.ndarray]:
    """Seconds a query with every core busy, and each query's top 100."""
    weights = neighbor_graph(index, values="affinity")
    scales = scipy.sparse.diags_array(weights.sum(axis=1).clip(1e-300) ** -0.5)
    system = scipy.sparse.eye_array(len(index)) - _ALPHA * scales @ weights @ scales
    system = scipy.sparse.csr_array(system, dtype=np.float32)

    def solve(query: int) -> np.ndarray:
        seed = np.eye(1, len(index), query, np.float32)[0]
        scores = cg(system, seed, rtol=1e-6)[0]
        return np.argpartition(-np.where(seed > 0, 0, scores), 100)[:100]

    with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as pool:
        seconds, found = timed(lambda: np.array(list(pool.map(solve, queries))))
    return seconds / len(queries), found


def solvers(options: Namespace) -> None:
    out = options.scratch / "out"

    def every_item(index: Index) -> float:
        return timed(partial(index.write_results, out))[0] / len(index)

    def rows(name: str, items: np.ndarray) -> Iterator[tuple]:
        asked = np.random.default_rng(0).choice(len(items), 32 + 25_000_000 // len(items), False)
        index = Index.build(items, options.scratch / "index", method="mr")
        theirs, truth = _conjugate_gradients(index, asked)
        for solver in ("local", "global"):  # loads the kernels
            index.search(items[:1], top=1, solver=solver)
        local, found = every_item(index), zarr.open_group(out, mode="r")["indices"].oindex[asked]
        yield name, "`mr`", "SciPy CG", theirs, local, _shared(found, truth)
        seconds, found = timed(partial(index.search, only=asked, solver="global"))
        yield name, "global", "SciPy CG", theirs, seconds / len(asked), _shared(found[1], truth)
        if len(items) <= _SMALL:
            index = Index.build(items, options.scratch / "index", method="trusted")
            yield name, "`trusted`", "our `mr`", local, every_item(index), ""

    header = ("Data", "Work", "Peer", "Its µs a query", "Ours", "Ratio", "Same top 100, %")
    found = (
        (*names, round(1e6 * theirs), round(1e6 * ours), theirs / ours, same)
        for data in _sets(options)
        for *names, theirs, ours, same in rows(*data)
    )
    table("Ranking on a built index", header, found)


def new_queries(options: Namespace) -> None:
    import faiss

    count = options.items[-1]
    items, queries = (Mixture(count).draw(n, np.random.default_rng(n)) for n in (count, 10_000))
    truth = faiss.knn(queries[:500], items, 100)[1]
    peer, _, theirs, _ = faiss_at_recall(items, queries, truth, f"IVF{count // 240},Flat")
    index = Index.build(items, options.scratch / "index")
    index.search(queries[:300])  # loads the kernels
    ours = timed(partial(index.search, queries))[0]
    singles = [1e3 * timed(partial(index.search, row[None]))[0] for row in queries[:600]]
    rows = [
        (f"10,000 queries, {peer}: seconds", theirs * len(queries)),
        ("The same, searched and re-ranked by us", ours),
        ("One query, ms: median of the first 20", float(np.median(singles[:20]))),
        ("Median of the last 200 of 600", float(np.median(singles[-200:]))),
        ("Their 95th percentile", float(np.percentile(singles[-200:], 95))),
    ]
    table(f"New queries on an open index of {count:,} items, top 100", ("Figure", "Value"), rows)
