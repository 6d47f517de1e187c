"""Normalisation VI: the largest step on the best path (Fischer, Roth and Buhmann)."""

from dataclasses import replace
from functools import partial
from itertools import count as numbers

import numpy as np

from dask_rerank.arrays import Array, Lists, indices_of
from dask_rerank.kernels.linkage import chain_of, gap_maxima, largest_gaps
from dask_rerank.knn import geometry
from dask_rerank.knn.measure import whole_rows
from dask_rerank.ranking.affinity.base import Affinity
from dask_rerank.ranking.queries import ItemQueries, Queries
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.bundles import Bundle
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.catalog import Catalog

_TREE_NEIGHBORS = 16
_EDGE_BYTES = 44  # two ends, a length, their place in the sort, and a copy


class Minimax(Affinity):
    """A profile is a place in the tree's chain, and the step that leads there.

    The tree starts from the neighbour lists. Where whole rows are affordable, any pair that is
    closer than the tree says then joins it, until there is none.
    """

    reorders = True

    @classmethod
    def extra_bytes(cls, count: int) -> tuple[int, int]:
        return count * _TREE_NEIGHBORS * _EDGE_BYTES, 8 * count

    def fit(self, job: Job) -> None:
        [chain] = job.map("normalize/tree", self._first_chain, [None])
        for attempt in numbers() if self.is_exact else ():
            draft = replace(self, catalog=Catalog(job.scratch(f"tree-{attempt}")))
            draft._store(chain)
            ranges = geometry.task_spans(len(self.space), 1)
            found = job.map(f"normalize/shortcuts-{attempt}", draft._shortcuts, ranges)
            if not any(len(part["lengths"]) for part in found):
                break
            [chain] = job.map(f"normalize/tree-{attempt}", partial(_mended, chain), [found])
        else:
            self.note_estimate("tree")
        self._store(chain)

    def of_items(self, positions: Array) -> Array:
        return np.column_stack([self.catalog["places"].chunk(0)[positions], 0.0 * positions])

    def of_new(self, queries: Queries, chosen: Array) -> Array:
        nearest, steps = queries.plain(1, chosen)
        return np.column_stack([self.catalog["places"].chunk(0)[nearest], steps.astype(float)])

    def between(self, profiles: Array, positions: Array, distances: Array) -> Array:
        # The direct step is a path too, and may be one that the tree lacks.
        return np.asarray(np.minimum(self._along_tree(profiles, positions), distances))

    def _along_tree(self, profiles: Array, positions: Array) -> Array:
        gaps, places = self.catalog["gaps"], self.catalog["places"].chunk(0)[positions]
        maxima = CACHE.get((gaps, "maxima"), lambda: gap_maxima(gaps.read()))
        largest = largest_gaps(maxima, profiles[:, 0].astype(np.int32), places)
        return np.asarray(np.maximum(largest, profiles[:, 1:].astype(np.float32), out=largest))

    def _store(self, chain: Bundle) -> None:
        places = np.argsort(chain["order"]).astype(np.int32)
        for name, values in (("places", places), ("gaps", chain["gaps"])):
            self.catalog.create(name, values.shape, values.dtype.name, len(values)).write(0, values)

    def _first_chain(self, _: None) -> Bundle:
        lists, edges = self.space.neighbors, []
        for span in map(lists.positions.chunk_span, range(lists.positions.chunk_count)):
            edges.append(_edges(indices_of(span), lists.read(span).first(_TREE_NEIGHBORS)))
        return _joined(len(self.space), edges)

    def _shortcuts(self, span: slice) -> Bundle:
        """Each item's nearest among those that are closer than the tree says."""
        queries = ItemQueries(self.space, indices_of(span))
        best = Lists(np.full((len(queries), 1), -1), np.full((len(queries), 1), np.inf, "f4"))
        for part in self.batches(len(queries)):
            own, so_far = queries.own[part], best.select(part)
            for items, distances in whole_rows(self.space, queries.encoded(part), own):
                tree = self._along_tree(self.of_items(own), indices_of(items)[None])
                distances[distances >= tree] = np.inf
                nearest = Lists(items.start + distances.argmin(axis=1), distances.min(axis=1))
                closer = np.flatnonzero(nearest.values < so_far.values[:, 0])
                so_far.assign(closer, Lists(*(field[closer, None] for field in nearest)))
        found = np.flatnonzero(best.positions >= 0)
        return _edges(queries.own[found], best.select(found))


def _edges(own: Array, lists: Lists) -> Bundle:
    ends = np.stack(np.broadcast_arrays(own[:, None], lists.positions), axis=2)
    return {"ends": ends.reshape(-1, 2), "lengths": lists.values.flatten()}


def _mended(chain: Bundle, shortcuts: list[Bundle]) -> Bundle:
    """The chain's own links give the same minimax distances as the tree that made it."""
    order, gaps = chain["order"], chain["gaps"]
    links = _edges(order[:-1], Lists(order[1:, None], gaps[1:, None]))
    return _joined(len(order), [links, *shortcuts])


def _joined(count: int, edges: list[Bundle]) -> Bundle:
    ends, lengths = (np.concatenate([part[name] for part in edges]) for name in ("ends", "lengths"))
    return dict(zip(("order", "gaps"), chain_of(count, ends, lengths), strict=True))
