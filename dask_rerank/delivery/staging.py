"""An output that is written beside its place and then renamed, so that it is whole or absent."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from dask_rerank.errors import ConflictError, InputError, StorageError
from dask_rerank.storage.folder import Folder, Location
from dask_rerank.storage.ownership import WORK


def path_on_disk(location: Location) -> Path:
    path = Folder.at(location).on_disk
    if path is None:
        raise InputError(f"the output {location} must be on a disk; copy it to S3 afterwards")
    if not path.parent.is_dir():
        raise InputError(f"the folder {path.parent} does not exist")
    return path


@dataclass(frozen=True)
class Staging:
    """Tasks add files to ``new``, which then takes the place of ``target``."""

    target: Path
    work: Path

    @property
    def new(self) -> Path:
        return self.work / "new"

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        """A file that gets its name when it is complete, so that a task may run twice at once."""
        draft = self.work / uuid.uuid4().hex
        with _writing(self.target):
            with draft.open("wb") as file:
                yield file
            draft.replace(self.new / name)

    def commit(self, only: str | None = None) -> None:
        """Publish the file of this name, or else the folder."""
        Folder.at(self.new).flush()
        made, old = self.new / (only or ""), self.work / "old"
        with _writing(self.target):
            try:
                # Only a file can replace a file in one step.
                if self.target.exists() and (made.is_dir() or self.target.is_dir()):
                    self.target.rename(old)
                made.replace(self.target)
            finally:
                if old.exists() and not self.target.exists():
                    old.rename(self.target)
        Folder.at(self.target).flush(deep=False)


@contextmanager
def staged(target: Path) -> Iterator[Staging]:
    """Keep other jobs from the target, and clear away what a killed one left."""
    hidden = target.with_name(f".{target.name}{WORK}")
    lock, staging = FileLock(hidden / "lock"), Staging(target, hidden / "files")
    with _writing(target):
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise ConflictError(f"another job is writing to {target}") from None
    try:
        shutil.rmtree(staging.work, ignore_errors=True)
        with _writing(target):
            staging.new.mkdir(parents=True)
        yield staging
    finally:
        shutil.rmtree(hidden, ignore_errors=True)
        lock.release()


@contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot write {target}: {error.strerror or error}") from error
