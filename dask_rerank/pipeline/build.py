"""Building an index from a user's data, and publishing it as a new version."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dask_rerank.arrays import Array
from dask_rerank.errors import ConflictError, DamagedError, StorageError
from dask_rerank.formats.sources import Source, open_source
from dask_rerank.knn.layout import store_items
from dask_rerank.knn.lists import store_neighbors
from dask_rerank.knn.survey import Surveyed, check_database, survey_database
from dask_rerank.pipeline.chunks import find_damage, link, require_whole
from dask_rerank.pipeline.plan import Plan
from dask_rerank.pipeline.session import Record, Session
from dask_rerank.ranking.methods import METHODS, Method, method_of
from dask_rerank.runtime.runner import Job
from dask_rerank.settings import Settings
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder, Location
from dask_rerank.storage.ownership import check_apart
from dask_rerank.storage.versions import FORMAT, Pointer, Retention, Versions, digest
from dask_rerank.version import __version__


@dataclass(frozen=True)
class Recipe:
    """Data and settings whose shapes have been checked. Nothing has been read yet."""

    source: Source
    settings: Settings
    list_length: int

    @classmethod
    def of(cls, data: Any, settings: Settings, list_length: int | None = None) -> "Recipe":
        settings = settings.resolved()
        source = open_source(data, "data")
        check_database(source, settings)
        return cls(source, settings, list_length or _unbuilt(settings).list_length)

    @property
    def method(self) -> Method:
        return _unbuilt(self.settings)

    def plan(self) -> Plan:
        plan = Plan().neighbors(self.source, self.method, self.list_length)
        return plan.graph(len(self.source), self.method)

    def survey(self, session: Session) -> "Build":
        return Build(
            self, *survey_database(session.runner, session.adopt(self.source), self.settings)
        )


@dataclass(frozen=True)
class Build:
    recipe: Recipe
    data: Surveyed
    sample: Array

    @property
    def key(self) -> str:
        """Stands for everything that decides the index."""
        recipe = self.recipe
        parts = [self.data.fingerprint, recipe.settings.as_json(), recipe.list_length]
        return digest([*parts, FORMAT, __version__])

    def run(self, job: Job) -> Catalog:
        settings = self.recipe.settings
        index = Catalog(job.work / "index", {"settings": settings.as_json()})
        items = index.child("items")
        store_items(job.within("items"), items, self.data, self.sample, settings.seed)
        store_neighbors(job.within("neighbors"), items, self.recipe.list_length, settings)
        if len(self.data) > 1:
            method_of(index).build(job.within("method"))
        return index


def describe(index: Catalog) -> Record:
    method = method_of(index)
    effort = method.space.items.facts["effort"]
    graph = index.children.get("graph")
    return {
        "items": len(method.space),
        "dimensions": method.space.encoding.width,
        "settings": index.facts["settings"],
        "exact": effort["probes"] is None,
        "recall": effort["recall"],
        "edges": graph.facts["edges"] if graph else 0,
    }


def build_index(
    session: Session,
    recipe: Recipe,
    location: Location,
    retention: Retention,
    dry_run: bool = False,
) -> Record:
    versions = Versions(Folder.at(location))
    check_apart(versions.folder, [recipe.source.place])
    versions.check_writable()
    plan = recipe.plan().reserve(session.runner)
    if dry_run:
        return plan.describe(session.runner)
    base = versions.pointer()
    build = recipe.survey(session)
    return publish(session, versions, base, build.key, build.run, retention)


def publish(
    session: Session,
    versions: Versions,
    base: Pointer,
    key: str,
    make: Callable[[Job], Catalog],
    retention: Retention,
) -> Record:
    """Make the version that ``key`` stands for the current one, unless it already is."""

    def run(job: Job) -> None:
        staged = make(job)
        if session.resumed:
            require_whole(session.runner, staged)
        versions.publish(
            base, link(session.runner, staged, versions.new_version(base)), key, retention
        )

    status = "unchanged"
    if not _is_current(session, versions, base, key):
        status = "published"
        try:
            session.resume(versions.work(base, key), run)
        except (ConflictError, DamagedError, StorageError) as error:
            # A job that publishes first deletes the scratch data of those that it has beaten.
            now = versions.pointer()
            if now.generation == base.generation:
                raise
            versions.sweep()
            if now.entry()["key"] != key:
                raise versions.conflict(now) from error
    versions.sweep()
    entry = next(old for old in reversed(versions.published().history) if old["key"] == key)
    facts = describe(versions.open(entry))
    record = session.record(
        status=status, index=str(versions.folder), version=entry["name"], **facts
    )
    versions.record_run(record)
    return record


def _is_current(session: Session, versions: Versions, base: Pointer, key: str) -> bool:
    if base.current is None or base.entry()["key"] != key:
        return False
    try:
        return not find_damage(session.runner, versions.open(base.entry()), metadata=True)
    except DamagedError:
        return False


def _unbuilt(settings: Settings) -> Method:
    return METHODS[settings.method](Catalog(Folder.in_memory()), settings)
