"""The index object: build once, then search, update and inspect."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from dask_rerank.api.answers import Results, read_arrays
from dask_rerank.arrays import Array
from dask_rerank.errors import DamagedError, InputError, SettingsError
from dask_rerank.evaluation.truth import Scope
from dask_rerank.pipeline import jobs
from dask_rerank.pipeline.build import Recipe, describe
from dask_rerank.pipeline.chunks import require_whole
from dask_rerank.pipeline.direct import DirectSearch
from dask_rerank.pipeline.inputs import as_lists, check_index_columns
from dask_rerank.pipeline.judging import Judging
from dask_rerank.pipeline.publish import build_index
from dask_rerank.pipeline.roster import Roster
from dask_rerank.pipeline.search import Request
from dask_rerank.pipeline.selection import Selection
from dask_rerank.pipeline.session import Record, Session, open_session
from dask_rerank.pipeline.update import Change, update_index
from dask_rerank.runtime.runner import Progress
from dask_rerank.settings import (
    DEFAULT_TOP,
    Resources,
    Settings,
    SolverName,
    Top,
    check_count,
    refuse_unknown,
)
from dask_rerank.storage.folder import Folder, Location
from dask_rerank.storage.versions import FORMAT, Retention, Versions

Value = TypeVar("Value")


class Index:
    """One version of a stored index. Get one from `build` or `open`.

    It keeps to its version while newer ones are published, until `refresh` is called or the
    version is pruned. ``record`` is the record of the last build or update through it.
    """

    def __init__(
        self, location: Location, resources: Resources | None, progress: Progress | None
    ) -> None:
        self._versions = Versions(Folder.at(location))
        self._resources, self._progress = resources, progress
        self.record: Record = {}
        self.refresh()

    @classmethod
    def open(
        cls,
        location: Location,
        *,
        resources: Resources | None = None,
        progress: Progress | None = None,
    ) -> "Index":
        """Open the current version of the index in a folder or at an ``s3://`` URL."""
        return cls(location, resources, progress)

    @classmethod
    def build(
        cls,
        data: Any,
        location: Location,
        *,
        ids: Any = None,
        keep: int = Retention.versions,
        keep_hours: float = Retention.hours,
        resources: Resources | None = None,
        progress: Progress | None = None,
        **settings: Any,
    ) -> "Index":
        """Publish a new version, unless the current one has the same data, ids and `Settings`.

        Old versions stay while they are among the ``keep`` newest, or were replaced less than
        ``keep_hours`` ago.
        """
        recipe = Recipe.of(data, Settings(**settings), ids=ids)
        with open_session(resources, progress) as session:
            record = build_index(session, recipe, location, _retention(keep, keep_hours))
        index = cls(location, resources, progress)
        index.record = record
        return index

    @staticmethod
    def plan(
        data: Any,
        location: Location,
        *,
        ids: Any = None,
        resources: Resources | None = None,
        **settings: Any,
    ) -> Record:
        """What `build` would need. Nothing is written."""
        recipe = Recipe.of(data, Settings(**settings), ids=ids)
        with open_session(resources, None) as session:
            return build_index(session, recipe, location, Retention(), dry_run=True)

    def __len__(self) -> int:
        return len(self._catalog.children["items"]["rows"])

    def __repr__(self) -> str:
        return f"<Index {self._versions.folder}, version {self.version}, {len(self):,} items>"

    @property
    def settings(self) -> Settings:
        return Settings(**self._catalog.facts["settings"])

    def refresh(self) -> None:
        """Move to the version that is current now."""
        entry = self._versions.published().entry()
        self.version: str = entry["name"]
        self._catalog = self._versions.open(entry)
        self._direct = DirectSearch(self._catalog, self._resources or Resources())
        self._known: Roster | None = None

    def search(
        self,
        queries: Any = None,
        *,
        query_ids: Any = None,
        top: Top = DEFAULT_TOP,
        solver: SolverName = "local",
        **selection: Any,
    ) -> Results:
        """Rank new queries, or else every item, and return arrays. See `rerank`."""
        search = self._open_search(Request(top, solver), queries, query_ids, selection)

        def find() -> Results:
            roster, selected = self._roster(), self._selecting(search)
            if not search.selection and self._direct.serves(search.queries, search.request):
                check_index_columns(search.queries, self._catalog)
                found = self._direct.search(search.queries, search.request)
            else:
                with open_session(self._resources, self._progress) as session:
                    found = read_arrays(self._search(session, selected)[1])
            scope = Scope.of_index(self._catalog, search.new_queries)
            return Results(*found)._of(scope, roster, selected)

        return self._on_a_kept_version(find)

    def write_results(
        self,
        out: Location,
        queries: Any = None,
        *,
        query_ids: Any = None,
        top: Top = DEFAULT_TOP,
        solver: SolverName = "local",
        metric: str | Sequence[str] | None = None,
        dry_run: bool = False,
        **options: Any,
    ) -> Record:
        """Like `search`, but write to the Zarr group ``out``. See `run`.

        ``metric``, if given, must be the index's. ``options`` are those of `search`, or the ground
        truth and measures.
        """
        used = [str(own.metric) for own in self.settings.descriptors]
        asked = [metric] if isinstance(metric, str) else list(metric or used)
        if asked * (len(used) // len(asked)) != used:
            raise InputError(f"the index uses the metric {', '.join(used)}, not {', '.join(asked)}")
        judging = Judging.taken_from(options)
        search = self._open_search(Request(top, solver), queries, query_ids, options, judging)
        search = replace(search, out=out, dry_run=dry_run)

        def write() -> Record:
            with open_session(self._resources, self._progress) as session:
                return self._search(session, self._selecting(search))[0]

        return self._on_a_kept_version(write)

    def update(
        self,
        add: Any = None,
        ids: Any = None,
        remove: Any = None,
        *,
        keep: int = Retention.versions,
        keep_hours: float = Retention.hours,
    ) -> Record:
        """Publish the current version with some items added, replaced or removed.

        ``add`` holds features and ``ids`` their ids: one that exists is replaced. ``remove`` holds
        ids. If the index was built without ids, an item's id is at first its row in the data,
        and those of added items by default follow the highest ever used. Repeating the latest
        update changes nothing.
        """
        change, retention = Change.of(add, ids, remove), _retention(keep, keep_hours)
        with open_session(self._resources, self._progress) as session:
            self.record = update_index(session, self._versions, change, retention)
        self.refresh()
        return self.record

    def item_ids(self) -> Array:
        """The items' ids, in the order in which `search` lists them as queries."""
        return self._roster().listed(len(self))

    def inspect(self) -> Record:
        """This version's contents, and the versions that the index keeps."""
        pointer = self._versions.published()
        size = sum(len(table) * table.row_bytes for table in self._catalog.all_tables())
        kept = [{key: entry[key] for key in ("name", "published")} for entry in pointer.history]
        facts = {"index": str(self._versions.folder), "format": FORMAT, "version": self.version}
        return facts | describe(self._catalog) | {"bytes": size, "kept": kept}

    def verify(self) -> int:
        """Read every chunk of this version and return their number, or raise `DamagedError`."""
        with open_session(self._resources, self._progress) as session:
            require_whole(session.runner, self._catalog, metadata=True)
        return sum(table.chunk_count for table in self._catalog.all_tables())

    @classmethod
    def rollback(
        cls,
        location: Location,
        to: str | None = None,
        *,
        resources: Resources | None = None,
        progress: Progress | None = None,
    ) -> "Index":
        """Make a kept version current, once it is verified: ``to``, or the one before."""
        versions = Versions(Folder.at(location))
        pointer = versions.published()
        earlier = pointer.history[: pointer.history.index(pointer.entry())]
        if to is None and not earlier:
            raise InputError(f"{versions.folder} keeps no version before {pointer.current}")
        entry = pointer.entry(to) if to else earlier[-1]
        with open_session(resources, progress) as session:
            require_whole(session.runner, versions.open(entry), metadata=True)
            versions.roll_back(pointer, entry["name"])
            versions.record_run(session.record(status="rolled back", version=entry["name"]))
        return cls(location, resources, progress)

    def _roster(self) -> Roster:
        if self._known is None:
            scope = Scope.of_index(self._catalog, None)
            self._known = Roster.stored(scope.item_names, scope.item_ids)
        return self._known

    def _open_search(
        self,
        request: Request,
        queries: Any,
        query_ids: Any,
        options: dict[str, Any],
        judging: Judging | None = None,
    ) -> jobs.Search:
        selection = Selection.taken_from(options)
        refuse_unknown(options)
        length = self._catalog.children["items"].facts["encoding"]["width"] // 2
        queries = as_lists(queries, "queries", self.settings, len(self), length)
        return jobs.Search.of(request, queries, query_ids, judging=judging, selection=selection)

    def _selecting(self, search: jobs.Search) -> jobs.Search:
        if not search.selection:
            return search
        return search.selecting(self._roster(), Scope.of_index(self._catalog, None).id_count)

    def _search(self, session: Session, search: jobs.Search) -> jobs.Finished:
        return jobs.search_index(session, self._catalog, self._versions.folder, search)

    def _on_a_kept_version(self, action: Callable[[], Value]) -> Value:
        """If this version is pruned meanwhile, start again on the current one."""
        while True:
            try:
                return action()
            except DamagedError:
                if any(kept["name"] == self.version for kept in self._versions.published().history):
                    raise
                self.refresh()


def _retention(keep: int, keep_hours: float) -> Retention:
    if not 0 <= keep_hours <= 1e6:
        raise SettingsError(f"--keep-hours must be from 0 to 1,000,000, not {keep_hours}")
    return Retention(check_count("keep", keep, 1), keep_hours)
