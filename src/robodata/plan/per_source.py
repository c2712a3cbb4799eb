"""`--per-source SOURCE:OPTION=VALUE`: the options that one source of a job has for itself.

A source keeps them in its record, as `own_options`, and those that describe it also as `describe`.
"""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robodata.episode import Source
from robodata.errors import UsageError, some, unknown
from robodata.formats.text import read_text
from robodata.options import Describe, Job
from robodata.storage import is_remote

Option = tuple[str, str]  # a field's name and one value

_DESCRIBING = [spec.name for spec in dataclasses.fields(Describe) if spec.name != "tasks"]  # a table names its episodes
OPTIONS = ("transform", "rename", *_DESCRIBING)


@dataclass(frozen=True)
class OwnOption:
    source: str
    name: str
    value: str


def parse_own_option(item: str) -> OwnOption:
    match = re.fullmatch(r"(.+?):\s*-{0,2}([A-Za-z][\w-]*)\s*=(.*)", item, re.DOTALL)
    if not match:
        raise UsageError(f"--per-source takes SOURCE:OPTION=VALUE, as in 'old/:task=Fold the towel'; not {item!r}")
    if (name := match[2].lower().replace("-", "_")) not in OPTIONS:
        raise unknown("option for one source", match[2], [option.replace("_", "-") for option in OPTIONS])
    return OwnOption(match[1], name, match[3].strip())


def as_flags(source: str, options: Iterable[Sequence[str]]) -> list[str]:
    """The values of --per-source that give a source these options."""
    return [f"{source}:{name.replace('_', '-')}={value}" for name, value in options]


def is_same_source(name: str, other: str) -> bool:
    if is_remote(name) or is_remote(other):
        return name.rstrip("/") == other.rstrip("/")
    return os.path.realpath(name) == os.path.realpath(other)


def options_for(names: Sequence[str], job: Job) -> list[Option]:
    """The options of a source, which goes by the path that was typed and, in a folder of datasets, by its own."""
    given = map(parse_own_option, job.change.per_source)
    return [(own.name, own.value) for own in given if any(is_same_source(own.source, name) for name in names)]


def refuse_unknown_sources(sources: Sequence[Source], job: Job) -> None:
    names = list(dict.fromkeys([*job.sources, *(source.name for source in sources)]))
    for own in map(parse_own_option, job.change.per_source):
        if not any(is_same_source(own.source, name) for name in names):
            raise UsageError(f"--per-source: {own.source} is not among the sources, which are {some(names, 12)}")


def described(describe: Describe, options: Iterable[Sequence[str]]) -> Describe:
    """The job's description with a source's own. A single value replaces the job's, and a repeatable one adds to it."""
    for name, text in options:
        if name in _DESCRIBING:
            usual = getattr(describe, name)
            value: Any = (*usual, text) if isinstance(usual, tuple) else _rate(text) if name == "src_fps" else text
            describe = replace(describe, **{name: value})
    return describe


def _rate(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise UsageError(f"--per-source: src-fps takes a number, not {text!r}") from None


def with_own_options(source: Source, options: Sequence[Option], describe: Describe) -> Source:
    """The source with its options in its record. `describe` is the job's."""
    if not options:
        return source
    files = [value for name, value in options if name == "map" and os.path.isfile(value)]  # noqa: PTH113 (any length)
    record = {
        "own_options": [list(option) for option in options],
        "describe": dataclasses.asdict(described(describe, options)),
        "map_files": {file: read_text(Path(file), []) for file in files},  # a later check may not find them
    }
    return replace(source, record={**source.record, **record})


def own_options(source: Source) -> list[Option]:
    return [(name, value) for name, value in source.record.get("own_options", ())]


def own_values(source: Source, name: str) -> list[str]:
    return [value for option, value in own_options(source) if option == name]


def describe_of(source: Source, describe: Describe) -> Describe:
    """How a source is described, given the job's description."""
    return described(describe, own_options(source))
