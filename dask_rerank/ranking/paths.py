"""Shortest paths on the stored graph, within as many of its blocks as the queries reach."""

import numpy as np

from dask_rerank.arrays import Array, Lists
from dask_rerank.graph.stored import EDGE_BYTES, Graph
from dask_rerank.kernels.paths import shortest_paths

REGION_BYTES = 128 * 2**20
_NODE_BYTES = 20
_FIRST_SHARE = 8  # of the blocks that fit, a search starts with one in this many


def graph_bytes(nodes: int, edges: int) -> int:
    return nodes * _NODE_BYTES + edges * EDGE_BYTES


def nearest_by_path(graph: Graph, links: Lists, own: Array, top: int, room: int) -> Lists:
    """Each query's ``top`` nearest items with their paths' lengths, then ties up to ``room``.

    ``links`` holds the edges by which a query enters the graph, the shortest first.
    """
    found = Lists(np.full((len(own), room), -1, np.int32), np.zeros((len(own), room)))
    size = graph_bytes(len(graph), graph.catalog.facts["edges"])
    most = max(1, graph.block_count * REGION_BYTES // size)
    linked = np.flatnonzero(links.positions[:, 0] >= 0)
    anchors = links.positions[:, 0] // graph.block_rows

    def around(queries: Array) -> tuple[Array, set[int]]:
        return queries, set(graph.most_linked(anchors[queries[0]], most // _FIRST_SHARE + 1))

    if most >= graph.block_count:
        pending = [(linked, set(range(graph.block_count)))]
    else:
        pending = [around(linked[anchors[linked] == n]) for n in np.unique(anchors[linked])]
    while pending:
        queries, blocks = pending.pop()
        reached, wanted = _search(
            graph, sorted(blocks), links.select(queries), own[queries], top, room
        )
        found.assign(queries, reached)
        leaky, blocks = queries[wanted.max(axis=1) >= 0], blocks.union(wanted[wanted >= 0].tolist())
        if len(blocks) > most and len(leaky) > 1:  # fewer queries reach fewer blocks
            pending += map(around, np.array_split(leaky, 2))
        elif len(leaky):
            pending.append((leaky, blocks))
    return found


def _search(
    graph: Graph, blocks: list[int], links: Lists, own: Array, top: int, room: int
) -> tuple[Lists, Array]:
    """The lists, and for each entry the block that it needs and the region lacks, or -1."""
    region = graph.region(blocks)
    starts, columns, lengths, positions, _ = region.subgraph
    nodes, totals = np.full((len(own), room), -1, np.int32), np.zeros((len(own), room))
    entries = region.local(links.positions), np.ascontiguousarray(links.values)
    shortest_paths(starts, columns, lengths, *entries, region.local(own), top, nodes, totals)
    reached = np.where(nodes >= 0, positions.take(nodes, mode="clip"), -1)
    return Lists(reached, totals), np.maximum(nodes - len(positions), -1)
