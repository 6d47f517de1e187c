"""The commands that keep an index."""

from functools import partial
from typing import Annotated

import typer

import dask_rerank
from dask_rerank.cli import summaries
from dask_rerank.cli.groups import with_groups
from dask_rerank.cli.options import (
    AsJson,
    Descriptors,
    DryRun,
    Ids,
    IndexPath,
    Method,
    Options,
    Out,
    Queries,
    QueryIds,
    fused,
    neighbor_group,
    option,
    ranking_group,
    resource_group,
    retention_group,
    selection_group,
    symbol_group,
)
from dask_rerank.cli.progress import show_progress
from dask_rerank.cli.truth import label_group
from dask_rerank.settings import Resources

app = typer.Typer()
command = partial(app.command, rich_help_panel="Keep an index")


@command()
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
        record = dask_rerank.Index.plan(fused(data), index, **options)
    else:
        with show_progress() as progress:
            built = dask_rerank.Index.build(
                fused(data), index, progress=progress, **options, **retention
            )
        record = built.record
    summaries.show(record, as_json, summaries.published)


@command()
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
            fused(queries),
            query_ids=query_ids,
            metric=metric,
            dry_run=dry_run,
            **ranking,
            **selection,
            **judging,
        )
    summaries.show(record, as_json, summaries.results)


@command()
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
        record = opened.update(fused(add), ids, remove, **retention)
    summaries.show(record, as_json, summaries.published)


@command()
@with_groups()
def inspect(index: IndexPath, as_json: AsJson = False) -> None:
    """Describe an index and list its versions."""
    summaries.show(dask_rerank.Index.open(index).inspect(), as_json, summaries.inspected)


@command()
@with_groups(resources=resource_group)
def verify(index: IndexPath, resources: Resources, as_json: AsJson = False) -> None:
    """Check every chunk of the current version against its checksum."""
    with show_progress() as progress:
        opened = dask_rerank.Index.open(index, resources=resources, progress=progress)
        record = {"version": opened.version, "chunks": opened.verify()}
    summaries.show(record, as_json, summaries.verified)


@command()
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
