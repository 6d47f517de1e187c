"""Users' files on S3, and read by workers in other processes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dask_rerank import Resources, convert, run
from dask_rerank.formats.opening import open_source
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.names import decoded
from tests import oracle
from tests.inputs.files import IDS, LABELS, ROWS, WRITERS, frame


def test_files_and_shards_on_s3(bucket, tmp_path):
    for name, write in WRITERS.items():
        write(tmp_path / name, ROWS)
        Folder.at(bucket).write(name, (tmp_path / name).read_bytes())
        assert_array_equal(open_source(f"{bucket}/{name}", "data").read(slice(9, 40)), ROWS[9:40])
    for number, rows in ((9, slice(0, 30)), (10, slice(30, 70))):
        shard = frame(id=IDS)[rows].to_parquet()
        Folder.at(bucket).write(f"shards/part-{number}.parquet", shard)
    convert(f"{bucket}/shards", f"{bucket}/items")
    for name in ("shards/part-*.parquet:f*", "items"):
        source = open_source(f"{bucket}/{name}", "data")
        assert_array_equal(source.read(), ROWS)
        assert decoded(source.ids()).tolist() == IDS


def test_workers_get_a_streamed_table_and_its_text_labels(tmp_path):
    path, names = tmp_path / "items.csv", np.array(["ant", "bee", "cow", "doe"])
    frame(id=IDS, label=names[LABELS]).to_csv(path)
    options = {"method": "plain", "measures": ["p@5"], "resources": Resources(workers=1)}
    record = run(path, tmp_path / "out", labels=path, **options)
    nearest = oracle.nearest(oracle.distances(ROWS), 5)
    assert record["after"]["p@5"] == pytest.approx(np.mean(LABELS[nearest] == LABELS[:, None]))
