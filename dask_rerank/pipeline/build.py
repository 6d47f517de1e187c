"""Building an index from a user's data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError, SettingsError
from dask_rerank.formats.sources import Source
from dask_rerank.knn.given import store_given
from dask_rerank.knn.layout import store_items
from dask_rerank.knn.lists import store_neighbors
from dask_rerank.knn.metrics import Encoding
from dask_rerank.knn.survey import Surveyed, check_database, survey_database
from dask_rerank.pipeline.inputs import Sources, as_lists, open_sources, with_metrics
from dask_rerank.pipeline.plan import Plan
from dask_rerank.pipeline.roster import Roster, check_columns
from dask_rerank.pipeline.session import Record, Session
from dask_rerank.ranking.methods import Method, bind, method_of
from dask_rerank.ranking.methods.base import items_name
from dask_rerank.ranking.methods.linked import Linked
from dask_rerank.runtime.runner import Job
from dask_rerank.settings import Settings
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.names import ITEM_NAMES
from dask_rerank.storage.versions import FORMAT, digest
from dask_rerank.version import __version__

if TYPE_CHECKING:
    from dask_rerank.knn.sparse_items import SparseItems

_SPARSE_SHARE = 8  # with more than one value in so many, the dense search is faster


@dataclass(frozen=True)
class Recipe:
    """Data and settings whose shapes have been checked. Only the ids have been read."""

    sources: Sources
    settings: Settings
    list_length: int
    roster: Roster
    only_lists: bool  # no method that will use the items needs other distances

    @classmethod
    def of(
        cls,
        data: Any,
        settings: Settings,
        list_length: int | None = None,
        *,
        ids: Any = None,
        beside: Iterable[Source] = (),
    ) -> "Recipe":
        sources = open_sources(as_lists(data, "data", settings), "data", ids, beside)
        if not sources:
            raise InputError("the data is None")
        settings = with_metrics(settings, sources).resolved(len(sources))
        for source, own in zip(sources, settings.descriptors, strict=True):
            _check_square(source, own)
            check_database(source, own)
        length = list_length or unbuilt(settings).list_length
        recipe = cls(sources, settings, length, Roster.of(sources), settings.reads_only_lists)
        for source, names in zip(sources, recipe.column_names, strict=True):
            check_columns(source, names)
        return recipe

    def __len__(self) -> int:
        return len(self.sources[0])

    @property
    def method(self) -> Method:
        return unbuilt(self.settings)

    @property
    def descriptors(self) -> list[tuple[Source, Settings]]:
        return list(zip(self.sources, self.settings.descriptors, strict=True))

    @property
    def outlines(self) -> list[Encoding]:
        """As much of each descriptor's encoding as its shape tells."""
        return [Encoding(str(own.metric), source.shape[1]) for source, own in self.descriptors]

    @property
    def column_names(self) -> list[Sequence[str] | Array | None]:
        """For each descriptor. The columns of a matrix are the items."""
        return [
            self.roster.ids if own.metric == "precomputed" else source.columns
            for source, own in self.descriptors
        ]

    @property
    def stays_sparse(self) -> bool:
        """Otherwise sparse rows are made dense as they are read."""
        [source, *others], settings = self.sources, self.settings
        if others or source.sparse is None or settings.exact is False or not self.only_lists:
            return False
        is_sparse = source.sparse.nnz * _SPARSE_SHARE <= len(source) * source.shape[1]
        return bool(is_sparse) and settings.metric in ("l2", "cosine", "l1")

    def like_data(self, queries: Any) -> Any:
        return as_lists(queries, "queries", self.settings, len(self), self.sources[0].shape[1] // 2)

    def plan(self) -> Plan:
        if "neighbors" in (self.settings.metric, self.sources[0].metric):
            _check_lists(self.sources[0], self.settings)
        plan = Plan().ids(self.roster.ids)
        for source, own in self.descriptors:
            if self.stays_sparse:
                plan.sparse(source.shape, source.sparse.nnz, self.list_length)
            elif own.metric == "neighbors":
                plan.reading(source).given(source, self.list_length)
            else:
                plan.reading(source).neighbors(len(source), source.shape[1], own, self.list_length)
        return plan.graph(len(self), self.method)

    def survey(self, session: Session) -> "Build":
        if self.stays_sparse:
            from dask_rerank.knn.sparse_items import SparseItems

            [source], metric = self.sources, str(self.settings.metric)
            return Build(self, (SparseItems.of(source.name, source.sparse, metric),), ())
        found = [
            survey_database(session.runner, session.adopt(s), own) for s, own in self.descriptors
        ]
        return Build(self, *zip(*found, strict=True))


@dataclass(frozen=True)
class Build:
    recipe: Recipe
    data: "tuple[Surveyed | SparseItems, ...]"
    samples: tuple[Array, ...]

    @property
    def key(self) -> str:
        """Stands for everything that decides the index."""
        fingerprints, recipe = [data.fingerprint for data in self.data], self.recipe
        names = recipe.roster.fingerprint, [source.columns for source in recipe.sources]
        settings = recipe.settings.as_json()
        return digest([fingerprints, names, settings, recipe.list_length, FORMAT, __version__])

    def run(self, job: Job) -> Catalog:
        return build_method(job, self.find_neighbors(job))

    def find_neighbors(self, job: Job) -> Catalog:
        settings = self.recipe.settings
        index = Catalog(job.work / "index", {"settings": settings.as_json()})
        self.recipe.roster.store(index, ITEM_NAMES)
        if any(columns := [source.columns for source in self.recipe.sources]):
            index.facts["columns"] = columns
        for number, own in enumerate(settings.descriptors):
            name = items_name(number)
            items, data, laying = index.child(name), self.data[number], job.within(f"{name}/layout")
            if not isinstance(data, Surveyed):
                data.store(laying, items, self.recipe.list_length, own.seed)
                continue
            if own.metric == "neighbors":
                store_given(laying, items, data, own.seed)
            else:
                store_items(laying, items, data, self.samples[number], own.seed)
            store_neighbors(job.within(f"{name}/lists"), items, self.recipe.list_length, own)
        return index


def _check_square(source: Source, settings: Settings) -> None:
    if settings.metric == "precomputed" and len(source.shape) == 2:
        queries, targets = source.shape
        if queries != targets:
            raise InputError(
                f"{source.name} is {queries} x {targets}, and the data must be a square matrix; "
                f"to re-rank queries x targets, give the {targets} x {targets} matrix of targets "
                "as the data and this one as --queries, or only score it with `evaluate`"
            )


def _check_lists(source: Source, settings: Settings) -> None:
    if settings.metric != source.metric:
        raise SettingsError(f"{source.name} are neighbour lists, so --metric must be neighbors")
    method, longest = unbuilt(settings), source.shape[1] // 2 - 1
    needed = method.depth if isinstance(method, Linked) else 1
    if longest < min(needed, len(source) - 1):
        raise InputError(
            f"these settings need lists of {needed + 1}, and {source.name} has {longest + 1}"
        )


def build_method(job: Job, index: Catalog) -> Catalog:
    method = method_of(index)
    if len(method.space) > 1:
        job.runner.scheduler.release_caches()  # of features, which graphs do not need
        method.build(job.within("method"))
    return index


def describe(index: Catalog) -> Record:
    method = method_of(index)
    efforts = [space.items.facts["effort"] for space in method.spaces]
    graph, fusion, affinity = map(index.children.get, ("graph", "fusion", "affinity"))
    extras: Record = index.facts.get("change", {}) | (fusion.facts if fusion else {})
    if affinity and "estimated" in affinity.facts:
        extras["estimated"] = affinity.facts["estimated"]
    if method.settings.metric == "neighbors":  # nothing is known of how they were found
        extras |= {"exact": False, "recall": None}
    return {
        "items": len(method.space),
        "dimensions": sum(space.encoding.width for space in method.spaces),
        "settings": index.facts["settings"],
        "exact": all(effort["probes"] is None for effort in efforts),
        "recall": min(effort["recall"] for effort in efforts),
        "edges": graph.facts["edges"] if graph else 0,
    } | extras


def unbuilt(settings: Settings) -> Method:
    return bind(Catalog(Folder.in_memory()), settings)
