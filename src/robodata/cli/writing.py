"""The commands that write a dataset."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from robodata import api
from robodata.cli.flags import SWITCH, with_groups
from robodata.cli.summary import print_results
from robodata.options import GROUPS

_OUTPUT = typer.Option("--output", "-o", metavar="OUT", help="Output folder.", show_default="beside the source")
Into = Annotated[
    Path | None,
    typer.Option("--into", metavar="DATASET", help="Add the new episodes to this dataset. It is created if absent."),
]
To = Annotated[str, typer.Option("--to", metavar="FORMAT", help="Output format. `robodata formats` lists them.")]
AsJson = Annotated[bool, typer.Option("--json", metavar=SWITCH, help="Print the closing summary as JSON.")]
_ISR_VARIABLES = {
    "keeps": "ISR_KEEPS",
    "trajs": "ISR_TRAJS",
    "cameras": "ISR_CAMS",
    "src_fps": "ISR_FPS",
    "robot": "ISR_ROBOT",
}


@with_groups(*GROUPS)
def convert(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH", help="Files or folders. Default: ./<FORMAT> with --src, else this folder."),
    ] = None,
    output: Annotated[Path | None, _OUTPUT] = None,
    into: Into = None,
    to: To = "lerobot",
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Write a dataset as LeRobot v3, or in another format.

    Example: robodata convert recordings/ -o dataset/ --task "fold the towel"
    Example: robodata convert recordings/ --into dataset/
    Example: robodata convert dataset/ --to lerobot-v2.1
    """
    print_results([api.convert(paths or (), output, into=into, to=to, **options)], as_json)


@with_groups(*GROUPS)
def merge(
    paths: Annotated[list[str], typer.Argument(metavar="PATH", help="Datasets, or a folder that holds them.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="OUT", help="Output folder.")] = None,
    into: Into = None,
    to: To = "lerobot",
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Join, subset or upgrade datasets. Videos are copied wherever no pixel changes.

    Example: robodata merge a/ b/ -o out/ --min-frames 32
    Example: robodata merge dataset/ --exclude 3,7 -o clean/
    """
    print_results([api.merge(paths, output, into=into, to=to, **options)], as_json)


@with_groups(*GROUPS, environment=_ISR_VARIABLES)
def resample(
    path: Annotated[
        str | None, typer.Argument(metavar="PATH", envvar="ISR_SRC", help="Dataset. Default: this folder.")
    ] = None,
    output: Annotated[Path | None, _OUTPUT] = None,
    into: Into = None,
    to: To = "lerobot",
    plan_only: Annotated[
        bool, typer.Option("--plan-only", metavar=SWITCH, help="Write only the keep-plans, under --keeps.")
    ] = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Drop frames with little motion, or change the frame rate. Each --arm gives one output.

    Example: robodata resample dataset/ --arm isr_keep40 --plot kept.png
    Example: robodata resample dataset/ --fps 10 -o slow/
    """
    print_results(api.resample(path, output, plan_only=plan_only, into=into, to=to, **options), as_json)


def finalize(
    output: Annotated[Path, typer.Argument(metavar="OUT", help="The output that the shards were given.")],
    as_json: AsJson = False,
) -> None:
    """Finish an output after all of its --shard runs.

    Example: robodata finalize out/
    """
    print_results([api.finalize(output)], as_json)


COMMANDS: tuple[Callable[..., None], ...] = (convert, merge, resample, finalize)
