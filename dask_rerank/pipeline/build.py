"""Building an index from a user's data."""

from dataclasses import dataclass
from typing import Any

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.formats.sources import Source
from dask_rerank.knn.layout import store_items
from dask_rerank.knn.lists import store_neighbors
from dask_rerank.knn.metrics import Encoding
from dask_rerank.knn.survey import Surveyed, check_database, survey_database
from dask_rerank.pipeline.inputs import Sources, open_sources
from dask_rerank.pipeline.plan import Plan
from dask_rerank.pipeline.session import Record, Session
from dask_rerank.ranking.methods import Method, bind, method_of
from dask_rerank.ranking.methods.base import items_name
from dask_rerank.runtime.runner import Job
from dask_rerank.settings import Settings
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.versions import FORMAT, digest
from dask_rerank.version import __version__


@dataclass(frozen=True)
class Recipe:
    """Data and settings whose shapes have been checked. Nothing has been read yet."""

    sources: Sources
    settings: Settings
    list_length: int

    @classmethod
    def of(cls, data: Any, settings: Settings, list_length: int | None = None) -> "Recipe":
        sources = open_sources(data, "data")
        if not sources:
            raise InputError("the data is None")
        settings = settings.resolved(len(sources))
        for source, own in zip(sources, settings.descriptors, strict=True):
            check_database(source, own)
        return cls(sources, settings, list_length or unbuilt(settings).list_length)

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
        return digest(
            [fingerprints, recipe.settings.as_json(), recipe.list_length, FORMAT, __version__]
        )

    def run(self, job: Job) -> Catalog:
        return build_method(job, self.find_neighbors(job))

    def find_neighbors(self, job: Job) -> Catalog:
        settings = self.recipe.settings
        index = Catalog(job.work / "index", {"settings": settings.as_json()})
        for number, own in enumerate(settings.descriptors):
            name = items_name(number)
            items, data, sample = index.child(name), self.data[number], self.samples[number]
            store_items(job.within(f"{name}/layout"), items, data, sample, own.seed)
            store_neighbors(job.within(f"{name}/lists"), items, self.recipe.list_length, own)
        return index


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
