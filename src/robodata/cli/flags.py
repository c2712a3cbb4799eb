"""Turns the option groups into Typer options, so that a flag is declared once for the command line and for Python."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import io
import sys
from collections.abc import Callable, Mapping
from typing import Annotated, Any, get_type_hints

import typer

from robodata.options import GROUPS, flag_name

Command = Callable[..., None]

SWITCH = " "  # the metavar of a flag that takes no value; newer Typer would show <bool>

_PANELS = {
    "describe": "Describe the source",
    "choose": "Choose episodes and features",
    "change": "Change values, rate and images",
    "arms": "Choose frames",
    "export": "Settings of the output format",
    "run": "Run",
}


def with_groups(*groups: str, environment: Mapping[str, str] | None = None) -> Callable[[Command], Command]:
    """Give a command one flag for each field of the groups, which reach it as its `**options`.

    With the group `run`, it also takes recipes. `environment` names the variables that hold some fields' defaults.
    """

    def decorate(command: Command) -> Command:
        hints = inspect.get_annotations(command, eval_str=True)
        own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        parameters = [parameter.replace(annotation=hints[parameter.name]) for parameter in own]
        parameters += _recipe_parameters() if "run" in groups else []
        parameters += [parameter for group in groups for parameter in _parameters(group, environment or {})]

        def call(values: dict[str, Any]) -> None:
            options = {
                group: GROUPS[group](**{f.name: values.pop(f.name) for f in dataclasses.fields(GROUPS[group])})
                for group in groups
            }
            command(**values, **options)

        @functools.wraps(command)
        def run(context: Any = None, config: object = None, print_config: bool = False, **values: Any) -> None:
            if not print_config:  # --config is among the values already: see `Command.parse_args`
                return call(values)
            from robodata.cli.recipes import recipe_text

            with contextlib.redirect_stdout(io.StringIO()):
                call({**values, "dry_run": True})
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8")  # as TOML must be, whatever the terminal's locale
            print(recipe_text(context.command, values))

        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        del run.__wrapped__
        return run

    return decorate


def _recipe_parameters() -> list[inspect.Parameter]:
    config = typer.Option(
        "--config", metavar="FILE", help="Read options and sources from a TOML recipe. Flags override it."
    )
    print_config = typer.Option(
        "--print-config", help="Print the options as a recipe for --config. This is a --dry-run that prints no plan."
    )
    kind = inspect.Parameter.KEYWORD_ONLY
    return [
        inspect.Parameter("context", kind, default=None, annotation=typer.Context),
        inspect.Parameter("config", kind, default=None, annotation=Annotated[str | None, config]),
        inspect.Parameter("print_config", kind, default=False, annotation=Annotated[bool, print_config]),
    ]


def _parameters(group: str, environment: Mapping[str, str]) -> list[inspect.Parameter]:
    hints, parameters = get_type_hints(GROUPS[group]), []
    for field in dataclasses.fields(GROUPS[group]):
        kind, default = (list[str] | None, None) if field.default == () else (hints[field.name], field.default)
        option = typer.Option(
            flag_name(field.name),
            help=field.metadata["help"],
            metavar=SWITCH if kind is bool else field.metadata["metavar"],
            envvar=environment.get(field.name),
            rich_help_panel=_PANELS[group],
        )
        annotation = Annotated[kind, option]  # type: ignore[valid-type]
        parameters.append(
            inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        )
    return parameters
