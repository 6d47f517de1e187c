"""The Python interface for choosing a method with labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dask_rerank.formats.sources import open_source
from dask_rerank.formats.tuned import check_config_path, write_config
from dask_rerank.pipeline import compare as comparing
from dask_rerank.pipeline import tune as tuning
from dask_rerank.pipeline.inputs import open_single, open_sources
from dask_rerank.pipeline.jobs import Search
from dask_rerank.pipeline.judging import Judging
from dask_rerank.pipeline.search import Request
from dask_rerank.pipeline.session import Record, open_session
from dask_rerank.runtime.runner import Progress
from dask_rerank.settings import DEFAULT_TOP, Resources, Settings, SolverName, Top
from dask_rerank.storage.folder import Location


def compare(
    data: Any,
    labels: Any = None,
    *,
    methods: Sequence[str] = (),
    queries: Any = None,
    top: Top = DEFAULT_TOP,
    solver: SolverName = "local",
    joint: bool = False,
    resources: Resources | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Record:
    """Score plain distance and ``methods``, by default all that apply, from one neighbour search.

    ``options`` are as in `run`. The record's ``methods`` maps each name to its ``measures``, its
    ``gain`` over plain distance and its ``seconds``.
    """
    names = [methods] if isinstance(methods, str) else methods
    options["labels"] = labels
    judging = Judging.required(options)
    variants = comparing.settings_for(names, Settings(**options))
    search = Search(Request(top, solver), open_sources(queries, "queries"), judging=judging)
    with open_session(resources, progress) as session:
        return comparing.compare(session, open_single(data), variants, search, joint)


def tune(
    data: Any,
    labels: Any,
    out: Location | None = None,
    *,
    measure: str | None = None,
    top: Top = DEFAULT_TOP,
    resources: Resources | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Record:
    """Find the best method and settings, which may be plain distance.

    An item without a label has -1, NaN or empty text. The record's ``settings`` can be passed
    to `rerank`, and are written to ``out`` as a file for ``--config``. Its ``held_out`` figures
    come from queries that had no part in the choice.
    """
    sources = open_single(data), open_source(labels, "labels")
    if out is not None:
        check_config_path(Path(out))
    with open_session(resources, progress) as session:
        record = tuning.tune(session, *sources, Settings(**settings), Request(top), measure)
    if out is not None:
        write_config(Path(out), record["settings"])
    return record
