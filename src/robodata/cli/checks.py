"""The commands that look at a dataset."""

import dataclasses
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from robodata import checks
from robodata.cli.flags import SWITCH, with_groups
from robodata.errors import UsageError

AsJson = Annotated[bool, typer.Option("--json", metavar=SWITCH, help="Print the result as JSON.")]


@with_groups("describe")
def inspect(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A dataset of any readable format.")],
    as_json: AsJson = False,
    html: Annotated[
        Path | None, typer.Option("--html", metavar="FILE", help="Also write a page with images, plots and suspects.")
    ] = None,
    map_file: Annotated[
        Path | None, typer.Option("--write-map", metavar="FILE", help="Also write a TOML file for --map, to edit.")
    ] = None,
    **options: Any,
) -> None:
    """Show what a dataset holds, from its metadata alone. --html also looks into every episode.

    Example: robodata inspect my_dataset --html report.html
    """
    from robodata.checks.inspection.summary import as_text, summarize
    from robodata.readers.opening import EVERYTHING, METADATA_ONLY, open_sources

    sources = open_sources(path, options["describe"], wanted=METADATA_ONLY if html is None else EVERYTHING)
    if (html or map_file) and len(sources) > 1:
        what = "--html shows" if html else "--write-map maps"
        raise UsageError(f"{what} one dataset, but {path} holds {len(sources)}; name one, such as {sources[0].name}")
    for source in sources:
        summary = summarize(source)
        if not as_json:
            print("\n" * (source is not sources[0]) + as_text(summary), flush=True)
        if html is not None:
            from robodata.checks.inspection.page import write_page

            suspects = write_page(source, summary, options["describe"], html)
            summary = {**summary, **suspects.to_json()}
            print(f"\n{suspects}\nWrote {html}", file=sys.stderr if as_json else sys.stdout)
        if map_file is not None:
            from robodata.checks.inspection.write_map import write_map

            write_map(source, summary, options["describe"], map_file)
            print(f"\nWrote {map_file}", file=sys.stderr if as_json else sys.stdout)
        if as_json:
            print(json.dumps(summary))


def validate(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A LeRobot dataset, or an output for a trainer.")],
    against: Annotated[
        list[str] | None,
        typer.Option("--against", metavar="SOURCE", help="Compare with a source, however far back. Repeatable."),
    ] = None,
    deep: Annotated[bool, typer.Option("--deep", metavar=SWITCH, help="Decode, and compare, every image.")] = False,
    lerobot: Annotated[
        bool, typer.Option("--lerobot", metavar=SWITCH, help="Also load it with LeRobotDataset, offline.")
    ] = False,
    trainer: Annotated[
        str | None,
        typer.Option("--for", metavar="gr00t|openpi|lerobot", help="Also check that this trainer can load it."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check a dataset's files, and its frames against their source. Errors exit 1.

    Example: robodata validate my_dataset --against raw/
    Example: robodata validate my_dataset --for gr00t
    """
    result = checks.validate(path, against or (), deep=deep, lerobot=lerobot, trainer=trainer)
    print(json.dumps({**dataclasses.asdict(result), "ok": result.ok}) if as_json else result)
    if not result.ok:
        raise typer.Exit(1)


COMMANDS: tuple[Callable[..., None], ...] = (inspect, validate)
