"""The formats that `export` writes."""

from dask_rerank.delivery.writers.arrays import Npz
from dask_rerank.delivery.writers.base import Writer
from dask_rerank.delivery.writers.contests import Shrec, Trec, Udlf
from dask_rerank.delivery.writers.parquet import Parquet
from dask_rerank.delivery.writers.tables import Csv, JsonLines

WRITERS: dict[str, type[Writer]] = {
    "parquet": Parquet,
    "csv": Csv,
    "jsonl": JsonLines,
    "npz": Npz,
    "trec": Trec,
    "udlf": Udlf,
    "shrec": Shrec,
}
