"""Describes the registered readers and writers, from what their modules declare.

The summary is the first sentence of a module's docstring, or its entry in `SUMMARIES` if the module serves several
names. `EXTRA` names the extra that it needs, and the fields of `Options` carry their help if `options.flag` made them.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from robodata.cli.help import first_sentence
from robodata.errors import RobodataError
from robodata.format_options import options_of
from robodata.options import Export, Job, flag_name
from robodata.readers import PlugInReader, Reader, all_readers
from robodata.writers import blaming_plug_in, find_format, format_names, needs_of

_PLACEHOLDERS = {bool: "true|false", int: "N", float: "N"}


@dataclass(frozen=True)
class OptionInfo:
    name: str  # a key for --src-option or --to-option, or a flag
    value: str  # a placeholder, or the choices
    help: str

    @property
    def is_flag(self) -> bool:
        return self.name.startswith("--")


@dataclass(frozen=True)
class FormatInfo:
    kind: Literal["reader", "writer"]
    name: str
    summary: str
    extra: str | None = None
    options: tuple[OptionInfo, ...] = ()


def all_formats() -> list[FormatInfo]:
    """Return the readers and then the writers. A plug-in that cannot be loaded has the error as its summary."""
    return [*(_reader_info(name, reader) for name, reader in all_readers()), *map(_writer_info, format_names())]


def _reader_info(name: str, reader: Reader) -> FormatInfo:
    try:
        return _info("reader", name, reader.load() if isinstance(reader, PlugInReader) else reader)
    except RobodataError as error:
        return FormatInfo("reader", name, f"Unusable: {error}")


def _writer_info(name: str) -> FormatInfo:
    try:
        with blaming_plug_in(name):
            info = _info("writer", name, find_format(name))
            settings = needs_of(Job("convert", (), Path(), name)).settings
    except RobodataError as error:
        return FormatInfo("writer", name, f"Unusable: {error}")
    flags = [
        OptionInfo(flag_name(field.name), field.metadata["metavar"] or "", _help(field))
        for field in dataclasses.fields(Export)
        if field.name in settings
    ]
    return dataclasses.replace(info, options=(*flags, *info.options))


def _info(kind: Literal["reader", "writer"], name: str, module: object) -> FormatInfo:
    docstring = " ".join((module.__doc__ or "").strip().split("\n\n")[0].split())
    summary = getattr(module, "SUMMARIES", {}).get(name) or first_sentence(docstring)
    hints = get_type_hints(options_of(module))
    options = tuple(
        OptionInfo(field.name, field.metadata.get("metavar") or _placeholder(hints[field.name]), _help(field))
        for field in dataclasses.fields(options_of(module))
    )
    return FormatInfo(kind, name, summary.replace("`", ""), getattr(module, "EXTRA", None), options)


def _placeholder(hint: Any) -> str:
    if get_origin(hint) is Literal:
        return "|".join(map(str, get_args(hint)))
    return _placeholder(get_args(hint)[0]) if get_args(hint) else _PLACEHOLDERS.get(hint, "TEXT")


def _help(field: dataclasses.Field[Any]) -> str:
    text = field.metadata.get("help", "")
    has_default = field.default not in (None, False, (), "", dataclasses.MISSING)
    return f"{text} Default: {str(field.default).removesuffix('.0')}.".strip() if has_default else text
