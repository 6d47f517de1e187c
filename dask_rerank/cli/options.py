"""Options that several commands share, each defined once."""

from typing import Annotated, Any, get_args

import typer

import dask_rerank
from dask_rerank.settings import (
    DEFAULT_TOP,
    AffinityName,
    EngineName,
    GraphName,
    MethodName,
    MetricName,
    Resources,
    SolverName,
)

Options = dict[str, Any]

_NEIGHBORS, _PAPERS = "Neighbours", "Advanced: the papers' symbols"
_RESOURCES, _VERSIONS = "Where it runs", "Versions"


def option(help: str, *names: str, panel: str | None = None, **extra: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, **extra)


_DATA = (
    "Features or a square matrix: a file, a folder or pattern of shards, or a URL. "
    "FILE:KEY names an array or columns."
)
Data = Annotated[str, typer.Argument(help=_DATA)]
Descriptors = Annotated[list[str], typer.Argument(help=f"{_DATA} Several are fused.")]
IndexPath = Annotated[str, typer.Argument(help="The index: a folder or an s3:// URL.")]
Out = Annotated[str, option("The Zarr group to write: a folder or an s3:// URL.")]
Queries = Annotated[
    list[str] | None,
    option(
        "New queries, once for each fused input. Without them, every item is a query.",
        metavar="PATH",
    ),
]
Ids = Annotated[
    str | None,
    option("The items' ids: FILE or FILE:COLUMN. By default, the data's own.", metavar="PATH"),
]
QueryIds = Annotated[str | None, option("Likewise for new queries.", metavar="PATH")]
Joint = Annotated[
    bool | None,
    option(
        "Put the queries into the graph. Only k-reciprocal does by default.", "--joint/--no-joint"
    ),
]
Method = Annotated[MethodName, option("How to rank.")]
DryRun = Annotated[bool, option("Print the plan and write nothing.", "--dry-run")]
AsJson = Annotated[bool, option("Print one JSON object instead of text.", "--json")]


def fused(paths: list[str] | None) -> "dask_rerank.Fused | None":
    return dask_rerank.Fused(*paths) if paths else None


# Each group is a function. Its parameters become options, and the command gets its result.


def neighbor_group(
    metric: Annotated[
        list[str] | None,
        option(
            f"{', '.join(get_args(MetricName))}; l2 unless the file implies another. "
            "With neighbors, the data are lists of ids, and then any distances. "
            "Repeat it for fused inputs.",
            panel=_NEIGHBORS,
            metavar="NAME",
        ),
    ] = None,
    similarity: Annotated[
        bool, option("The precomputed matrix holds similarities.", "--similarity", panel=_NEIGHBORS)
    ] = False,
    exact: Annotated[
        bool | None,
        option("By default, whichever is faster.", "--exact/--approximate", panel=_NEIGHBORS),
    ] = None,
    engine: Annotated[
        EngineName, option("What searches inside a partition.", panel=_NEIGHBORS)
    ] = "scan",
    seed: Annotated[int, option("Seeds partitions and samples.", panel=_NEIGHBORS)] = 0,
) -> Options:
    return locals() | {"metric": metric or None}


def symbol_group(
    affinity: Annotated[
        AffinityName | None,
        option(
            f"Normalise distances: {', '.join(get_args(AffinityName))}.",
            panel=_PAPERS,
            metavar="NAME",
        ),
    ] = None,
    scale_k: Annotated[
        int | None, option("K: local-scaling's neighbour (8).", panel=_PAPERS)
    ] = None,
    graph: Annotated[
        GraphName | None,
        option(
            f"{', '.join(get_args(GraphName))} (knn; for geodesic, the last).",
            panel=_PAPERS,
            metavar="NAME",
        ),
    ] = None,
    graph_k: Annotated[
        int | None, option("k: neighbours to link (10; geodesic 6).", panel=_PAPERS)
    ] = None,
    asymmetry: Annotated[
        float | None, option("c: modified-mutual looks c k deep (2).", panel=_PAPERS)
    ] = None,
    epsilon: Annotated[
        float | None, option("The epsilon graph's longest edge.", panel=_PAPERS)
    ] = None,
    window: Annotated[
        int | None, option("w: the window (trusted 20; transduction 299).", panel=_PAPERS)
    ] = None,
    mu: Annotated[float | None, option("The pull to the query (0.1).", panel=_PAPERS)] = None,
    alpha: Annotated[float | None, option("1 / (1 + mu).", panel=_PAPERS)] = None,
    sigma: Annotated[
        float | None, option("The weights' width (mean k-th distance).", panel=_PAPERS)
    ] = None,
    k1: Annotated[
        int | None, option("k-reciprocal: the neighbourhood (20).", panel=_PAPERS)
    ] = None,
    k2: Annotated[int | None, option("k-reciprocal: the smoothing (6).", panel=_PAPERS)] = None,
    distance_weight: Annotated[
        float | None,
        option("k-reciprocal: lambda (0.3).", "--distance-weight", "--lambda", panel=_PAPERS),
    ] = None,
    expansion: Annotated[
        int | None, option("alpha-qe: neighbours to add (10).", panel=_PAPERS)
    ] = None,
) -> Options:
    return locals()


def ranking_group(
    top: Annotated[str, option("Results for each query, or 'all'.", metavar="N")] = str(
        DEFAULT_TOP
    ),
    solver: Annotated[
        SolverName, option("Push around each query, or iterate over the whole graph.")
    ] = "local",
) -> Options:
    return {"top": int(top) if top.isdecimal() else top, "solver": solver}


def _column(help: str) -> Any:
    return option(help, panel="Similar items: each takes FILE or FILE:COLUMN", metavar="PATH")


def selection_group(
    only: Annotated[str | None, _column("Rank only the items with these ids.")] = None,
    where: Annotated[str | None, _column("List only items for which it is true.")] = None,
    same: Annotated[str | None, _column("List only items with the query's value.")] = None,
    group: Annotated[str | None, _column("List one item a value, and none of the query's.")] = None,
    query_same: Annotated[str | None, _column("New queries' values for --same.")] = None,
    query_group: Annotated[str | None, _column("New queries' values for --group.")] = None,
) -> Options:
    return locals()


def retention_group(
    keep: Annotated[int, option("Keep this many newest versions.", panel=_VERSIONS)] = 2,
    keep_hours: Annotated[
        float, option("Keep replaced versions this long, for their readers.", panel=_VERSIONS)
    ] = 24,
) -> Options:
    return locals()


def resource_group(
    workers: Annotated[
        int | None, option("Start this many processes on loopback.", panel=_RESOURCES)
    ] = None,
    threads: Annotated[int | None, option("Threads in each process.", panel=_RESOURCES)] = None,
    memory_limit: Annotated[
        str | None, option("For each worker and the driver, as 2GB or 2GiB.", panel=_RESOURCES)
    ] = None,
    scheduler: Annotated[
        str | None,
        option(
            "Join this scheduler: an address or a scheduler file.",
            panel=_RESOURCES,
            envvar="DASK_SCHEDULER_ADDRESS",
        ),
    ] = None,
    tls_ca: Annotated[str | None, option("The authority's PEM file.", panel=_RESOURCES)] = None,
    tls_cert: Annotated[str | None, option("Our certificate.", panel=_RESOURCES)] = None,
    tls_key: Annotated[str | None, option("Our key.", panel=_RESOURCES)] = None,
    work_dir: Annotated[
        str | None, option("Shared scratch space for jobs with no output.", panel=_RESOURCES)
    ] = None,
) -> Resources:
    return Resources(**locals())
