"""The command line. Commands parse, call the API and print; they import nothing heavy until they run."""

from __future__ import annotations

import gc
import os
import sys
from typing import Annotated

import typer

from robodata._version import __version__
from robodata.cli import checks, demo, formats, hub, view, writing
from robodata.cli.common import with_common_options
from robodata.cli.help import Command, Program
from robodata.cli.messages import messages_on_stderr
from robodata.errors import RobodataError

app = typer.Typer(
    cls=Program,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (*writing.COMMANDS, *view.COMMANDS, *checks.COMMANDS, *hub.COMMANDS, *formats.COMMANDS, *demo.COMMANDS):
    app.command(cls=Command, context_settings={"help_option_names": ["--help"]})(with_common_options(_command))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"robodata {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Convert, merge and resample robot-learning datasets. To try it: robodata demo"""


def main() -> None:
    # Start-up is a large part of a short job: no pool of BLAS threads, and fewer collections while modules load.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(20_000)
    for stream in (sys.stdout, sys.stderr):  # a task or file name must never be what ends a run
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with messages_on_stderr():
            app(prog_name="robodata")
    except KeyboardInterrupt:
        sys.exit(130)
    except RobodataError as error:
        print(f"error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(error.exit_status)
    finally:
        gc.freeze()  # and no collection of every module's objects at the exit
