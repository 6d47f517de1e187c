"""The commands that rank in one go: `demo`, `run` and `neighbors`."""

import re
from functools import partial
from typing import Annotated

import typer

import dask_rerank
from dask_rerank.cli import summaries
from dask_rerank.cli.groups import with_groups
from dask_rerank.cli.options import (
    AsJson,
    Data,
    Descriptors,
    DryRun,
    Ids,
    Joint,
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
    selection_group,
    symbol_group,
)
from dask_rerank.cli.progress import show_progress
from dask_rerank.cli.truth import label_group
from dask_rerank.errors import SettingsError
from dask_rerank.settings import Resources

app = typer.Typer()
command = partial(app.command, rich_help_panel="Rank")


@command()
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


@command()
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
            fused(data), out, queries=fused(queries), progress=progress, **options
        )
    summaries.show(record, as_json, summaries.results)


@command()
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
