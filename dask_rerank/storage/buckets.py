"""Records sorted into buckets through the store, so that none passes through the driver.

A task writes one object, a *run*, that holds a checksummed segment for each bucket. A bucket
is read back as one range of each run, so objects grow with tasks and not with tasks x buckets.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from dask_rerank.arrays import Array, offsets_of
from dask_rerank.errors import DamagedError
from dask_rerank.storage.checksums import CHECKSUM_BYTES, checksum, verified
from dask_rerank.storage.folder import Folder


def records_of(**columns: Array) -> Array:
    """Put equally long columns side by side, as one structured array."""
    dtype = [(name, values.dtype, values.shape[1:]) for name, values in columns.items()]
    records = np.empty(len(next(iter(columns.values()))), dtype)
    for name, values in columns.items():
        records[name] = values
    return records


def take_records(records: Array, order: Array, out: Array | None = None) -> Array:
    """Copies them whole, where indexing would go field by field."""
    opaque = f"V{records.itemsize}"
    target = None if out is None else out.view(opaque)
    return np.asarray(records.view(opaque).take(order, out=target, mode="clip")).view(records.dtype)


def write_run(folder: Folder, task: int, run: int, records: Array, labels: Array) -> Array:
    """Store the records by label, and return a row for each segment.

    Its columns are: label, task, run, first byte, records.
    """
    order = np.argsort(labels.astype(np.uint16), kind="stable")
    counts = np.bincount(labels)
    used = np.flatnonzero(counts)
    counts = counts[used]
    starts = offsets_of(counts * records.itemsize + CHECKSUM_BYTES)
    data = np.empty(starts[-1], np.uint8)
    for (start, stop), (first, last) in zip(
        pairwise(starts), pairwise(offsets_of(counts)), strict=True
    ):
        body = data[start : stop - CHECKSUM_BYTES]
        take_records(records, order[first:last], body)
        data[stop - CHECKSUM_BYTES : stop] = list(checksum(body))
    if len(data):
        folder.write(f"{task}.{run}", data.data)
    return np.stack(np.broadcast_arrays(used, task, run, starts[:-1], counts), axis=1)


@dataclass(frozen=True)
class Bucket:
    """The segments that share a label, in the order of the tasks that wrote them."""

    folder: Folder
    dtype: np.dtype[Any]
    segments: Array  # task, run, first byte, records

    def __len__(self) -> int:
        return int(self.segments[:, 3].sum())

    def read(self) -> Array:
        records = np.empty(len(self), self.dtype)
        data, size = records.view(np.uint8), self.dtype.itemsize
        ranges = [
            (f"{task}.{run}", start, count * size + CHECKSUM_BYTES)
            for task, run, start, count in self.segments.tolist()
        ]
        filled = 0
        for (name, _, length), segment in zip(ranges, self.folder.read_ranges(ranges), strict=True):
            if len(segment) != length:
                raise DamagedError(f"{self.folder / name} is cut short")
            body = verified(segment, self.folder, name)
            data[filled : filled + len(body)] = np.frombuffer(body, np.uint8)
            filled += len(body)
        return records

    def read_in_order(self, field: str) -> Array:
        records = self.read()
        return take_records(records, np.argsort(records[field]))

    def emptied(self) -> "Bucket":
        return replace(self, segments=self.segments[:0])

    def pieces(self, records: int) -> Iterator["Bucket"]:
        """Consecutive parts with at most this many records, or with one larger segment."""
        first = held = 0
        for number, count in enumerate(self.segments[:, 3].tolist()):
            if held and held + count > records:
                yield replace(self, segments=self.segments[first:number])
                first, held = number, 0
            held += count
        if held:
            yield replace(self, segments=self.segments[first:])


def collect(folder: Folder, dtype: np.dtype[Any], segments: Array, count: int) -> list[Bucket]:
    """Turn the rows that `write_run` returned into ``count`` buckets."""
    ordered = segments[np.argsort(segments[:, 0], kind="stable")]
    starts = np.searchsorted(ordered[:, 0], np.arange(count + 1))
    return [Bucket(folder, dtype, ordered[first:last, 1:]) for first, last in pairwise(starts)]
