"""Writing parts of uneven length into a table whose chunks each have one writer."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from dask_rerank.arrays import Array, offsets_of, spans
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.table import Table

Part = TypeVar("Part")

_TASK_BYTES = 32 * 2**20
_TASK_PARTS = 64


def concatenate(
    job: Job,
    step: str,
    table: Table,
    load: Callable[[Part], Array],
    parts: Sequence[Part],
    lengths: Sequence[int],
) -> None:
    starts = offsets_of(list(lengths))
    rows = min(_TASK_BYTES // table.row_bytes, _TASK_PARTS * len(table) // len(parts))
    tasks = []
    for span in spans(len(table), max(1, rows // table.chunk_rows) * table.chunk_rows):
        first = int(np.searchsorted(starts, span.start, side="right")) - 1
        last = int(np.searchsorted(starts, span.stop))
        tasks.append((span, [(int(starts[n]), parts[n]) for n in range(first, last)]))
    job.map(step, partial(_write_span, table, load), tasks)


def _write_span(
    table: Table, load: Callable[[Any], Array], task: tuple[slice, list[tuple[int, Any]]]
) -> None:
    span, parts = task
    values = np.empty((span.stop - span.start, *table.shape[1:]), table.dtype)
    for start, part in parts:
        overlap = load(part)[max(span.start - start, 0) : span.stop - start]
        at = max(start - span.start, 0)
        values[at : at + len(overlap)] = overlap
    table.write(span.start, values)
