"""The job that copies features from any format into a Zarr group."""

from functools import partial
from typing import Any

import numpy as np

from dask_rerank.arrays import Array, power_of_two, spans
from dask_rerank.evaluation.labels import Labels
from dask_rerank.formats.ids import encoded
from dask_rerank.formats.sources import Source
from dask_rerank.knn.survey import check_table
from dask_rerank.pipeline.chunks import link
from dask_rerank.pipeline.inputs import places_of
from dask_rerank.pipeline.plan import Plan
from dask_rerank.pipeline.roster import LabelOrder, Roster
from dask_rerank.pipeline.session import Record, Session
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder, Location
from dask_rerank.storage.names import ITEM_NAMES, Names
from dask_rerank.storage.ownership import check_apart
from dask_rerank.storage.results import FEATURES, Output
from dask_rerank.storage.table import Table

_CHUNK_BYTES = 4 * 2**20


def convert(
    session: Session,
    source: Source,
    out: Location,
    labels: Source | None,
    order: LabelOrder | None,
) -> Record:
    check_table(source)
    output = Output(Folder.at(out), FEATURES)
    check_apart(output.folder, places_of([source] if labels is None else [source, labels]))
    output.check_writable()
    Plan().reading(source).reserve(session.runner)
    roster = Roster.of([source])
    classes = None if labels is None else joined_classes(roster, labels, order, len(source))
    told = {"metric": source.metric, "columns": source.columns, "by_class": source.by_class}
    with output.locked():
        output.sweep()
        try:
            staged = Catalog(output.work("converting"), {"source": told})
            session.check_shared(staged.folder)
            _copy_features(session, source, staged)
            roster.store(staged, ITEM_NAMES)
            if classes is not None:
                Names.write(staged, "labels", classes)
        except BaseException:
            output.sweep()
            raise
        return commit_features(
            session,
            output,
            staged,
            items=len(source),
            dimensions=source.shape[1],
            ids=roster.ids is not None,
            inputs={"data": [source.address]},
        )


def commit_features(session: Session, output: Output, staged: Catalog, **facts: Any) -> Record:
    """Replace the output, which must be locked, and return the run's record."""
    output.withdraw()
    link(session.runner, staged, output.folder)
    record = staged.facts["run"] = session.record(out=str(output.folder), **facts)
    output.announce(staged)
    output.sweep()
    return record


def joined_classes(roster: Roster, given: Source, order: LabelOrder | None, count: int) -> Array:
    """A label for each row, in the form that is stored."""
    labels = roster.join(given, order)
    Labels(labels).check_shape(count, "items")
    values = labels.read().ravel()
    return values if values.dtype.kind in "biuf" else encoded(values, labels.name)


def _copy_features(session: Session, source: Source, staged: Catalog) -> None:
    dtype = source.dtype if source.dtype.itemsize <= 8 else np.dtype(float)  # Zarr has no wider
    chunk_rows = power_of_two(_CHUNK_BYTES / source.row_bytes, 1, 2**20)
    table = staged.create(FEATURES, source.shape, dtype.name, chunk_rows)
    parts = spans(len(source), chunk_rows * max(1, source.piece_rows // chunk_rows))
    in_order = source.streamed or source.is_held
    copy = partial(_copy_rows, source if in_order else session.adopt(source), table)
    session.runner.map("convert", copy, parts, on_driver=in_order)


def _copy_rows(source: Source, table: Table, rows: slice) -> None:
    table.write(rows.start, source.read(rows))
