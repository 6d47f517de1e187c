"""The stored matrix S = D^-1/2 W D^-1/2, read by blocks of rows.

``lengths`` counts each row's edges. ``columns`` and ``weights`` hold them block by block, and
each block starts a new chunk, at the edge that ``block_starts`` names.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dask_rerank.arrays import Array, indices_of, offsets_of
from dask_rerank.kernels.push import Subgraph, renumber
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.catalog import Catalog

EDGE_BYTES = 8
_EDGE_CHUNK_PER_ROW = 16
_NEGLIGIBLE = 1e-4  # of a block's weight: less than one item's


class Block(NamedTuple):
    lengths: Array
    columns: Array
    weights: Array


class Region(NamedTuple):
    """Some blocks as a subgraph. Each other block is one sink, numbered after the rows."""

    subgraph: Subgraph
    bases: Array
    masks: Array
    block_rows: int

    def local(self, positions: Array) -> Array:
        """The local number of each position. -1 stays -1."""
        numbers = np.empty(positions.shape, np.int32)
        self.renumber(positions.ravel(), numbers.reshape(-1))
        return numbers

    def renumber(self, positions: Array, numbers: Array) -> None:
        renumber(positions, self.bases, self.masks, self.block_rows.bit_length() - 1, numbers)


@dataclass(frozen=True)
class Graph:
    catalog: Catalog

    def __len__(self) -> int:
        return len(self.catalog["lengths"])

    @property
    def block_rows(self) -> int:
        return self.catalog["lengths"].chunk_rows

    @property
    def block_count(self) -> int:
        return self.catalog["lengths"].chunk_count

    @property
    def block_edges(self) -> Array:
        """The number of edges in each block."""
        return self.catalog["block_starts"].chunk(0)[:, 1]

    def span(self, block: int) -> slice:
        return self.catalog["lengths"].chunk_span(block)

    def allocate(self, block_edges: Array) -> None:
        """Add the tables for this many edges in each block."""
        chunk = _EDGE_CHUNK_PER_ROW * self.block_rows
        starts = offsets_of(-(-block_edges // chunk) * chunk)
        self.catalog.facts["edges"] = int(block_edges.sum())
        self.catalog.create("columns", (starts[-1],), "int32", chunk)
        self.catalog.create("weights", (starts[-1],), "float32", chunk)
        table = self.catalog.create(
            "block_starts", (self.block_count, 2), "int64", self.block_count
        )
        table.write(0, np.stack([starts[:-1], block_edges], axis=1))

    def write_block(self, number: int, columns: Array, weights: Array) -> None:
        start = int(self.catalog["block_starts"].chunk(0)[number, 0])
        self.catalog["columns"].write(start, np.ascontiguousarray(columns))
        self.catalog["weights"].write(start, np.ascontiguousarray(weights))

    def rows(self, positions: Array) -> tuple[Array, Array, Array]:
        """The starts, columns and weights of these ascending rows. Row -1 is empty."""
        counts = self.catalog["lengths"].take(positions)
        parts = [(np.empty(0, np.int32), np.empty(0, np.float32))]
        blocks = positions // self.block_rows
        for number in np.unique(blocks[blocks >= 0]).tolist():
            lengths, columns, weights = self.block(number)
            rows = positions[blocks == number] % self.block_rows
            shifts = offsets_of(lengths)[rows] - offsets_of(lengths[rows])[:-1]
            edges = np.repeat(shifts, lengths[rows]) + np.arange(lengths[rows].sum())
            parts.append((columns[edges], weights[edges]))
        columns, weights = (np.concatenate(field) for field in zip(*parts, strict=True))
        return offsets_of(counts), columns, weights

    def read_block(self, number: int) -> Block:
        start, count = self.catalog["block_starts"].chunk(0)[number].tolist()
        edges = slice(start, start + count)
        lengths = self.catalog["lengths"].chunk(number)
        return Block(
            lengths, self.catalog["columns"].read(edges), self.catalog["weights"].read(edges)
        )

    def block(self, number: int) -> Block:
        return CACHE.get((self.catalog.folder, number), lambda: self.read_block(number))

    def most_linked(self, block: int, limit: int) -> tuple[int, ...]:
        """This block and those to which it sends the most weight: at most ``limit``, ascending."""
        if self.block_count <= limit:
            return tuple(range(self.block_count))
        linked = CACHE.get((self.catalog.folder, "linked", block), lambda: self._linked(block))
        return tuple(sorted(linked[:limit].tolist()))

    def region(self, blocks: Sequence[int]) -> Region:
        """``blocks`` must ascend, so that local numbers keep the order of positions."""
        if len(blocks) < self.block_count:
            return self._assemble(blocks, cached=True)
        return CACHE.get(
            (self.catalog.folder, "whole"), lambda: self._assemble(blocks, cached=False)
        )

    def gains(self, blocks: Sequence[int]) -> Array:
        """What each item's score is multiplied by."""
        floor = self.catalog.facts["degree_floor"]
        log_degrees = np.concatenate([self.catalog["log_degrees"].chunk(n) for n in blocks])
        if floor is None:
            return np.ones(len(log_degrees), np.float32)
        return np.asarray(1 / np.sqrt(np.exp(log_degrees.astype(np.float32)) + np.float32(floor)))

    def _linked(self, block: int) -> Array:
        _, columns, weights = self.block(block)
        sent = np.bincount(columns // self.block_rows, weights, self.block_count).astype(float)
        least, sent[block] = _NEGLIGIBLE * sent.sum(), np.inf
        linked = np.flatnonzero(sent > least)
        return linked[np.argsort(-sent[linked], kind="stable")]

    def _assemble(self, blocks: Sequence[int], *, cached: bool) -> Region:
        positions = np.concatenate([indices_of(self.span(number)) for number in blocks])
        bases = np.append(-1, len(positions) + np.arange(self.block_count)).astype(np.int32)
        masks = np.zeros_like(bases)
        bases[1:][list(blocks)] = np.arange(len(blocks)) * self.block_rows
        masks[1:][list(blocks)] = self.block_rows - 1
        firsts = offsets_of(self.block_edges[list(blocks)])
        subgraph = Subgraph(
            np.zeros(len(positions) + 1, np.int64),
            np.empty(firsts[-1], np.int32),
            np.empty(firsts[-1], np.float32),
            positions,
            self.block_count,
        )
        region = Region(subgraph, bases, masks, self.block_rows)
        for slot, number in enumerate(blocks):
            lengths, columns, weights = self.block(number) if cached else self.read_block(number)
            edges, row = slice(firsts[slot], firsts[slot + 1]), slot * self.block_rows
            subgraph.starts[row : row + len(lengths) + 1] = firsts[slot] + offsets_of(lengths)
            region.renumber(columns, subgraph.columns[edges])
            subgraph.weights[edges] = weights
        return region
