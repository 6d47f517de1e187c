"""The commands that give stored results back: `export`, `show` and `report`."""

import inspect
from functools import partial
from itertools import zip_longest
from typing import Annotated, Any

import typer

import dask_rerank
from dask_rerank.cli import scores, summaries
from dask_rerank.cli.groups import with_groups
from dask_rerank.cli.options import AsJson, Options, option, resource_group
from dask_rerank.cli.progress import show_progress
from dask_rerank.cli.summaries import Record
from dask_rerank.cli.tables import table
from dask_rerank.cli.truth import label_group
from dask_rerank.formats.escapes import printable
from dask_rerank.settings import Resources

app = typer.Typer()
command = partial(app.command, rich_help_panel="Use results")

Results = Annotated[str, typer.Argument(help="The output of run, search or neighbors.")]

_FORMATS = "parquet, csv, jsonl, npz, trec, udlf or shrec. By default, the ending of --out."


def _moved(help: str) -> Any:
    return option(help, panel="If the inputs have moved", metavar="PATH")


def _origin_group(
    data: Annotated[str | None, _moved("The features or matrix; if fused, the first.")] = None,
    index: Annotated[str | None, _moved("Or the index.")] = None,
    queries: Annotated[str | None, _moved("The new queries.")] = None,
) -> Options:
    return locals()


def _truth_group(**given: Any) -> Options:
    return label_group(**given)


# A report scores only a sample, so it offers no --per-query.
_truth_group.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [p for name, p in inspect.signature(label_group).parameters.items() if name != "per_query"]
)


@command()
@with_groups(resources=resource_group)
def export(
    results: Results,
    out: Annotated[str, option("The file to write, or the folder if there are shards.")],
    resources: Resources,
    format: Annotated[str | None, option(_FORMATS, metavar="NAME")] = None,
    top: Annotated[int | None, option("Keep only so many results of each query.")] = None,
    wide: Annotated[bool, option("One row for each query, not each result.", "--wide")] = False,
    shards: Annotated[
        int | None, option("How many files. By default, one for every 10 million results.")
    ] = None,
    verbatim: Annotated[
        bool, option("CSV: put no apostrophe before ids that look like formulas.", "--verbatim")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write results as Parquet, CSV, JSON Lines, .npz, or TREC, UDLF or SHREC lists."""
    options: Options = {"format": format, "top": top, "wide": wide, "shards": shards}
    with show_progress() as progress:
        record = dask_rerank.export(
            results, out, verbatim=verbatim, resources=resources, progress=progress, **options
        )
    summaries.show(record, as_json, _exported)


@command()
@with_groups(origins=_origin_group, resources=resource_group)
def show(
    results: Results,
    ids: Annotated[list[str], typer.Argument(help="Queries: their ids, or else their rows.")],
    origins: Options,
    resources: Resources,
    top: Annotated[int, option("Results to show for each.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Print a query's results beside its plain nearest neighbours."""
    with show_progress() as progress:
        record = dask_rerank.show(
            results, *ids, top=top, resources=resources, progress=progress, **origins
        )
    summaries.show(record, as_json, _shown)


@command()
@with_groups(truth=_truth_group, origins=_origin_group, resources=resource_group)
def report(
    results: Results,
    out: Annotated[str, option("The HTML file to write.")],
    truth: Options,
    origins: Options,
    resources: Resources,
    images: Annotated[
        str | None,
        option("The items' pictures: an array, or a folder of images or meshes.", metavar="PATH"),
    ] = None,
    query_images: Annotated[str | None, option("Those of new queries.", metavar="PATH")] = None,
    sample: Annotated[int, option("Queries to compare with their plain lists.")] = 2000,
    seed: Annotated[int, option("Seeds that sample.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Write one offline page on what re-ranking changed, and what it cost."""
    options = truth | origins | {"images": images, "query_images": query_images}
    with show_progress() as progress:
        record = dask_rerank.report(
            results,
            out,
            sample=sample,
            seed=seed,
            resources=resources,
            progress=progress,
            **options,
        )
    summaries.show(record, as_json, _reported)


def _exported(record: Record) -> None:
    files = f" ({record['files']:,} files)" if record["files"] > 1 else ""
    print(
        f"Exported {record['queries']:,} queries, top {record['top']:,}, as {record['format']} "
        f"to {printable(record['out'])}{files} in {record['seconds']:.1f} s"
    )
    if guarded := record.get("guarded_ids"):
        print(
            f"A spreadsheet would take {guarded:,} of the ids for formulas, so each now starts "
            "with an apostrophe; --verbatim leaves them as they are"
        )


def _shown(record: Record) -> None:
    def cell(entry: Record, name: str) -> str:
        value = entry.get(name, "")
        if value is None:
            return f">{record['plain_depth']}" if name == "plain_rank" else ""
        return f"{value:.5g}" if isinstance(value, float) else printable(str(value))

    for number, shown in enumerate(record["lists"]):
        print("\n" * bool(number) + f"Query {cell(shown, 'query_id')}")
        ours = {"item_id": record["method"], "score": "score", "plain_distance": "distance"}
        ours["plain_rank"] = "plain rank"
        if not any("score" in entry for entry in shown["results"]):
            del ours["score"]
        rows = [
            [cell(plain, "rank"), *(cell(result, name) for name in ours), ""]
            + [cell(plain, name) for name in ("item_id", "plain_distance")]
            for result, plain in zip_longest(shown["results"], shown["plain"], fillvalue=Record())
        ]
        table(["rank", *ours.values(), "", "plain", "distance"], rows)


def _reported(record: Record) -> None:
    print(
        f"Wrote {printable(record['out'])} in {record['seconds']:.1f} s, comparing "
        f"{record['sampled']:,} of {record['queries']:,} queries with their plain lists"
    )
    if "after" in record:
        scores.beside(record | {"queries": record["sampled"]}, "plain", "results")
