"""The command that shows a dataset in the browser."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from robodata.cli.flags import with_groups
from robodata.errors import require
from robodata.options import Arms


@with_groups("describe")
def view(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A dataset of any readable format, or a folder of them.")],
    edits: Annotated[
        Path | None,
        typer.Option(
            "--edits", metavar="FILE", help="The CSV file for marks. Default: NAME_edits.csv beside the source."
        ),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            "--port", metavar="N", min=0, max=65535, help="The port on 127.0.0.1. Default: 8737, or a free one."
        ),
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the page's address.")] = False,
    motion: Annotated[
        str | None, typer.Option("--motion", metavar="KEY", help="As in resample, for the preview of kept frames.")
    ] = None,
    gripper: Annotated[
        str | None, typer.Option("--gripper", metavar="COLUMNS", help="As in resample, for the preview of kept frames.")
    ] = None,
    **options: Any,
) -> None:
    """Play, mark and cut episodes in the browser.

    Example: robodata view my_dataset
    """
    for module in ("starlette", "uvicorn"):
        require(module, "view", "robodata view")
    from robodata.view.server import serve

    serve(path, options["describe"], Arms(motion=motion, gripper=gripper), edits, port, browser=not no_browser)


COMMANDS: tuple[Callable[..., None], ...] = (view,)
