"""The options that every command has: --quiet, --verbose and -h."""

import functools
import inspect
import logging
from collections.abc import Callable
from typing import Annotated, Any

import typer

from robodata.cli.help import short_help
from robodata.errors import UsageError, log


def _print_short_help(context: typer.Context, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        print(short_help(context.command_path, context.command))
        raise typer.Exit


_OPTIONS = {
    "quiet": typer.Option("--quiet", "-q", help="Hide notes and progress. Warnings are still shown."),
    "verbose": typer.Option("--verbose", "-v", help="List every repeated message, and show timings."),
    "brief_help": typer.Option("-h", is_eager=True, callback=_print_short_help, help="Show the common options."),
}


def with_common_options(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(quiet: bool, verbose: bool, brief_help: object, **values: Any) -> None:
        if quiet and verbose:
            raise UsageError("--quiet and --verbose contradict each other")
        if quiet or verbose:
            log.setLevel(logging.WARNING if quiet else logging.DEBUG)
        command(**values)

    parameters = list(inspect.signature(command, eval_str=True).parameters.values())
    for name, option in _OPTIONS.items():
        annotation = Annotated[bool, option]
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=annotation))
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    del run.__wrapped__
    return run
