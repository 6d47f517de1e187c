"""Expanding groups of options into a command's signature, from which typer builds it."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from dask_rerank.cli.config import read_config
from dask_rerank.cli.options import option

Command = Callable[..., None]


def _config_group(
    config: Annotated[
        Path | None,
        option(
            "A TOML file of options. The command line wins.", is_eager=True, callback=read_config
        ),
    ] = None,
) -> None:
    return


def with_groups(**groups: Callable[..., Any]) -> Callable[[Command], Command]:
    """Replace each named parameter of a command by its group's options, and add --config."""

    def decorate(command: Command) -> Command:
        members = {name: inspect.signature(group).parameters for name, group in groups.items()}

        @wraps(command)
        def call(config: Path | None, **given: Any) -> None:
            grouped = {
                name: groups[name](**{key: given.pop(key) for key in parameters})
                for name, parameters in members.items()
            }
            command(**given, **grouped)

        parameters = [
            member.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for name, own in inspect.signature(command).parameters.items()
            for member in (members[name].values() if name in members else [own])
        ]
        [config] = inspect.signature(_config_group).parameters.values()
        parameters.append(config.replace(kind=inspect.Parameter.KEYWORD_ONLY))
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return call

    return decorate
