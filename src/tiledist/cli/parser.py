"""Conversion of a function with annotated parameters to a Click command.

Typer does the same through Pydantic, whose import takes longer than most commands take to run.
"""

import inspect
from collections.abc import Callable
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import click

from tiledist.cli.help_sections import SectionedCommand


class Option:
    """Marks a parameter as an option. Without `flags`, the flag is derived from the parameter's name.

    `min` is the lower bound of an integer. With `has_default=False`, an omitted option is passed as None.
    """

    def __init__(
        self, *flags: str, help: str, metavar: str | None = None, min: int | None = None, has_default: bool = True
    ) -> None:
        self.flags, self.help, self.metavar, self.min, self.has_default = flags, help, metavar, min, has_default


class Argument(Option):
    """Marks a parameter as positional."""


def _build_click_parameter(parameter: inspect.Parameter) -> click.Parameter:
    value_type, marker = get_args(parameter.annotation)
    if NoneType in get_args(value_type):
        value_type = get_args(value_type)[0]
    settings: dict[str, Any] = {"help": marker.help, "metavar": marker.metavar}
    default = parameter.default if marker.has_default else None
    settings |= {"required": True} if default is parameter.empty else {"default": default}
    if value_type is bool:
        settings["is_flag"] = True
    elif get_origin(value_type) is list:
        settings |= {"multiple": True, "callback": lambda _, __, values: list(values or ()) or None}
    elif get_origin(value_type) is Literal:
        settings["type"] = click.Choice(get_args(value_type))
    else:
        settings["type"] = value_type if marker.min is None else click.IntRange(marker.min)
    if isinstance(marker, Argument):
        return click.Argument([parameter.name], **settings)
    flags = marker.flags or [f"--{parameter.name.replace('_', '-')}"]
    return click.Option([parameter.name, *flags], show_default=value_type is not bool, **settings)


def build_click_command(name: str, function: Callable[..., None]) -> click.Command:
    """Build a command from a function whose parameters are each `Annotated` with an `Option` or an `Argument`."""
    parameters = list(map(_build_click_parameter, inspect.signature(function).parameters.values()))
    return SectionedCommand(name, callback=function, params=parameters, help=function.__doc__)
