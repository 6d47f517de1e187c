"""The report's findings as one HTML page, with no script and nothing to fetch."""

from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from dask_rerank.arrays import Array
from dask_rerank.delivery.reporting import charts
from dask_rerank.delivery.reporting.charts import Chart
from dask_rerank.delivery.reporting.effect import Change, Judged
from dask_rerank.delivery.reporting.health import Health
from dask_rerank.formats.escapes import printable
from dask_rerank.runtime.memory import format_size
from dask_rerank.version import __version__

OPENING = "<!doctype html>\n<!-- written by dask-rerank report -->"


def render(change: Change, judged: Judged | None, health: Health, **facts: Any) -> str:
    listing = change.block.listing
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    templates.filters |= {
        "number": "{:,}".format,
        "percent": _percent,
        "points": _points,
        "duration": _duration,
        "size": format_size,
    }
    templates.globals["frame"] = charts
    page = templates.get_template("report.html").render(
        title=listing.catalog.folder.path.rpartition("/")[2],
        version=__version__,
        run=listing.run,
        scope=listing.scope,
        head=change.head,
        judged=judged,
        health=health,
        charts=_charts(change, judged, health),
        **facts,
    )
    return f"{OPENING}\n{page}"


def _charts(change: Change, judged: Judged | None, health: Health) -> dict[str, Chart]:
    ranks, head = np.arange(1, change.block.listing.top + 1), change.head
    newcomers = np.bincount(change.are_new.sum(axis=1), minlength=head + 1)
    drawn = {
        "shared": Chart.of_lines({"ranked": (ranks, 100 * change.shared)}),
        "newcomers": Chart.of_shares(list(map(str, range(head + 1))), newcomers),
        "degrees": Chart.of_shares(*_doubling_bins(health.degrees)),
    }
    if judged:
        sides = {"plain": judged.before, "ranked": judged.after}
        curves = {name: (100 * s.recall, 100 * s.precision) for name, s in sides.items()}
        drawn["recall"] = Chart.of_lines(curves)
        drawn["gains"] = Chart.of_gains(_scale(judged.measure) * judged.gains(judged.measure))
    return drawn


def _doubling_bins(counts: Array) -> tuple[list[str], Array]:
    starts = [0, *(2**power for power in range((len(counts) - 1).bit_length()))]
    labels = [_bin_label(start) for start in starts]
    return labels, np.add.reduceat(counts, starts)


def _bin_label(start: int) -> str:
    if start < 2:
        return str(start)
    return f"{start}\N{EN DASH}{2 * start - 1}" if start < 64 else f"{start:,}+"


def _scale(measure: str) -> int:
    return 1 if measure.startswith("n-s") else 100  # n-s is a count


def _points(value: float, measure: str, sign: str = "") -> str:
    return f"{_scale(measure) * value:{sign}.2f}".replace("-", "\N{MINUS SIGN}")


def _percent(share: float) -> str:
    """Nearly all is not shown as all, nor a few as none."""
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.0005 else ">99.9%" if share > 0.9995 else f"{share:.1%}"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
