"""`--config`: a TOML file that gives options their defaults."""

import tomllib
from pathlib import Path
from typing import Any

import typer

from dask_rerank.errors import SettingsError


def read_config(context: typer.Context, path: Path | None) -> None:
    if path is None:
        return
    try:
        stored = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot read the config file {path}: {error}") from error
    commands = context.find_root().command.commands.values()  # type: ignore[attr-defined]
    known = {key for command in commands for option in command.params for key in _keys(option)}
    if unknown := [key for key in stored if key.replace("_", "-") not in known - {"config"}]:
        raise SettingsError(f"the config file {path} sets {unknown[0]!r}, which is not an option")
    context.default_map = {
        option.name: _as_typed(value, repeats=option.multiple or option.nargs == -1)
        for key, value in stored.items()
        for option in context.command.params
        if option.name and key.replace("_", "-") in _keys(option)
    }


def _keys(option: Any) -> set[str]:
    return {name.lstrip("-").replace("_", "-") for name in option.opts}


def _as_typed(value: Any, *, repeats: bool) -> str | list[str]:
    # As text, values get the command line's checks: 2.5 workers is refused and not rounded.
    values = [*map(str, value)] if isinstance(value, list) else [str(value)]
    return values if repeats else " ".join(values)
