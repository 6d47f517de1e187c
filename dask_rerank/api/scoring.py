"""Scoring rankings against ground truth."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from dask_rerank.errors import SettingsError
from dask_rerank.evaluation.summary import Evaluation
from dask_rerank.pipeline import evaluate as evaluating
from dask_rerank.pipeline.judging import Judging
from dask_rerank.pipeline.session import open_session
from dask_rerank.runtime.runner import Progress
from dask_rerank.settings import (
    Resources,
    refuse_unknown,
)


def evaluate(
    results: Any,
    labels: Any = None,
    measures: Sequence[str] = (),
    *,
    baseline: Any = None,
    ids: Any = None,
    query_ids: Any = None,
    metric: str | None = None,
    similarity: bool = False,
    baseline_similarity: bool = False,
    new_queries: bool = False,
    resources: Resources | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Evaluation:
    """Score rankings. The answer is a dict of each measure's mean, and also has ``per_query``.

    Parameters
    ----------
    results, baseline
        `Results`, their stored group, queries x top ids, or a matrix of distances: square, or
        queries x targets. With a baseline, the answer has ``gains`` with confidence intervals.
    labels
        A class label for each item.
    measures
        Names such as ``"map"`` and ``"ndcg@10"``. By default the protocol's, or mAP and precision.
    ids, query_ids
        For rankings that have none, so that ground truth can be joined by id.
    metric
        ``"precomputed"`` says that an array of whole numbers is a matrix, and not ids.
    similarity, baseline_similarity
        That matrix holds similarities.
    new_queries
        The rows of a square matrix are not its columns. ``query_labels`` says so too.
    **options
        ``query_labels``, ``cameras`` and ``query_cameras``; or in place of labels, a list of ids
        for each query as ``relevant`` (or ``easy`` and ``hard``) and ``junk``. ``protocol`` is
        ``"princeton"``, ``"oxford"``, ``"revisited"`` or ``"reid"``. ``per_query`` is a CSV file
        to write. ``label_order`` is ``"file"`` or ``"id"``, for labels with ids.

    Examples
    --------
    >>> found = evaluate([[0, 1, 2, 3]], relevant=[[0, 2]], protocol="oxford")
    >>> round(found["map"], 4)
    0.7917
    """
    options |= {"labels": labels, "measures": measures}
    judging = Judging.required(options)
    refuse_unknown(options)
    if baseline_similarity and baseline is None:
        raise SettingsError("--baseline-similarity needs --baseline")
    given = partial(evaluating.Given, metric=metric, new_queries=new_queries)
    ours = given(results, "results", similarity=similarity)
    other = (
        None if baseline is None else given(baseline, "baseline", similarity=baseline_similarity)
    )
    with open_session(resources, progress) as session:
        return evaluating.evaluate(session, ours, other, judging, ids, query_ids)
