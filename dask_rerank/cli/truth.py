"""The options that say what is relevant, and what to measure."""

from typing import Annotated, Any

from rich.markup import escape

from dask_rerank.cli.options import Options, option

_TRUTH, _MEASURES, _MATRIX = "Ground truth", "Measures", "Scoring a matrix"
_NAMES = (
    "map[@N], p@N, recall@N, ndcg[@N], mrr[@N], cmc@N, bullseye@N, n-s, nn, first-tier, "
    "second-tier, e-measure or dcg. Repeatable."
)


def _array(help: str) -> Any:
    return option(help, panel=_TRUTH, metavar="PATH")


LabelOrder = Annotated[
    str | None,
    option(
        "file: match labels by position. id: rows without ids follow the labels' sorted ids.",
        panel=_TRUTH,
        metavar="ORDER",
    ),
]


def label_group(
    labels: Annotated[
        str | None, _array("A class label for each item: FILE or FILE:COLUMN.")
    ] = None,
    query_labels: Annotated[str | None, _array("One for each new query.")] = None,
    cameras: Annotated[str | None, _array("reid: a camera for each item.")] = None,
    query_cameras: Annotated[str | None, _array("reid: one for each new query.")] = None,
    relevant: Annotated[
        str | None, _array("In place of labels: a list of rows for each query, or qrels.")
    ] = None,
    junk: Annotated[str | None, _array("Likewise, ids to strike from the rankings.")] = None,
    easy: Annotated[str | None, _array("revisited: the easy relevant ids.")] = None,
    hard: Annotated[str | None, _array("revisited: the hard ones.")] = None,
    label_order: LabelOrder = None,
    measure: Annotated[
        list[str] | None, option(escape(_NAMES), panel=_MEASURES, metavar="NAME")
    ] = None,
    protocol: Annotated[
        str | None,
        option("princeton, oxford, revisited or reid.", panel=_MEASURES, metavar="NAME"),
    ] = None,
    per_query: Annotated[
        str | None, option("Write each query's values to this CSV file.", panel=_MEASURES)
    ] = None,
) -> Options:
    options = dict(locals())
    options["measures"] = options.pop("measure") or ()
    return options


def matrix_group(
    baseline: Annotated[
        str | None, option("Other results or a matrix, to show the gain over.", metavar="PATH")
    ] = None,
    metric: Annotated[
        str | None,
        option("precomputed: whole numbers are distances, not ids.", panel=_MATRIX, metavar="NAME"),
    ] = None,
    similarity: Annotated[
        bool, option("The matrix holds similarities.", "--similarity", panel=_MATRIX)
    ] = False,
    baseline_similarity: Annotated[
        bool, option("The baseline does.", "--baseline-similarity", panel=_MATRIX)
    ] = False,
    new_queries: Annotated[
        bool, option("It is square, but its rows are not items.", "--new-queries", panel=_MATRIX)
    ] = False,
) -> Options:
    return locals()
