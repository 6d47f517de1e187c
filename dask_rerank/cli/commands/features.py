"""The commands that write features: `convert` and `extract`."""

import sys
from functools import partial
from typing import Annotated, Any

import typer

import dask_rerank
from dask_rerank.cli import summaries
from dask_rerank.cli.groups import with_groups
from dask_rerank.cli.options import AsJson, Data, Ids, Options, Out, option, resource_group
from dask_rerank.cli.progress import show_progress
from dask_rerank.cli.summaries import Record
from dask_rerank.cli.truth import LabelOrder
from dask_rerank.formats.escapes import printable
from dask_rerank.settings import Resources

app = typer.Typer()
command = partial(app.command, rich_help_panel="Prepare features")


@command()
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


def _setting(help: str) -> Any:
    return option(help, panel="Advanced: a stored vocabulary brings its own")


def _recipe_group(
    views: Annotated[int | None, _setting("Depth images of each model (42).")] = None,
    points: Annotated[int | None, _setting("Descriptors of each model (12,600).")] = None,
    words: Annotated[int | None, _setting("The vocabulary's size (30,000).")] = None,
    seed: Annotated[int | None, _setting("Seeds the points and the vocabulary (0).")] = None,
) -> Options:
    return locals()


@command()
@with_groups(recipe=_recipe_group, resources=resource_group)
def extract(
    meshes: Annotated[
        str, typer.Argument(help="A folder of OFF, OBJ, PLY, STL and glTF files, or one file.")
    ],
    out: Out,
    recipe: Options,
    resources: Resources,
    labels: Annotated[
        str | None,
        option("Labels to store, such as a .cla file. By default, the folders.", metavar="PATH"),
    ] = None,
    label_order: LabelOrder = None,
    vocabulary: Annotated[
        str | None,
        option("Earlier features to match. New queries and items need it.", metavar="PATH"),
    ] = None,
    skip_broken: Annotated[
        bool, option("Name the meshes that cannot be used, and go on.", "--skip-broken")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Describe 3D models as features for `run` and `build`."""
    options: Options = {"labels": labels, "label_order": label_order, "vocabulary": vocabulary}
    options.update(recipe, skip_broken=skip_broken, resources=resources)
    with show_progress() as progress:
        record = dask_rerank.extract(meshes, out, progress=progress, **options)
    for name, cause in record["skipped"].items():
        print(f"skipped: {name!r} {printable(cause)}", file=sys.stderr)
    for name in record["flat"]:
        print(f"note: {name!r} is flat, so only its outline describes it", file=sys.stderr)
    summaries.show(record, as_json, _extracted)


def _extracted(record: Record) -> None:
    classes = f" of {record['classes']:,} classes" if record["classes"] else ""
    skipped = f"; skipped {len(record['skipped']):,}" if record["skipped"] else ""
    print(
        f"Wrote {record['items']:,} models{classes}, in {record['dimensions']:,} words, "
        f"to {printable(record['out'])} in {record['seconds']:.1f} s{skipped}"
    )
