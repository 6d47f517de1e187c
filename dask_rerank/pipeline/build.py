"""Building an index from a user's data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.formats.sources import Source
from dask_rerank.knn.layout import store_items
from dask_rerank.knn.lists import store_neighbors
from dask_rerank.knn.metrics import Encoding
from dask_rerank.knn.survey import Surveyed, check_database, survey_database
from dask_rerank.pipeline.inputs import Sources, open_sources, with_metrics
from dask_rerank.pipeline.plan import Plan
from dask_rerank.pipeline.roster import Roster, check_columns
from dask_rerank.pipeline.session import Record, Session
from dask_rerank.ranking.methods import Method, bind, method_of
from dask_rerank.ranking.methods.base import items_name
from dask_rerank.runtime.runner import Job
from dask_rerank.settings import Settings
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.names import ITEM_NAMES
from dask_rerank.storage.versions import FORMAT, digest
from dask_rerank.version import __version__


@dataclass(frozen=True)
class Recipe:
    """Data and settings whose shapes have been checked. Only the ids have been read."""

    sources: Sources
    settings: Settings
    list_length: int
    roster: Roster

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
        sources = open_sources(data, "data", ids, beside)
        if not sources:
            raise InputError("the data is None")
        settings = with_metrics(settings, sources).resolved(len(sources))
        for source, own in zip(sources, settings.descriptors, strict=True):
            _check_square(source, own)
            check_database(source, own)
        length = list_length or unbuilt(settings).list_length
        recipe = cls(sources, settings, length, Roster.of(sources))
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

    def plan(self) -> Plan:
        plan = Plan()
        for source, own in self.descriptors:
            plan.reading(source).neighbors(len(source), source.shape[1], own, self.list_length)
        return plan.graph(len(self), self.method)

    def survey(self, session: Session) -> "Build":
        found = [
            survey_database(session.runner, session.adopt(s), own) for s, own in self.descriptors
        ]
        return Build(self, *zip(*found, strict=True))


@dataclass(frozen=True)
class Build:
    recipe: Recipe
    data: tuple[Surveyed, ...]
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
            items, data, sample = index.child(name), self.data[number], self.samples[number]
            store_items(job.within(f"{name}/layout"), items, data, sample, own.seed)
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


def build_method(job: Job, index: Catalog) -> Catalog:
    method = method_of(index)
    if len(method.space) > 1:
        method.build(job.within("method"))
    return index


def describe(index: Catalog) -> Record:
    method = method_of(index)
    efforts = [space.items.facts["effort"] for space in method.spaces]
    graph, fusion, affinity = map(index.children.get, ("graph", "fusion", "affinity"))
    extras: Record = index.facts.get("change", {}) | (fusion.facts if fusion else {})
    if affinity and "estimated" in affinity.facts:
        extras["estimated"] = affinity.facts["estimated"]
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
