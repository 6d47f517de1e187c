"""The commands, under one program."""

from typing import Annotated

import typer

from dask_rerank.cli.commands import features, indexes, measuring, ranking, results
from dask_rerank.cli.options import option
from dask_rerank.version import __version__

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)
for group in (ranking, indexes, results, measuring, features):
    app.add_typer(group.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"dask-rerank {__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, option("Print the version.", "--version", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Make similarity search more accurate, without labels. Start with `dask-rerank demo`."""
