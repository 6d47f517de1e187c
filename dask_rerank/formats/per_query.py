"""The CSV file of each query's measures."""

import csv
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from dask_rerank.arrays import Array, indices_of, spans
from dask_rerank.formats.escapes import guarded
from dask_rerank.formats.own_files import check_replaceable

_FIRST_COLUMN = "scored_query"
_WRITTEN_ROWS = 2**14


def check_per_query_path(path: Path) -> None:
    check_replaceable(path, f"{_FIRST_COLUMN},", "--per-query")


def write_per_query(
    path: Path, query_ids: Callable[[Array], Array], columns: Mapping[str, Array]
) -> None:
    """A cell is empty where a measure leaves the query out."""
    count = len(next(iter(columns.values())))
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([_FIRST_COLUMN, *columns])
        for span in spans(count, _WRITTEN_ROWS):
            values = np.array([column[span] for column in columns.values()])
            cells = np.where(np.isnan(values), "", values.astype(object))
            ids = [
                guarded(x) if isinstance(x, str) else x
                for x in query_ids(indices_of(span)).tolist()
            ]
            writer.writerows(zip(ids, *cells, strict=True))
