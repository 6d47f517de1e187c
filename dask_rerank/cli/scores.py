"""How measures and their gains are printed."""

from typing import Any

from dask_rerank.cli.tables import table

Record = dict[str, Any]

_INTERVAL = "95% interval"


def shown(measure: str, value: float, sign: str = "") -> str:
    """In percent, except for n-s, which is a count."""
    return f"{value if measure.startswith('n-s') else 100 * value:{sign}.2f}"


def evaluated(record: Record) -> None:
    if "before" in record:
        beside(record, "baseline", "results")
        return
    table(("measure", "score"), [(name, shown(name, v)) for name, v in record["after"].items()])
    _left_out(record)


def flattened(record: Record) -> dict[str, float | None]:
    """Each measure's value by its name, followed by any baseline's figures."""
    flat = dict(record["after"])
    for name, gain in record.get("gain", {}).items():
        flat[f"{name}:baseline"], flat[f"{name}:gain"] = record["before"][name], gain["mean"]
        flat[f"{name}:gain-low"], flat[f"{name}:gain-high"] = gain["low"], gain["high"]
    return flat


def beside(record: Record, before: str, after: str) -> None:
    rows = [
        (name, *(shown(name, record[side][name]) for side in ("before", "after")), *_gain(name, g))
        for name, g in record["gain"].items()
    ]
    table(("measure", before, after, "gain", _INTERVAL), rows)
    _left_out(record)


def compared(record: Record) -> None:
    """A row for each method, with the gain in the first measure."""
    before, methods = record["before"], record["methods"]
    first = next(iter(before))
    rows = [
        (
            method,
            *(shown(*pair) for pair in row["measures"].items()),
            *_gain(first, row["gain"][first]),
            f"{row['seconds']:.1f}",
        )
        for method, row in methods.items()
    ]
    if methods["plain"]["measures"] != before:  # a normalisation took the distance's place
        rows.insert(0, ("raw distance", *(shown(*pair) for pair in before.items())))
    table(("method", *before, f"{first} gain", _INTERVAL, "seconds"), rows)
    _left_out(record)


def _gain(measure: str, gain: Record) -> tuple[str, str]:
    ends = [shown(measure, gain[end], "+") for end in ("low", "high") if gain[end] is not None]
    return shown(measure, gain["mean"], "+"), " to ".join(ends)


def _left_out(record: Record) -> None:
    total, averaged = record["queries"], record["averaged"]
    for count in sorted(set(averaged.values()) - {total}):
        names = ", ".join(name for name in averaged if averaged[name] == count)
        print(
            f"{total - count:,} of {total:,} queries have too few relevant items, "
            f"and are left out of {names}"
        )
