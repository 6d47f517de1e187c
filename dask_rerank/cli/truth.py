"""The options that say what is relevant, and what to measure."""

from typing import Annotated

from dask_rerank.cli.options import Options, option

_LABELS = "Labels"


def label_group(
    labels: Annotated[str | None, option("A class label for each item.", panel=_LABELS)] = None,
    query_labels: Annotated[str | None, option("One for each new query.", panel=_LABELS)] = None,
    measure: Annotated[
        list[str] | None,
        option("map, map@N, p@N, recall@N or bullseye@N. Repeatable.", panel=_LABELS),
    ] = None,
) -> Options:
    return {"labels": labels, "query_labels": query_labels, "measures": measure or ()}
