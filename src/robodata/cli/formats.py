"""The command that lists the formats."""

import dataclasses
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from robodata.cli.help import Entry, columns
from robodata.errors import unknown

if TYPE_CHECKING:
    from robodata.cli.catalog import FormatInfo

_TITLES = {"reader": "Formats that are read (--src)", "writer": "Formats that are written (--to)"}


def formats(
    name: Annotated[str | None, typer.Argument(metavar="FORMAT", help="Explain the options of this format.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each format.")] = False,
) -> None:
    """List the formats that can be read and written. Installed plug-ins are included.

    Example: robodata formats
    Example: robodata formats ros
    """
    from robodata.cli.catalog import all_formats

    known = all_formats()
    chosen = [info for info in known if name in (None, info.name)]
    if not chosen:
        raise unknown("format", str(name), dict.fromkeys(info.name for info in known))
    if as_json:
        print(*(json.dumps(dataclasses.asdict(info)) for info in chosen), sep="\n")
    elif name:
        print(*map(_details, chosen), sep="\n\n")
    else:
        print(_overview(known))


def _overview(known: "list[FormatInfo]") -> str:
    lines, width = [], max(len(info.name) for info in known)
    for kind, title in _TITLES.items():
        lines.append(f"{title}:")
        first_with: dict[tuple[str, ...], str] = {}
        for info in (info for info in known if info.kind == kind):
            entries = [Entry(info.name, f"{info.summary} {_extra_text(info)}")]
            if names := tuple(option.name for option in info.options):
                model = first_with.setdefault(names, info.name)
                entries.append(Entry("", f"Options: {', '.join(names) if model == info.name else f'as for {model}'}"))
            lines += columns(entries, width)
        lines.append("")
    return "\n".join([*lines, "The options of one format: robodata formats FORMAT"])


def _details(info: "FormatInfo") -> str:
    flag = "--src" if info.kind == "reader" else "--to"
    lines = [f"{flag} {info.name}: {info.summary}", _extra_text(info)]
    if not info.options:
        lines.append("It has no options of its own.")
    elif not all(option.is_flag for option in info.options):
        lines.append(f"Give each KEY=VALUE as {flag}-option KEY=VALUE.")
    entries = [
        Entry(f"{option.name}{' ' if option.is_flag else '='}{option.value}".strip(), option.help)
        for option in info.options
    ]
    return "\n".join([*filter(None, lines), *columns(entries)])


def _extra_text(info: "FormatInfo") -> str:
    return f"Needs the extra [{info.extra}]." if info.extra else ""


COMMANDS: tuple[Callable[..., None], ...] = (formats,)
