"""Tables on standard output."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_ANY_WIDTH = 10_000  # to fit a narrow terminal, rich would cut digits off


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, safe_box=True)
    for number, title in enumerate(header):
        drawn.add_column(title, justify="right" if number else "left")
    for row in rows:
        drawn.add_row(*map(Text, row))
    Console(width=_ANY_WIDTH).print(drawn)
