"""A place that holds objects: a folder on disk, an S3 prefix or part of this process's memory."""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
from obstore.store import LocalStore, MemoryStore, S3Store

from dask_rerank.errors import DamagedError, InputError, StorageError
from dask_rerank.storage import s3, traffic

Item = TypeVar("Item")
Value = TypeVar("Value")
Backend = LocalStore | MemoryStore | S3Store
Location = str | os.PathLike[str]

_DISK, _MEMORY = "", "memory:/"
_PARALLEL_REQUESTS = 16


@cache
def _backend(root: str) -> Backend:
    if root == _DISK:
        return LocalStore()
    if root == _MEMORY:
        return MemoryStore()
    return s3.open_bucket(root.removeprefix("s3://"))


@dataclass(frozen=True)
class Folder:
    """It is only an address, so it travels to workers cheaply. Each write is atomic."""

    root: str
    path: str

    @classmethod
    def at(cls, location: Location) -> "Folder":
        text = os.fspath(location)
        if not text:
            raise InputError("the path is empty")
        if "://" not in text:
            return cls(_DISK, Path(text).expanduser().resolve().as_posix().lstrip("/"))
        url = urlsplit(text)
        if "@" in text or url.query:
            raise InputError("credentials belong in the environment, not in a URL")
        if url.scheme != "s3" or not url.netloc:
            raise InputError(f"{text}: only paths and s3:// URLs can be used")
        return cls(f"s3://{url.netloc}", url.path.strip("/"))

    @classmethod
    def in_memory(cls) -> "Folder":
        return cls(_MEMORY, uuid.uuid4().hex)

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.root, self.key(name))

    def __str__(self) -> str:
        return f"{self.root}/{self.path}"

    @property
    def backend(self) -> Backend:
        return _backend(self.root)

    @property
    def on_disk(self) -> Path | None:
        return Path(str(self)) if self.root == _DISK else None

    def key(self, name: str) -> str:
        return f"{self.path}/{name}".strip("/")

    def contains(self, other: "Folder") -> bool:
        return f"{other}/".startswith(f"{self}".rstrip("/") + "/")

    @contextmanager
    def reporting(self, verb: str, name: str = "") -> Iterator[None]:
        """Turn a store's failure into one line that says what could not be done."""
        try:
            yield
        except FileNotFoundError as error:
            if verb in ("read", "copy"):
                raise DamagedError(f"{self / name} is missing") from error
            raise StorageError(f"cannot {verb} {self / name}: not found") from error
        except (BaseError, OSError) as error:
            cause = " ".join(s3.cause_in(str(error).split("\n\nDebug source")[0]).split())
            error.args = (cause,)  # tracebacks and workers' logs show it too
            raise StorageError(f"cannot {verb} {self / name}: {cause}") from error

    def read(self, name: str) -> memoryview:
        with self.reporting("read", name):
            data = memoryview(obstore.get(self.backend, self.key(name)).bytes())
        traffic.count(read=len(data))
        return data

    def each(self, request: Callable[[Item], Value], items: Sequence[Item]) -> Iterator[Value]:
        """A request for each item, in order. Several run at once if the store is remote."""
        if self.root in (_DISK, _MEMORY) or len(items) == 1:
            yield from map(request, items)
            return
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            yield from pool.map(request, items)

    def read_ranges(self, ranges: list[tuple[str, int, int]]) -> Iterator[memoryview]:
        """The bytes of each ``(name, start, length)``, in order."""
        return self.each(self._read_range, ranges)

    def _read_range(self, wanted: tuple[str, int, int]) -> memoryview:
        name, start, length = wanted
        try:
            with self.reporting("read", name):
                data = obstore.get_range(self.backend, self.key(name), start=start, length=length)
        except StorageError as error:
            if len(self.read(name)) < start + length:
                raise DamagedError(f"{self / name} is cut short") from error
            raise
        traffic.count(read=len(data))
        return memoryview(data)

    def write(self, name: str, data: Any) -> None:
        with self.reporting("write", name):
            obstore.put(self.backend, self.key(name), data, use_multipart=False)
        traffic.count(written=len(data))

    def read_tagged(self, name: str) -> tuple[bytes, str | None] | None:
        """An object with the tag that `write_if` takes, or None if there is no such object."""
        with self.reporting("read", name), suppress(FileNotFoundError):
            found = obstore.get(self.backend, self.key(name))
            tag = found.meta["e_tag"]
            return bytes(found.bytes()), tag
        return None

    def write_if(self, name: str, data: bytes, tag: str | None) -> None:
        """Write only if the object still has this tag, or is still absent. Not for disks.

        Read it again to learn the outcome: a retry after a lost reply looks like a refusal.
        """
        mode: Any = {"e_tag": tag} if tag else "create"
        with self.reporting("write", name), suppress(AlreadyExistsError, PreconditionError):
            obstore.put(self.backend, self.key(name), data, mode=mode)

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(bytes(self.read(name)))
        except ValueError as error:
            raise DamagedError(f"{self / name} is not valid JSON") from error

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value, indent=1).encode())

    def exists(self, name: str) -> bool:
        with self.reporting("read", name):
            if self.on_disk:
                return (self.on_disk / name).is_file()
            with suppress(FileNotFoundError):
                return bool(obstore.head(self.backend, self.key(name)))
        return False

    def copy(self, name: str, target: "Folder") -> None:
        """Copy an object within one store. On a disk this is a hard link."""
        try:
            with self.reporting("copy", name):
                obstore.copy(self.backend, self.key(name), target.key(name))
        except StorageError as error:
            if not self.exists(name):  # not every S3 server says so with a 404
                raise DamagedError(f"{self / name} is missing") from error
            raise

    def names(self) -> list[str]:
        """The objects and folders directly inside."""
        with self.reporting("list"):
            if self.on_disk:
                with suppress(FileNotFoundError, NotADirectoryError):
                    return sorted(entry.name for entry in self.on_disk.iterdir())
                return []
            found = obstore.list_with_delimiter(self.backend, self.path)
            # Servers that are built on a file system go on listing a folder once it is empty.
            paths = [p for p in found["common_prefixes"] if any(obstore.list(self.backend, p))]
        paths += [entry["path"] for entry in found["objects"]]
        return sorted(path.rsplit("/", 1)[-1] for path in paths)

    def delete(self, name: str) -> None:
        with self.reporting("delete", name), suppress(FileNotFoundError):
            obstore.delete(self.backend, self.key(name))

    def delete_all(self) -> None:
        if self.on_disk:
            # A task that outlived its job may still be writing here; the next job sweeps up.
            shutil.rmtree(self.on_disk, ignore_errors=True)
            return
        with self.reporting("delete"):
            for batch in obstore.list(self.backend, self.path, chunk_size=1000):
                obstore.delete(self.backend, [entry["path"] for entry in batch])

    def delete_if_empty(self) -> None:
        if self.on_disk:
            with suppress(OSError):
                self.on_disk.rmdir()

    def flush(self, *, deep: bool = True) -> None:
        """Make what was written here survive a power cut. Object stores do so already."""
        if self.on_disk:
            with self.reporting("write"):
                inside = self.on_disk.rglob("*") if deep else self.on_disk.glob("*.json")
                with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
                    list(pool.map(_flush, [*inside, self.on_disk, self.on_disk.parent]))


def _flush(path: Path) -> None:
    with suppress(FileNotFoundError):  # another writer's temporary file
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
