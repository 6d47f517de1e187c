"""Shortest paths from each query, as far as its first few items.

Rows are sorted by length, so the heap holds only each reached node's next edge. A search
therefore never looks at an edge that ends past its last result, and a hub costs no more than
any other node.
"""

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.kernels.compiler import inlined, kernel


@inlined
def _sift_down(keys: Array, owners: Array, size: int, key: float, owner: int) -> None:
    """Put this in the place of the smallest."""
    hole, child = 0, 1
    while child < size:
        child += keys[min(child + 1, size - 1)] < keys[child]
        if keys[child] >= key:
            break
        keys[hole], owners[hole] = keys[child], owners[child]
        hole, child = child, 2 * child + 1
    keys[hole], owners[hole] = key, owner


@inlined
def _sift_up(keys: Array, owners: Array, hole: int, key: float, owner: int) -> None:
    while hole and keys[(hole - 1) >> 1] > key:
        parent = (hole - 1) >> 1
        keys[hole], owners[hole], hole = keys[parent], owners[parent], parent
    keys[hole], owners[hole] = key, owner


@kernel
def shortest_paths(
    starts: Array,
    columns: Array,
    lengths: Array,
    links: Array,
    link_lengths: Array,
    own: Array,
    top: int,
    found: Array,
    totals: Array,
) -> None:
    """Fill ``found`` with each query's ``top`` nearest nodes, and ``totals`` with their lengths.

    Any further columns take nodes that tie with the last. A search starts along its ``links``,
    which ascend and end at -1, and leaves out node ``own``. A column past the last row is a
    sink: it is listed each time that it is reached, and leads nowhere.
    """
    rows, room = len(starts) - 1, found.shape[1]
    reached = np.full(rows + 1, -1, np.int32)  # by which query; the last stands for every sink
    keys, owners = np.empty(room + 2), np.empty(room + 2, np.int64)
    # A slot for each listed node, and the last for the query's own.
    cursors, stops = np.empty(room + 1, np.int64), np.empty(room + 1, np.int64)
    radii = np.empty(room + 1)
    for query in range(len(links)):
        size, count, link = 0, 0, 0
        if links.shape[1] and links[query, 0] >= 0:
            keys[0], owners[0], size = link_lengths[query, 0], -1, 1
        while size and count < room and (count < top or keys[0] <= radii[top - 1]):
            radius, owner, following = keys[0], owners[0], np.inf
            if owner < 0:
                node, link = links[query, link], link + 1
                if link < links.shape[1] and links[query, link] >= 0:
                    following = link_lengths[query, link]
            else:
                node, edge = columns[cursors[owner]], cursors[owner] + 1
                while edge < stops[owner] and reached[min(columns[edge], rows)] == query:
                    edge += 1
                cursors[owner] = edge
                if edge < stops[owner]:
                    following = radii[owner] + lengths[edge]
            if following == np.inf:
                size -= 1
                following, owner = keys[size], owners[size]
            _sift_down(keys, owners, size, following, owner)
            if reached[min(node, rows)] == query:
                continue
            slot = room if node == own[query] else count
            if node != own[query]:
                found[query, count], totals[query, count] = node, radius
                count += 1
            radii[slot] = radius
            if node < rows:
                reached[node], edge = query, starts[node]
                while edge < starts[node + 1] and reached[min(columns[edge], rows)] == query:
                    edge += 1
                if edge < starts[node + 1]:
                    cursors[slot], stops[slot] = edge, starts[node + 1]
                    _sift_up(keys, owners, size, radius + lengths[edge], slot)
                    size += 1
