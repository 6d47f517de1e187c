"""What the commands print on standard output."""

import json
from collections.abc import Callable
from typing import Any

from dask_rerank.cli import scores
from dask_rerank.cli.tables import table
from dask_rerank.settings import METHOD_DEFAULTS, flag

Record = dict[str, Any]


def show(record: Record, as_json: bool, as_text: Callable[[Record], None]) -> None:
    if as_json:
        print(json.dumps(record))
    elif "disk_bytes" in record:
        plan(record)
    else:
        as_text(record)


def results(record: Record) -> None:
    where = f" to {record['out']}" if "out" in record else ""
    print(
        f"Ranked {record['queries']:,} queries, top {record['top']:,}{where} "
        f"in {record['seconds']:.1f} s ({_how(record)})"
    )
    if "after" in record:
        settings = record["settings"]
        normalised = settings["method"] == "plain" and settings.get("affinity")
        scores.beside(record, "plain", normalised or settings["method"])


def compared(record: Record) -> None:
    print(f"{record['items']:,} items in {record['seconds']:.1f} s ({_how(record)})")
    scores.compared(record)


def tuned(record: Record) -> None:
    method = record["settings"]["method"]
    options = (name for name in METHOD_DEFAULTS[method] if name in record["settings"])
    choice = " ".join(
        [f"--method {method}", *(f"{flag(n)} {record['settings'][n]}" for n in options)]
    )
    tried, margin = len(record["tried"]), scores.shown(record["measure"], record["gain_margin"])
    print(f"Chose {choice} from {tried} settings, by {record['choosing_queries']:,} queries.")
    print(f"On {record['held_out_queries']:,} others, where the gain's margin is {margin}:")
    rows = [
        (name, scores.shown(record["measure"], value)) for name, value in record["held_out"].items()
    ]
    table(("method", record["measure"]), rows)


def published(record: Record) -> None:
    state = "Published" if record["status"] == "published" else "Unchanged: kept"
    print(
        f"{state} version {record['version']} of {record['index']}, {record['items']:,} items, "
        f"in {record['seconds']:.1f} s ({record['settings']['method']} on {_metrics(record)}, "
        f"{_how(record)})"
    )


def converted(record: Record) -> None:
    print(
        f"Wrote {record['items']:,} x {record['dimensions']:,} values"
        f"{' and their ids' * record['ids']} to {record['out']} in {record['seconds']:.1f} s"
    )


def verified(record: Record) -> None:
    print(f"Version {record['version']} is whole: {record['chunks']:,} chunks checked")


def inspected(record: Record) -> None:
    from dask_rerank.runtime.memory import format_size

    settings = ", ".join(f"{name} {value}" for name, value in record["settings"].items())
    print(f"{record['index']}: format {record['format']}, {format_size(record['bytes'])}")
    print(
        f"{record['items']:,} items, {record['dimensions']:,} dimensions, {record['edges']:,} edges"
    )
    print(f"{settings}\n{_how(record)}")
    rows = [
        (kept["name"], kept["published"][:19], "current" * (kept["name"] == record["version"]))
        for kept in record["kept"]
    ]
    table(("version", "published (UTC)", ""), rows)


def plan(record: Record) -> None:
    from dask_rerank.runtime.memory import format_size

    if "engine" in record:
        print(
            f"{record['items']:,} items in {record['blocks']:,} blocks; "
            f"neighbours: {record['engine']}"
        )
    sizes = ("task_bytes", "stored_bytes", "scratch_bytes")
    rows = [
        (stage["name"], f"{stage['tasks']:,}", *(format_size(stage[size]) for size in sizes))
        for stage in record["stages"]
    ]
    table(("stage", "tasks", "memory a task", "stored", "scratch"), rows)
    print(
        f"{record['workers']} x {record['threads']} threads within "
        f"{format_size(record['memory_limit'])} "
        f"(it needs {format_size(record['least_memory_limit'])}); "
        f"up to {format_size(record['disk_bytes'])} of storage"
    )


def _metrics(record: Record) -> str:
    metric = record["settings"]["metric"]
    return metric if isinstance(metric, str) else " and ".join(metric)


def _how(record: Record) -> str:
    parts = ["exact neighbours" if record["exact"] else "given neighbours"]
    if not record["exact"] and record["recall"] is not None:
        parts = [f"neighbour recall {record['recall']:.3f}"]
    if estimated := record.get("estimated"):
        errors = [
            f"{name.replace('_', ' ')} {x:.3f}" for name, x in estimated.items() if name != "parts"
        ]
        parts += [f"the normalisation's {' and '.join(estimated['parts'])} estimated", *errors]
    if "replaced" in record:
        parts += [f"{record[change]:,} {change}" for change in ("added", "replaced", "removed")]
    if record.get("first_id") is not None:
        parts.append(f"the first added row has id {record['first_id']}")
    if "trust" in record:
        parts.append("inputs weighted " + " : ".join(f"{share:.2f}" for share in record["trust"]))
        if record["trust"][0] == 1:
            parts.append("no other input shares neighbours with the first, so it alone is used")
    if record.get("joint"):
        parts.append("joint mode: the queries affect each other")
    if "agreement" in record:
        parts.append(f"solver agreement {record['agreement']:.3f}")
    return ", ".join(parts)
