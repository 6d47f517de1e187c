"""One file of the user's, on a disk, on S3 or on the web."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, unquote, urlsplit

import obstore
from obstore.exceptions import NotSupportedError
from obstore.store import HTTPStore

from dask_rerank.errors import InputError
from dask_rerank.storage.folder import Folder

_BUFFER_BYTES = 2**20
_LARGEST_DOWNLOAD = 128 * 2**20


class WebFolder(Folder):
    """An ``http://`` or ``https://`` address. It can be read, but not listed."""

    def __truediv__(self, name: str) -> "WebFolder":
        return WebFolder(self.root, self.key(name))

    def __str__(self) -> str:
        return f"{self.root}/{quote(self.path)}"

    @property
    def backend(self) -> Any:
        return _web_store(self.root)

    def names(self) -> list[str]:
        return []


@cache
def _web_store(root: str) -> HTTPStore:
    return HTTPStore.from_url(
        root,
        client_options={"allow_http": root.startswith("http://"), "timeout": timedelta(minutes=10)},
        retry_config={"max_retries": 3},
    )


def place_of(location: str) -> Folder:
    url = urlsplit(location) if location.startswith(("http://", "https://")) else None
    if url is None or "@" in url.netloc or url.query:
        return Folder.at(location)  # which refuses credentials without repeating them
    return WebFolder(f"{url.scheme}://{url.netloc}", unquote(url.path).strip("/"))


@dataclass(frozen=True)
class File:
    """``body`` holds all of a file whose server cannot send parts of it."""

    name: str
    place: Folder
    size: int
    body: bytes | None = field(default=None, repr=False)

    @classmethod
    def at(cls, name: str, place: Folder) -> "File | None":
        if path := place.on_disk:
            return cls(name, place, path.stat().st_size) if path.is_file() else None
        with place.reporting("open"), suppress(FileNotFoundError):
            size = obstore.head(place.backend, place.path)["size"] if place.path else 0
            # Some S3 servers answer for a folder as they would for an empty object.
            return cls(name, place, size, _body(name, place, size)) if size else None
        return None

    @property
    def suffix(self) -> str:
        return suffix_of(self.place.path)

    def open(self) -> BinaryIO:
        if self.place.on_disk:
            return self.place.on_disk.open("rb")
        if self.body is not None:
            return io.BytesIO(self.body)
        return io.BufferedReader(_RemoteFile(self), _BUFFER_BYTES)

    @contextmanager
    def path_or_stream(self) -> Iterator[Path | BinaryIO]:
        """For libraries that read a path faster than a Python object."""
        with self.open() as stream:
            yield self.place.on_disk or stream

    def read(self, start: int, length: int) -> bytes:
        """Up to so many bytes."""
        length = min(length, self.size - start)
        return bytes(next(self.read_ranges([start], length))) if length > 0 else b""

    def read_ranges(self, starts: list[int], length: int) -> Iterator[Any]:
        if self.place.on_disk or self.body is not None:
            with self.open() as stream:
                for start in starts:
                    stream.seek(start)
                    yield stream.read(length)
        else:
            yield from self.place.read_ranges([("", start, length) for start in starts])


def suffix_of(path: str) -> str:
    return Path(path.lower().removesuffix(".gz")).suffix


def _body(name: str, place: Folder, size: int) -> bytes | None:
    if not isinstance(place, WebFolder):
        return None
    with suppress(NotSupportedError):
        obstore.get_range(place.backend, place.path, start=0, length=1)
        return None
    if size > _LARGEST_DOWNLOAD:
        raise InputError(f"the server of {name} cannot send parts of a file; download it first")
    return bytes(place.read(""))


class _RemoteFile(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
