"""The commands that write a dataset."""

import json
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from robodata import api
from robodata.cli.flags import SWITCH, with_groups
from robodata.errors import count, tally
from robodata.options import GROUPS, Run
from robodata.result import Result

_OUTPUT = typer.Option("--output", "-o", metavar="OUT", help="Output folder.", show_default="beside the source")
To = Annotated[
    str, typer.Option("--to", metavar="FORMAT", help="lerobot (v3), lerobot-v2.1, robometer, tokens or npz.")
]
AsJson = Annotated[bool, typer.Option("--json", metavar=SWITCH, help="Print the closing summary as JSON.")]
_SKIPPED_SHOWN = 50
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
        typer.Argument(metavar="PATH", help="Files or folders. Default: ./<FORMAT>, else this folder."),
    ] = None,
    output: Annotated[Path | None, _OUTPUT] = None,
    to: To = "lerobot",
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Write a dataset of any readable format as LeRobot v3, or as another format.

    Example: robodata convert --src h2r --workers 24
    """
    _print_results([api.convert(paths or (), output, to=to, **options)], as_json)


@with_groups(*GROUPS)
def merge(
    paths: Annotated[list[str], typer.Argument(metavar="PATH", help="Datasets, or a folder that holds them.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="Output folder.")],
    to: To = "lerobot",
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Join, subset or upgrade datasets. Videos are copied wherever no pixel changes.

    Example: robodata merge a/ b/ -o out/ --min-frames 32
    """
    _print_results([api.merge(paths, output, to=to, **options)], as_json)


@with_groups(*GROUPS, environment=_ISR_VARIABLES)
def resample(
    path: Annotated[
        str | None, typer.Argument(metavar="PATH", envvar="ISR_SRC", help="Dataset. Default: this folder.")
    ] = None,
    output: Annotated[Path | None, _OUTPUT] = None,
    to: To = "lerobot",
    plan_only: Annotated[
        bool, typer.Option("--plan-only", metavar=SWITCH, help="Write only the plans, under --keeps.")
    ] = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Keep the frames that matter, or change the rate. Each --arm gives one output.

    Example: robodata resample my_dataset --arm isr_d4 --plot kept.png
    """
    _print_results(api.resample(path, output, plan_only=plan_only, to=to, **options), as_json)


def finalize(
    output: Annotated[Path, typer.Argument(metavar="OUT", help="The output that the shards were given.")],
    as_json: AsJson = False,
) -> None:
    """Build and publish an output once all of its --shard runs have ended.

    Example: robodata finalize out/
    """
    _print_results([api.finalize(output)], as_json)


def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put it.")] = Path("robodata-demo"),
) -> None:
    """Draw a small H2R recording and convert it. Nothing is downloaded.

    Example: robodata demo
    """
    from robodata.demo import draw_recording

    source = draw_recording(folder / "h2r")
    print(f"Drew a recording of a moving arm in {source}")
    result = api.convert(source, run=Run(overwrite=True))
    _print_results([result], as_json=False)
    raw, out, merged = (shlex.quote(str(path)) for path in (source, result.output, folder / "merged"))
    print(
        "\nTry next:\n"
        f"  robodata inspect {out} --html report.html\n"
        f"  robodata validate {out} --against {raw}\n"
        f"  robodata resample {out} --arm isr_keep40 --plot kept.png\n"
        f"  robodata merge {out} {out} -o {merged}"
    )


def _print_results(results: Sequence[Result], as_json: bool) -> None:
    """With --json, one line of JSON for each output."""
    for result in results:
        if as_json:
            print(json.dumps(result.to_json()))
            continue
        if result.skipped:
            lines = tally(result.skipped)
            more = [f"... and {len(lines) - _SKIPPED_SHOWN:,} more; meta/robodata.json lists all"] * (
                len(lines) > _SKIPPED_SHOWN
            )
            print(f"Skipped {count(len(result.skipped), 'episode')}:", *lines[:_SKIPPED_SHOWN], *more, sep="\n  ")
        if result.published:
            amount = f"{count(result.episodes, 'episode')}, {count(result.frames, 'frame')}"
            speed = f"{result.seconds:.1f} s ({result.frames / result.seconds:,.0f} frames/s)"
            print(f"Wrote {amount} in {speed} to {result.output}")
        else:
            print(result.message)


COMMANDS: tuple[Callable[..., None], ...] = (convert, merge, resample, finalize, demo)
