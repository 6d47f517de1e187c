"""An index: immutable versions, and one pointer that is swapped to publish them.

A builder names the pointer that it started from, and the swap fails if that has changed.
"""

import hashlib
import json
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from filelock import FileLock

from dask_rerank.errors import ConflictError, DamagedError, InputError, StorageError
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.ownership import WORK, check_owned

FORMAT = 1
POINTER = "dask-rerank-index.json"
_MANIFEST = "manifest.json"
_VERSIONS, _RUNS = "versions", "runs"
_SWAP_ATTEMPTS = 3


@dataclass(frozen=True)
class Retention:
    """A version is deleted once it is neither among the newest nor recently replaced."""

    versions: int = 2
    hours: float = 24.0


@dataclass(frozen=True)
class Pointer:
    """``history`` lists the kept versions in order of use. Each swap raises ``generation``."""

    generation: int = 0
    current: str | None = None
    history: tuple[dict[str, Any], ...] = ()
    tag: str | None = None

    def entry(self, name: str | None = None) -> dict[str, Any]:
        for entry in self.history:
            if entry["name"] == (name or self.current):
                return entry
        kept = ", ".join(entry["name"] for entry in self.history)
        raise InputError(f"the index has no version {name}; it keeps {kept}")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Versions:
    folder: Folder

    def check_writable(self) -> None:
        finished = POINTER in self.folder.names()
        check_owned(self.folder, "indexes", (POINTER, _VERSIONS, _RUNS), finished=finished)

    def pointer(self) -> Pointer:
        """The pointer as it stands; generation 0 if nothing was ever published."""
        if not self.folder.exists(POINTER):
            return Pointer()
        text, tag = self.folder.read_tagged(POINTER) or (b"", None)
        try:
            stored = json.loads(text)
            if stored["format"] > FORMAT:
                raise InputError(
                    f"{self.folder} has index format {stored['format']}, and this release reads "
                    f"up to {FORMAT}; upgrade dask-rerank"
                )
            if stored.pop("checksum") == digest(stored):
                history = tuple(stored["history"])
                return Pointer(stored["generation"], stored["current"], history, tag)
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
            pass
        raise DamagedError(f"{self.folder / POINTER} fails its checksum")

    def published(self) -> Pointer:
        pointer = self.pointer()
        if pointer.current is None:
            raise InputError(f"{self.folder} holds no published index; run `build` first")
        return pointer

    def open(self, entry: dict[str, Any]) -> Catalog:
        folder = self.version(entry["name"])
        manifest = folder.read_json(_MANIFEST)
        if digest(manifest) != entry["manifest"]:
            raise DamagedError(f"{folder / _MANIFEST} fails its checksum")
        return Catalog.from_json(folder, manifest)

    def version(self, name: str) -> Folder:
        return self.folder / _VERSIONS / name

    def work(self, base: Pointer, key: str) -> Folder:
        """The same job on the same index gets the same folder, and so finds its earlier work."""
        return self.folder / WORK / f"{base.generation + 1:06d}-{key[:16]}"

    def new_version(self, base: Pointer) -> Folder:
        """A folder that no other job, not even the same one run twice, will write to."""
        return self.version(f"{base.generation + 1:06d}-{secrets.token_hex(4)}")

    def publish(self, base: Pointer, catalog: Catalog, key: str, retention: Retention) -> str:
        """Make a new version, whose chunks are in place, the current one. Returns its name."""
        name = catalog.folder.path.rpartition("/")[2]
        catalog.write_metadata()
        catalog.folder.write_json(_MANIFEST, catalog.as_json())
        catalog.folder.flush()
        entry = {"name": name, "key": key, "manifest": digest(catalog.as_json())}
        # After a rollback, the version to fall back on is the one in use, not the one rejected.
        history = sorted(_replacing(base), key=lambda old: old["name"] == base.current)
        history.append(entry | {"published": _now().isoformat()})
        expiry = (_now() - timedelta(hours=retention.hours)).isoformat()
        newest = history[-retention.versions :]
        kept = [old for old in history if old in newest or old.get("replaced", "") > expiry]
        now = self._swap(base, name, kept)
        if all(entry["name"] != name for entry in now.history):
            raise self.conflict(now)
        return name

    def roll_back(self, base: Pointer, name: str) -> None:
        now = self._swap(base, name, _replacing(base))
        if now.current != name:
            raise self.conflict(now)

    def require_unchanged(self, base: Pointer) -> None:
        """Spare a job that has lost already the rest of its work."""
        if (now := self.pointer()).generation != base.generation:
            raise self.conflict(now)

    def record_run(self, record: dict[str, Any]) -> None:
        (self.folder / _RUNS).write_json(f"{_now():%Y%m%dT%H%M%S.%fZ}.json", record)

    def sweep(self) -> None:
        """Delete the versions that were dropped, and the work of jobs that can no longer win."""
        pointer = self.pointer()
        kept = {entry["name"] for entry in pointer.history}
        for parent, spared in ((self.folder / _VERSIONS, kept), (self.folder / WORK, set())):
            for name in parent.names():
                generation = name.partition("-")[0]
                outrun = generation.isdigit() and int(generation) <= pointer.generation
                if outrun and name not in spared:
                    (parent / name).delete_all()

    def _swap(self, base: Pointer, current: str, history: list[dict[str, Any]]) -> Pointer:
        """Try the swap, and return the pointer afterwards: a lost reply can hide a success."""
        generation = base.generation + 1
        stored = {"format": FORMAT, "generation": generation, "current": current}
        stored["history"] = history
        data = json.dumps(stored | {"checksum": digest(stored)}, indent=1).encode()
        failure = StorageError(f"the store keeps refusing to replace {self.folder / POINTER}")
        for _ in range(_SWAP_ATTEMPTS):  # S3 may refuse both sides of a race
            try:
                self._write_if_unchanged(base, data)
            except StorageError as error:
                failure = error
            if (now := self.pointer()).generation != base.generation:
                return now
        raise failure

    def conflict(self, now: Pointer) -> ConflictError:
        return ConflictError(
            f"another job published version {now.current} of {self.folder} first; "
            "run this one again to replace it"
        )

    def _write_if_unchanged(self, base: Pointer, data: bytes) -> None:
        if not self.folder.on_disk:
            self.folder.write_if(POINTER, data, base.tag)
            return
        work = self.folder / WORK
        # The kernel releases this lock when its holder dies.
        with self.folder.reporting("write", POINTER), FileLock(str(work / "lock")):
            if self.pointer().generation == base.generation:
                work.write(POINTER, data)
                work.flush(deep=False)
                (self.folder.on_disk / WORK / POINTER).replace(self.folder.on_disk / POINTER)
                self.folder.flush(deep=False)


def _replacing(base: Pointer) -> list[dict[str, Any]]:
    replaced = {"replaced": _now().isoformat()}
    return [old | replaced if old["name"] == base.current else old for old in base.history]


def _now() -> datetime:
    return datetime.now(UTC)
