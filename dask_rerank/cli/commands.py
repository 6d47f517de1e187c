"""The commands. Each one calls the Python interface and prints what it returns."""

import re
from typing import Annotated

import typer

import dask_rerank
from dask_rerank.cli import scores, summaries
from dask_rerank.cli.groups import with_groups
from dask_rerank.cli.options import (
    AsJson,
    Data,
    Descriptors,
    DryRun,
    Ids,
    IndexPath,
    Joint,
    Method,
    Options,
    Out,
    Queries,
    QueryIds,
    neighbor_group,
    option,
    ranking_group,
    resource_group,
    retention_group,
    selection_group,
    symbol_group,
)
from dask_rerank.cli.progress import show_progress
from dask_rerank.cli.truth import LabelOrder, label_group, matrix_group
from dask_rerank.errors import SettingsError
from dask_rerank.settings import DEFAULT_TOP, Resources

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)


def _fused(paths: list[str] | None) -> "dask_rerank.Fused | None":
    return dask_rerank.Fused(*paths) if paths else None


def _print_version(asked: bool) -> None:
    if asked:
        print(f"dask-rerank {dask_rerank.__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, option("Print the version.", "--version", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Make similarity search more accurate, without labels. Start with `dask-rerank demo`."""


@app.command()
def demo() -> None:
    """Re-rank scikit-learn's 1,797 digit images, and show the gain."""
    from importlib.metadata import distribution

    import numpy as np

    # Read from scikit-learn's file, because importing it takes as long as the whole job.
    path = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    table = np.loadtxt(str(path), int, delimiter=",")
    images, labels = table[:, :-1], table[:, -1]
    with show_progress() as progress:
        record = dask_rerank.run(images, None, labels=labels, top=1000, progress=progress)
    summaries.results(record)


@app.command()
@with_groups(
    symbols=symbol_group,
    ranking=ranking_group,
    judging=label_group,
    distance=neighbor_group,
    selection=selection_group,
    resources=resource_group,
)
def run(
    data: Descriptors,
    selection: Options,
    symbols: Options,
    ranking: Options,
    judging: Options,
    distance: Options,
    resources: Resources,
    out: Annotated[str | None, option("The Zarr group to write. Optional with --labels.")] = None,
    method: Method = "auto",
    queries: Queries = None,
    ids: Ids = None,
    query_ids: QueryIds = None,
    joint: Joint = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Build, search, and evaluate if there are labels, keeping only the results."""
    if out is None and not any(judging.values()) and not dry_run:
        raise SettingsError("give --out for the results, or --labels to only measure them")
    if stray := [name for name in data if re.fullmatch(r"[a-z]+@\d+(-[a-z]+)?", name)]:
        raise SettingsError(f"{stray[0]} needs a --measure of its own")
    options = symbols | ranking | judging | distance | selection
    options.update(ids=ids, query_ids=query_ids)
    options.update(method=method, joint=joint, dry_run=dry_run, resources=resources)
    with show_progress() as progress:
        record = dask_rerank.run(
            _fused(data), out, queries=_fused(queries), progress=progress, **options
        )
    summaries.show(record, as_json, summaries.results)


@app.command()
@with_groups(
    symbols=symbol_group,
    distance=neighbor_group,
    retention=retention_group,
    resources=resource_group,
)
def build(
    data: Descriptors,
    index: Annotated[str, option("The index to create or rebuild: a folder or an s3:// URL.")],
    symbols: Options,
    distance: Options,
    retention: Options,
    resources: Resources,
    method: Method = "auto",
    ids: Ids = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Publish a new version of an index, unless nothing has changed."""
    options = symbols | distance
    options.update(method=method, ids=ids, resources=resources)
    if dry_run:
        record = dask_rerank.Index.plan(_fused(data), index, **options)
    else:
        with show_progress() as progress:
            built = dask_rerank.Index.build(
                _fused(data), index, progress=progress, **options, **retention
            )
        record = built.record
    summaries.show(record, as_json, summaries.published)


@app.command()
@with_groups(
    ranking=ranking_group, judging=label_group, selection=selection_group, resources=resource_group
)
def search(
    index: IndexPath,
    out: Out,
    selection: Options,
    ranking: Options,
    judging: Options,
    resources: Resources,
    queries: Queries = None,
    query_ids: QueryIds = None,
    metric: Annotated[
        list[str] | None, option("Fail unless the index uses this.", metavar="NAME")
    ] = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Rank new queries, or every item, with the index's method."""
    with show_progress() as progress:
        opened = dask_rerank.Index.open(index, resources=resources, progress=progress)
        record = opened.write_results(
            out,
            _fused(queries),
            query_ids=query_ids,
            metric=metric,
            dry_run=dry_run,
            **ranking,
            **selection,
            **judging,
        )
    summaries.show(record, as_json, summaries.results)


@app.command()
@with_groups(distance=neighbor_group, resources=resource_group)
def neighbors(
    data: Data,
    out: Out,
    k: Annotated[int, option("Neighbours for each item.", "--k")],
    distance: Options,
    resources: Resources,
    ids: Ids = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Find each item's nearest neighbours by plain distance."""
    with show_progress() as progress:
        record = dask_rerank.write_neighbors(
            data,
            out,
            k,
            ids=ids,
            dry_run=dry_run,
            resources=resources,
            progress=progress,
            **distance,
        )
    summaries.show(record, as_json, summaries.results)


@app.command(context_settings={"allow_extra_args": True})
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


@app.command()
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
        record = dask_rerank.compare(data, queries=_fused(queries), progress=progress, **options)
    summaries.show(record, as_json, summaries.compared)


@app.command()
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


@app.command()
@with_groups(retention=retention_group, resources=resource_group)
def update(
    index: IndexPath,
    retention: Options,
    resources: Resources,
    add: Annotated[
        list[str] | None, option("Features to add, once for each fused input.", metavar="PATH")
    ] = None,
    ids: Annotated[str | None, option("Their ids. One that exists is replaced.")] = None,
    remove: Annotated[
        str | None, option("Ids to remove: FILE or FILE:COLUMN.", metavar="PATH")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Add, replace and remove items, and publish the result as a new version."""
    with show_progress() as progress:
        opened = dask_rerank.Index.open(index, resources=resources, progress=progress)
        record = opened.update(_fused(add), ids, remove, **retention)
    summaries.show(record, as_json, summaries.published)


@app.command()
@with_groups(resources=resource_group)
def convert(
    data: Data,
    out: Out,
    resources: Resources,
    ids: Ids = None,
    labels: Annotated[str | None, option("Labels to store too.", metavar="PATH")] = None,
    label_order: LabelOrder = None,
    as_json: AsJson = False,
) -> None:
    """Write features of any format as Zarr, which later jobs read fastest."""
    options: Options = {"ids": ids, "labels": labels, "label_order": label_order}
    with show_progress() as progress:
        record = dask_rerank.convert(data, out, resources=resources, progress=progress, **options)
    summaries.show(record, as_json, summaries.converted)


@app.command()
@with_groups()
def inspect(index: IndexPath, as_json: AsJson = False) -> None:
    """Describe an index and list its versions."""
    summaries.show(dask_rerank.Index.open(index).inspect(), as_json, summaries.inspected)


@app.command()
@with_groups(resources=resource_group)
def verify(index: IndexPath, resources: Resources, as_json: AsJson = False) -> None:
    """Check every chunk of the current version against its checksum."""
    with show_progress() as progress:
        opened = dask_rerank.Index.open(index, resources=resources, progress=progress)
        record = {"version": opened.version, "chunks": opened.verify()}
    summaries.show(record, as_json, summaries.verified)


@app.command()
@with_groups(resources=resource_group)
def rollback(
    index: IndexPath,
    resources: Resources,
    to: Annotated[str | None, option("A kept version. By default, the one before.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make an earlier version the current one."""
    with show_progress() as progress:
        opened = dask_rerank.Index.rollback(index, to, resources=resources, progress=progress)
    summaries.show(opened.inspect(), as_json, summaries.inspected)
