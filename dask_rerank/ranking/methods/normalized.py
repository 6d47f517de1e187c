"""`plain` with a normalisation, and the base of the methods that may have one."""

from dask_rerank.formats.sources import PIECE_BYTES
from dask_rerank.ranking.affinity import AFFINITIES, Affinity
from dask_rerank.ranking.affinity.selection import (
    NormalizedQueries,
    candidates_for,
    store_lists,
    stored_lists,
)
from dask_rerank.ranking.methods.base import Method, Needs
from dask_rerank.ranking.queries import Queries
from dask_rerank.runtime.runner import Job
from dask_rerank.settings import DEFAULT_TOP
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.lists import ListTables

_BATCH_BYTES = 4 * PIECE_BYTES


class Normalized(Method):
    @property
    def depth(self) -> int:
        """How many of each item's smallest Z the method reads."""
        return DEFAULT_TOP

    @property
    def list_length(self) -> int:
        reorders = AFFINITIES[self.settings.affinity].reorders
        return max(
            candidates_for(self.depth) if reorders else self.depth, self.settings.scale_k or 1
        )

    @property
    def affinity(self) -> Affinity:
        catalog = self.index.children.get("affinity", Catalog(self.index.folder))
        return AFFINITIES[self.settings.affinity](self.space, catalog, self.settings)

    @property
    def lists(self) -> ListTables:
        """Each item's smallest Z."""
        return stored_lists(self.affinity) if self.settings.affinity else self.space.neighbors

    def needs(self, count: int) -> Needs:
        if not self.settings.affinity:
            return Needs()
        held, stored = AFFINITIES[self.settings.affinity].extra_bytes(count)
        held += _BATCH_BYTES
        return Needs(held, stored + 8 * count * min(self.depth, count), held)

    def seen(self, queries: Queries) -> Queries:
        if not self.settings.affinity:
            return queries
        return NormalizedQueries(queries.space, queries.own, queries, self.affinity)

    def build(self, job: Job) -> None:
        if self.settings.affinity:
            self.index.child("affinity")
            self.affinity.fit(job)
            store_lists(job, self.affinity, self.depth)
