"""The command that uploads a dataset."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from robodata.cli.flags import SWITCH


def push(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A LeRobot dataset.")],
    repo: Annotated[str, typer.Argument(metavar="OWNER/NAME", help="The dataset repository; made if absent.")],
    public: Annotated[
        bool, typer.Option("--public", metavar=SWITCH, help="Let everyone see it. It is private otherwise.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", metavar=SWITCH, help="Replace a dataset that is already there.")
    ] = False,
) -> None:
    """Validate a dataset and upload it to the Hugging Face Hub, with a card and lerobot's version tag.

    Example: robodata push my_dataset my-lab/pick-and-place
    """
    from robodata.hub.push import push as upload

    address = upload(path, repo, public, overwrite)
    print(f"Pushed {path} to {address} ({'public' if public else 'private'})")


COMMANDS: tuple[Callable[..., None], ...] = (push,)
