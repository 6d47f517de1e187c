"""A Zarr group of rankings, neighbours or features, replaced whole or not at all.

A job stages its tables in the group's scratch folder. To commit, it removes the group's
metadata, links the chunks into place and writes the metadata last. A reader thus finds the
old output, the new one or no Zarr group, and running the job again finishes a cut commit.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, Literal

from filelock import FileLock, Timeout

from dask_rerank.errors import ConflictError, DamagedError, InputError
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.lease import Lease
from dask_rerank.storage.names import ITEM_NAMES, QUERY_NAMES
from dask_rerank.storage.ownership import WORK, check_owned
from dask_rerank.storage.table import METADATA, write_group
from dask_rerank.storage.versions import POINTER

FORMAT = 1
Kind = Literal["results", "neighbors"]
FEATURES: Final = "features"  # the kind that `convert` writes, and its main table
VALUES: dict[Kind, str] = {"results": "scores", "neighbors": "distances"}
_ATTRIBUTE = "dask_rerank"
_LOCK = "lock"
_OF_EXTRACT = ("starts", "words", "counts", "branches", "leaves", "leaf_starts")


@dataclass(frozen=True)
class Output:
    folder: Folder
    kind: Kind | Literal["features"]

    @property
    def table_names(self) -> tuple[str, ...]:
        if self.kind == FEATURES:
            return FEATURES, "labels", ITEM_NAMES, *_OF_EXTRACT
        return "indices", "scores", "distances", "chosen", "item_ids", ITEM_NAMES, QUERY_NAMES

    def is_finished(self) -> bool:
        return self._described().get("kind") == self.kind

    def check_writable(self) -> None:
        finished = METADATA in self.folder.names() and self.is_finished()
        check_owned(self.folder, self.kind, (METADATA, *self.table_names), finished=finished)

    def open(self) -> Catalog:
        if self.folder.on_disk and not self.folder.on_disk.exists():
            raise InputError(f"{self.folder} does not exist")
        described = self._described()
        if not described or (described["kind"] == FEATURES) != (self.kind == FEATURES):
            state = "an unfinished run; run its command again" if self._started() else "no results"
            raise InputError(f"{self.folder} holds {state}")
        if described["format"] > FORMAT:
            raise InputError(
                f"{self.folder} has results format {described['format']}, and this release reads "
                f"up to {FORMAT}; upgrade dask-rerank"
            )
        return Catalog.from_json(self.folder, described)

    def work(self, name: str) -> Folder:
        return self.folder / WORK / name

    def locked(self) -> AbstractContextManager[None]:
        """Keep other jobs out, with a lock that does not outlive a dead holder."""
        return self._file_locked() if self.folder.on_disk else self._leased()

    @contextmanager
    def _leased(self) -> Iterator[None]:
        if not self._lease.acquire():
            raise self._conflict()
        try:
            yield
        except DamagedError:
            self._require_lock()  # a job that takes over deletes this one's scratch data
            raise
        finally:
            self._lease.release()

    @contextmanager
    def _file_locked(self) -> Iterator[None]:
        lock = FileLock(str(self.work(_LOCK)))
        with self.folder.reporting("write"):
            try:
                lock.acquire(blocking=False)
            except Timeout:
                raise self._conflict() from None
        try:
            yield
        finally:
            if (self.folder / WORK).names() == [_LOCK]:
                (self.folder / WORK).delete_all()
                self.folder.delete_if_empty()
            lock.release()

    def sweep(self, keep: str | None = None) -> None:
        """Delete the scratch data of earlier jobs, except for the folder named ``keep``."""
        for name in set((self.folder / WORK).names()) - {_LOCK, keep}:
            self.work(name).delete_all()

    def withdraw(self) -> None:
        """Begin a commit."""
        self._require_lock()
        self.folder.delete(METADATA)
        for name in self.table_names:
            (self.folder / name).delete(METADATA)
            (self.folder / name).delete_all()

    def announce(self, staged: Catalog) -> Catalog:
        """End a commit, once the chunks are in place."""
        try:
            self._require_lock()
        except ConflictError:
            self.folder.delete(METADATA)  # our chunks may lie among the other job's
            raise
        catalog = Catalog.from_json(self.folder, staged.as_json())
        for table in catalog.all_tables():
            table.write_metadata()
            table.folder.flush()
        described = {"format": FORMAT, "kind": self.kind} | catalog.as_json()
        write_group(self.folder, {_ATTRIBUTE: described})
        self.folder.flush(deep=False)
        return catalog

    @cached_property
    def _lease(self) -> Lease:
        return Lease(self.folder / WORK, _LOCK)

    def _require_lock(self) -> None:
        if not self.folder.on_disk and not self._lease.renew():
            raise self._conflict()

    def _conflict(self) -> ConflictError:
        return ConflictError(f"another job is writing to {self.folder}")

    def _started(self) -> bool:
        names = self.folder.names()
        return WORK in names and POINTER not in names

    def _described(self) -> dict[str, Any]:
        if self.folder.exists(METADATA):
            with suppress(DamagedError, KeyError, TypeError):
                return dict(self.folder.read_json(METADATA)["attributes"][_ATTRIBUTE])
        return {}
