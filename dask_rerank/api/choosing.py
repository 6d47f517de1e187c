"""The Python interface for choosing a method with labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dask_rerank.formats.columns import open_column
from dask_rerank.formats.tuned import check_config_path, write_config
from dask_rerank.pipeline import compare as comparing
from dask_rerank.pipeline import tune as tuning
from dask_rerank.pipeline.inputs import as_lists, open_single, with_metrics
from dask_rerank.pipeline.jobs import Search
from dask_rerank.pipeline.judging import Judging, truth_sources
from dask_rerank.pipeline.roster import LabelOrder
from dask_rerank.pipeline.search import Request
from dask_rerank.pipeline.session import Record, open_session
from dask_rerank.runtime.runner import Progress
from dask_rerank.settings import DEFAULT_TOP, Resources, Settings, SolverName, Top, check_choice
from dask_rerank.storage.folder import Location


def compare(
    data: Any,
    labels: Any = None,
    *,
    methods: Sequence[str] = (),
    queries: Any = None,
    ids: Any = None,
    query_ids: Any = None,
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
    source = open_single(data, ids, truth_sources(judging), Settings(**options))
    given = with_metrics(Settings(**options), (source,))
    variants = comparing.settings_for(names, given)
    queries = as_lists(queries, "queries", given, len(source), source.shape[-1] // 2)
    search = Search.of(Request(top, solver), queries, query_ids, judging=judging)
    with open_session(resources, progress) as session:
        return comparing.compare(session, source, variants, search, joint)


def tune(
    data: Any,
    labels: Any,
    out: Location | None = None,
    *,
    ids: Any = None,
    label_order: LabelOrder | None = None,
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
    if label_order is not None:
        check_choice("label_order", label_order, LabelOrder)
    classes = open_column(labels, "labels")
    source = open_single(data, ids, [classes], Settings(**settings))
    given = with_metrics(Settings(**settings), (source,))
    if out is not None:
        check_config_path(Path(out))
    with open_session(resources, progress) as session:
        record = tuning.tune(session, source, classes, given, Request(top), measure, label_order)
    if out is not None:
        write_config(Path(out), record["settings"])
    return record
