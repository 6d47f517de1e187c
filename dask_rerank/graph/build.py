"""The stage that turns each item's list into a symmetric graph, of weights or of lengths."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from dask_rerank.arrays import Array, offsets_of, spans
from dask_rerank.graph.stored import Graph
from dask_rerank.kernels.edges import MENTION, Pairs, log_row_sums, mentions, pair_up
from dask_rerank.knn import geometry
from dask_rerank.runtime.runner import Job
from dask_rerank.runtime.shuffle import Key, shuffle
from dask_rerank.storage.buckets import Bucket
from dask_rerank.storage.bundles import read_bundle, write_bundle
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.lists import ListTables

_LOWEST_LOG = -1e12  # beside this, float64 can still add the logarithm of a count


@dataclass(frozen=True)
class EdgeRule:
    """Two items share an edge if either is among the other's first ``linked``.

    ``log_weights(span, pairs)`` weighs the edges of the items in ``span``, and must give both
    ends the same value. Logarithms let weights that would underflow still be normalised. It
    sees ranks up to ``depth``. With ``degree_floor``, an item's score is divided by the
    root of its degree plus that. ``keeps`` may drop edges, and must do so at both ends.
    """

    linked: int
    depth: int
    log_weights: Callable[[slice, Pairs], Array] | None = None
    degree_floor: float | None = None
    keeps: Callable[[Pairs], Array] | None = None


def task_rows(count: int, depth: int) -> int:
    return max(geometry.block_rows(count), geometry.task_rows(count, depth))


def build_graph(job: Job, catalog: Catalog, lists: ListTables, rule: EdgeRule) -> Graph:
    """Store S, or for a rule without weights each row's edge lengths, the shortest first."""
    count = len(lists.positions)
    block_rows, step = geometry.block_rows(count), task_rows(count, rule.depth)
    ranges = spans(count, step)
    catalog.create("lengths", (count,), "int32", block_rows)
    if rule.log_weights:
        catalog.create("log_degrees", (count,), "float64", block_rows)

    produce, key = partial(_foreign_mentions, lists, rule), Key("target", step, len(ranges))
    buckets = shuffle(job, "build graph/transpose", produce, ranges, MENTION, key)
    weighed = job.scratch("weights")
    weigh = partial(_weigh, catalog, lists, rule, weighed)
    outcomes = job.map("build graph/weigh", weigh, zip(ranges, buckets, strict=True))
    job.scratch("build graph").delete_all()

    catalog.facts["degree_floor"] = rule.degree_floor
    Graph(catalog).allocate(np.concatenate([outcome["edges"] for outcome in outcomes]))
    job.map("build graph/normalize", partial(_store_blocks, catalog, weighed), ranges)
    weighed.delete_all()
    return Graph(catalog)


def link_queries(graph: Graph, neighbors: Array, log_weights: Array, *, joining: bool) -> Array:
    """The rows that new queries would have in S, given these edges.

    With ``joining``, an edge adds to its item's stored degree. Without, it is the degree only
    of an item that has no other edge.
    """
    logs = np.where(neighbors >= 0, np.fmax(log_weights, _LOWEST_LOG, dtype=float), -np.inf)
    own = np.logaddexp.reduce(logs, axis=1, keepdims=True, initial=_LOWEST_LOG)
    theirs = graph.catalog["log_degrees"].take(neighbors)
    if joining:
        theirs = np.logaddexp(theirs, logs)
    else:
        lone = (graph.catalog["lengths"].take(neighbors) == 0) & (neighbors >= 0)
        theirs = np.where(lone, logs, theirs)
    # An outlier's stored degree can be next to nothing, so cap the ratio within float32.
    return np.asarray(np.exp(np.minimum(logs - (own + theirs) / 2, 30)))


def _foreign_mentions(lists: ListTables, rule: EdgeRule, span: slice) -> Iterator[Array]:
    yield mentions(span.start, lists.read(span).first(rule.depth), inside=False)


def _weigh(
    catalog: Catalog, lists: ListTables, rule: EdgeRule, folder: Folder, task: tuple[slice, Bucket]
) -> dict[str, Array]:
    span, bucket = task
    pairs = pair_up(span.start, lists.read(span).first(rule.depth), bucket.read(), rule.linked)
    if rule.keeps:
        pairs = pairs.only(rule.keeps(pairs))
    counts = np.diff(pairs.starts).astype(np.int32)
    catalog["lengths"].write(span.start, counts)
    if rule.log_weights:
        with np.errstate(over="ignore", invalid="ignore"):
            logs = np.fmax(rule.log_weights(span, pairs), _LOWEST_LOG)
        catalog["log_degrees"].write(span.start, log_row_sums(pairs.starts, logs))
        edges = {"columns": pairs.others, "logs": logs}
    else:
        lengths = np.abs(pairs.lengths)  # -0.0 would sort last by its bits
        rows = np.repeat(np.arange(len(counts)), counts)
        order = np.argsort(rows << 32 | lengths.view(np.int32), kind="stable")
        edges = {"columns": pairs.others[order], "weights": lengths[order]}
    write_bundle(folder, str(span.start), edges)
    block_ends = np.append(pairs.starts[: -1 : catalog["lengths"].chunk_rows], pairs.starts[-1])
    return {"edges": np.diff(block_ends)}


def _store_blocks(catalog: Catalog, folder: Folder, span: slice) -> None:
    stored, lengths = read_bundle(folder, str(span.start)), catalog["lengths"].read(span)
    columns, graph = stored["columns"], Graph(catalog)
    if "logs" in stored:
        degrees = catalog["log_degrees"]
        both_ends = np.repeat(degrees.read(span), lengths) + degrees.take(columns)
        stored["weights"] = np.exp((stored["logs"] - both_ends / 2).astype(np.float32))
    firsts = offsets_of(lengths)[: -1 : graph.block_rows]
    blocks = enumerate(pairwise([*firsts, len(columns)]), span.start // graph.block_rows)
    for number, (first, last) in blocks:
        graph.write_block(number, columns[first:last], stored["weights"][first:last])
