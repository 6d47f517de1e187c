"""The commands that use ground truth: `evaluate`, `compare` and `tune`."""

from functools import partial
from typing import Annotated

import typer

import dask_rerank
from dask_rerank.cli import scores, summaries
from dask_rerank.cli.groups import with_groups
from dask_rerank.cli.options import (
    AsJson,
    Data,
    Ids,
    Options,
    Queries,
    QueryIds,
    fused,
    neighbor_group,
    option,
    ranking_group,
    resource_group,
    symbol_group,
)
from dask_rerank.cli.progress import show_progress
from dask_rerank.cli.truth import LabelOrder, label_group, matrix_group
from dask_rerank.settings import DEFAULT_TOP, Resources

app = typer.Typer()
command = partial(app.command, rich_help_panel="Measure with labels")


@command(context_settings={"allow_extra_args": True})
@with_groups(judging=label_group, reading=matrix_group, resources=resource_group)
def evaluate(
    context: typer.Context,
    results: Annotated[
        str, typer.Argument(help="The output of run, search or neighbors; or ids, or a matrix.")
    ],
    judging: Options,
    reading: Options,
    resources: Resources,
    ids: Ids = None,
    query_ids: QueryIds = None,
    as_json: AsJson = False,
) -> None:
    """Score stored results, or a matrix of distances, against ground truth."""
    judging["measures"] = [*judging["measures"], *context.args]  # --measure p@1 p@10
    reading.update(ids=ids, query_ids=query_ids)
    with show_progress() as progress:
        evaluation = dask_rerank.evaluate(
            results, resources=resources, progress=progress, **judging, **reading
        )
    record = evaluation.as_json() | {"queries": evaluation.queries}
    summaries.show(scores.flattened(record) if as_json else record, as_json, scores.evaluated)


@command()
@with_groups(
    symbols=symbol_group,
    ranking=ranking_group,
    judging=label_group,
    distance=neighbor_group,
    resources=resource_group,
)
def compare(
    data: Data,
    symbols: Options,
    ranking: Options,
    judging: Options,
    distance: Options,
    resources: Resources,
    method: Annotated[
        list[str] | None, option("Repeatable. By default, all that apply.", metavar="NAME")
    ] = None,
    queries: Queries = None,
    ids: Ids = None,
    query_ids: QueryIds = None,
    joint: Annotated[bool, option("Put the queries into the graph.", "--joint")] = False,
    as_json: AsJson = False,
) -> None:
    """Score several methods from one neighbour search."""
    options = symbols | ranking | judging | distance
    options.update(
        methods=method or (), ids=ids, query_ids=query_ids, joint=joint, resources=resources
    )
    with show_progress() as progress:
        record = dask_rerank.compare(data, queries=fused(queries), progress=progress, **options)
    summaries.show(record, as_json, summaries.compared)


@command()
@with_groups(distance=neighbor_group, resources=resource_group)
def tune(
    data: Data,
    labels: Annotated[str, option("A label for each item: -1, NaN or empty if unknown.")],
    out: Annotated[str, option("The TOML file to write, for --config.")],
    distance: Options,
    resources: Resources,
    ids: Ids = None,
    label_order: LabelOrder = None,
    measure: Annotated[str | None, option("What to maximise. By default, map@TOP.")] = None,
    top: Annotated[int, option("Results for each query.")] = DEFAULT_TOP,
    as_json: AsJson = False,
) -> None:
    """Choose a method and its settings, with labels for some of the items."""
    options: Options = distance | {"measure": measure, "top": top}
    options.update(ids=ids, label_order=label_order)
    with show_progress() as progress:
        record = dask_rerank.tune(
            data, labels, out, resources=resources, progress=progress, **options
        )
    summaries.show(record, as_json, summaries.tuned)
