"""The stage that reads and checks every mesh, and keeps it posed in scratch space.

A model is kept under the hash of its file, so mending, adding or renaming one costs the others
nothing.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn
from unicodedata import category

from dask_rerank.arrays import Array, spans
from dask_rerank.errors import DamagedError, InputError, MemoryLimitError
from dask_rerank.runtime.memory import MB, Budget, format_size, limit_for
from dask_rerank.runtime.runner import Runner
from dask_rerank.settings import MAX_ID_BYTES
from dask_rerank.shapes.folder import MAX_FILE_BYTES
from dask_rerank.shapes.mesh import Mesh, MeshError, is_flat
from dask_rerank.shapes.reading import MeshFile
from dask_rerank.shapes.recipe import DESCRIPTOR_VERSION
from dask_rerank.storage.bundles import read_bundle, write_bundle
from dask_rerank.storage.folder import Folder

Faults = dict[str, str]  # from a model's name to why it cannot be used

_TASK_FILES = 32
_PARSING_GROWTH = 40  # bytes of memory for each byte of a file
_TRIANGLE_BYTES = 600
_MOST_NAMED = 20


class _Read(NamedTuple):
    key: str
    size: int
    reused: bool
    is_flat: bool


@dataclass(frozen=True)
class Batch:
    """The models of one task, loaded one at a time."""

    store: Folder
    keys: list[str]

    def __iter__(self) -> Iterator[Mesh]:
        return (Mesh(**read_bundle(self.store, key)) for key in self.keys)


@dataclass(frozen=True)
class Models:
    """``names`` and ``keys`` are of those that can be used. ``largest_bytes`` renders any one."""

    store: Folder
    names: list[str]
    keys: list[str]
    faults: Faults
    flat: list[str]
    reused: int
    largest_bytes: int

    def batches(self, size: int, rows: Array | None = None) -> list[Batch]:
        keys = self.keys if rows is None else [self.keys[row] for row in rows]
        return [Batch(self.store, keys[part]) for part in spans(len(keys), size)]


def check_names(names: list[str]) -> tuple[list[str], Faults]:
    """Those that can be ids, and the others."""
    odd = {
        name
        for name in names
        if any(category(letter) == "Cs" for letter in name) or len(name.encode()) > MAX_ID_BYTES
    }
    cause = f"has a path that is not UTF-8, or is longer than {MAX_ID_BYTES:,} bytes"
    faults = {name.encode(errors="backslashreplace").decode(): cause for name in odd}
    return [name for name in names if name not in odd], faults


def read_models(runner: Runner, root: Path, names: list[str], store: Folder) -> Models:
    size, largest = max(((_size(root / name), name) for name in names), default=(0, ""))
    runner.reserve(64 * MB + _PARSING_GROWTH * size, f"reading {largest!r}")
    if size and not runner.scheduler.in_process:  # or each model would be reported as missing
        runner.scheduler.check_shared(Folder.at(root), largest)
    parts = [names[part] for part in spans(len(names), _TASK_FILES)]
    done = runner.map("read meshes", partial(_read_files, root, store, runner.budget), parts)
    found = dict(zip(names, (outcome for part in done for outcome in part), strict=True))
    good = {name: read for name, read in found.items() if isinstance(read, _Read)}
    return Models(
        store,
        list(good),
        [read.key for read in good.values()],
        {name: fault for name, fault in found.items() if isinstance(fault, str)},
        [name for name, read in good.items() if read.is_flat],
        sum(read.reused for read in good.values()),
        4 * max((read.size for read in good.values()), default=0),
    )


def refuse_broken(faults: Faults, models: Models) -> NoReturn:
    usable = len(models.names)
    named = [f"{name!r} {faults[name]}" for name in sorted(faults)[:_MOST_NAMED]]
    more = [f"and {len(faults) - len(named):,} more"] * (len(faults) > len(named))
    remedy = ". Mend or remove them, or give --skip-broken; the work on the others is kept"
    remedy += "".join(f". {name!r} is flat, but can be used" for name in models.flat[:_MOST_NAMED])
    raise InputError(
        f"{len(faults):,} of {len(faults) + usable:,} meshes cannot be used: "
        f"{'; '.join(named + more)}{remedy * bool(usable)}"
    )


def _size(path: Path) -> int:
    """Of a file that will be parsed."""
    with suppress(OSError):
        if path.is_file() and (size := path.stat().st_size) <= MAX_FILE_BYTES:
            return size
    return 0


def _read_files(root: Path, store: Folder, budget: Budget, names: list[str]) -> list[_Read | str]:
    outcomes = list[_Read | str]()
    for name in names:
        try:
            admit = partial(_check_room, budget, name)
            outcomes.append(_read_file(MeshFile.read(root, name), store, admit))
        except MeshError as error:
            outcomes.append(str(error))
    return outcomes


def _check_room(budget: Budget, name: str, triangles: int) -> None:
    """A scene can repeat its parts or keep them in other files, so its size does not tell."""
    if (needed := triangles * _TRIANGLE_BYTES) > budget.task_bytes:
        raise MemoryLimitError(
            f"the {triangles:,} triangles of {name!r} need --memory-limit "
            f"{format_size(limit_for(2 * needed, budget.threads))}, or fewer --threads"
        )


def _read_file(file: MeshFile, store: Folder, admit: Callable[[int], None]) -> _Read:
    key = f"{DESCRIPTOR_VERSION}-{file.fingerprint}"
    try:
        kept, reused = read_bundle(store, key), True
    except DamagedError:
        kept, reused = write_bundle(store, key, file.model(admit)._asdict()), False
    return _Read(key, sum(values.nbytes for values in kept.values()), reused, is_flat(Mesh(**kept)))
