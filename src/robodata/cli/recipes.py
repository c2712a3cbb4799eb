"""Recipes: the options of a writing command in a TOML file. `--config` reads one, and `--print-config` prints one.

A recipe is turned into the words of a command line, so every flag can stand in it and means the same there.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robodata.errors import DataError, UsageError, log, log_notice, unknown
from robodata.formats.text import read_text
from robodata.plan.per_source import OPTIONS, as_flags, is_same_source, parse_own_option
from robodata.storage import bucket_output, is_remote

SOURCE = "source"
_MAX_BYTES = 1 << 20
_OF_NO_JOB = ("config", "print_config", "help", "h")
_NOT_PRINTED = (*_OF_NO_JOB, "dry_run", "per_source", "quiet", "verbose")
_RIVALS = ({"output", "into"}, {"quiet", "verbose"})  # either flag of a pair replaces both options
_PATH_METAVARS = ("FILE", "DIR", "PATH", "OUT", "DATASET")

Parameter = Any  # of Typer's command


@dataclass(frozen=True)
class _Section:
    """One source of a recipe, with its own options."""

    path: str
    options: Sequence[tuple[str, str]] = ()


def _by_key(command: Any) -> dict[str, Parameter]:
    """A command's flags, by their keys in a recipe."""
    options = (parameter for parameter in command.params if parameter.param_type_name == "option")
    return {max(option.opts, key=len).lstrip("-").replace("-", "_"): option for option in options}


def _argument(command: Any) -> Parameter:
    return next(parameter for parameter in command.params if parameter.param_type_name == "argument")


def with_recipe(command: Any, context: Any, words: Sequence[str]) -> list[str]:
    """The words of a command line, with what its --config file says of the options and sources that it lacks."""
    negations = _negations(command)
    kept = [word for word in words if word not in negations]
    parsed, _, seen = command.make_parser(context).parse_args(list(kept))
    given = {key: parsed.get(option.name) for key, option in _by_key(command).items() if option in seen}
    if "config" not in given or "help" in given or "h" in given:
        return list(words)
    given |= {negations[word]: False for word in words if word in negations}
    try:
        recipe = _Recipe(Path(given["config"]), command)
        typed = parsed.get(_argument(command).name)
        sources = [typed] if isinstance(typed, str) else list(typed) if isinstance(typed, (list, tuple)) else []
        flags = [*recipe.flags(given), *(f"--per-source={item}" for item in recipe.own_flags(sources, given))]
        paths = [] if sources else recipe.paths()
    except (DataError, UsageError) as error:
        cause = "; ".join(problem.cause for problem in error.problems) or error
        raise UsageError(f"{given['config']}: {cause}") from None
    return [*flags, *kept, *(["--"] if paths and "--" not in words else []), *paths]


def _negations(command: Any) -> dict[str, str]:
    """The key of each switch, by the word that turns it off in a recipe: --no-verify, or --blend for --no-blend."""
    switches = [key for key, option in _by_key(command).items() if option.is_flag and key not in _OF_NO_JOB]
    return {"--" + (key[3:] if key.startswith("no_") else f"no_{key}").replace("_", "-"): key for key in switches}


class _Recipe:
    def __init__(self, file: Path, command: Any) -> None:
        self._file, self._command, self._flags = file, command, _by_key(command)
        if not (table := _with_plain_keys(_read_toml(file))):
            raise UsageError("it holds no options and no sources")
        if "sources" in table and SOURCE not in table:
            table[SOURCE] = table.pop("sources")
        sources = table.pop(SOURCE, [])
        self._sections = [self._section(entry) for entry in (sources if isinstance(sources, list) else [sources])]
        self._values = {key: self._texts(key, value) for key, value in table.items()}

    def paths(self) -> list[str]:
        if len(self._sections) > 1 and _argument(self._command).nargs == 1:
            raise UsageError(f"it has {len(self._sections)} sources, but {self._command.name} takes one")
        return [section.path for section in self._sections]

    def flags(self, given: Mapping[str, Any]) -> Iterator[str]:
        """The recipe's options as flags, apart from those that the command line gives."""
        overridden = {*given, *(key for pair in _RIVALS if given.keys() & pair for key in pair)} - {"per_source"}
        if self._values.get("overwrite") and "overwrite" not in given and self._has_other_output(given):
            log.info(f"overwrite in {self._file} does not apply to the output that the command line names")
            overridden.add("overwrite")
        for key, texts in self._values.items():
            option = self._flags[key]
            flag = max(option.opts, key=len)
            if key not in overridden:
                yield from (flag if option.is_flag else f"{flag}={text}" for text in texts)
            elif option.multiple and (lost := [text for text in texts if text not in given[key]]):
                log.warning(f"{flag} replaces the list in {self._file}, so these do not apply: {'; '.join(lost)}")

    def _has_other_output(self, given: Mapping[str, Any]) -> bool:
        own = self._values.get("output", ())
        return "into" in given or ("output" in given and not all(is_same_source(out, given["output"]) for out in own))

    def own_flags(self, sources: Sequence[str], given: Mapping[str, Any]) -> Iterator[str]:
        """The values of --per-source for the sections. `sources` are those on the command line, which replace them."""
        typed = list(map(parse_own_option, given.get("per_source", ())))
        for section in (section for section in self._sections if section.options):
            if sum(is_same_source(section.path, other.path) for other in self._sections) > 1:
                raise UsageError(f"{section.path} has two sections, but a source can have only one set of options")
            if sources and not any(is_same_source(section.path, name) for name in sources):
                log.warning(f"{section.path} is not among the sources given, so its section of {self._file} is unused")
                continue
            overridden = {own.name for own in typed if is_same_source(own.source, section.path)}
            overridden |= {key for key in given if not self._flags[key].multiple}
            if lost := dict.fromkeys(key for key, _ in section.options if key in overridden):
                log.info(f"the command line overrides {', '.join(lost)} of {section.path} in {self._file}")
            yield from as_flags(section.path, [option for option in section.options if option[0] not in overridden])

    def _section(self, entry: Any) -> _Section:
        table = _with_plain_keys(entry) if isinstance(entry, dict) else {"path": entry}
        if not (isinstance(path := table.pop("path", None), str) and path):
            raise UsageError('each source needs a section of its own, headed [[source]], with a line path = "..."')
        for key in table:
            if key in self._flags and key not in OPTIONS:
                raise UsageError(f"{key} is for the whole job, so it must stand above the first [[source]]")
            if key not in OPTIONS:
                raise unknown(f"option in the section of {path}:", key, OPTIONS)
        options = [(key, text) for key, value in table.items() for text in self._texts(key, value)]
        return _Section(self._relocated(path), options)

    def _texts(self, key: str, value: Any) -> list[str]:
        """The value of each use of a flag. A switch has one empty text if it is on."""
        if isinstance(value, dict) and key not in ("rename", "map", "src_option", "to_option"):
            raise UsageError(f"[{key}] cannot be a section: options come first, and then a [[source]] for each source")
        if key not in self._flags or key in _OF_NO_JOB:
            raise unknown("option", key, (key for key in self._flags if key not in _OF_NO_JOB))
        option = self._flags[key]
        if option.is_flag:
            if not isinstance(value, bool):
                raise UsageError(f"{key} is true or false, without quotes; not {value!r}")
            return [""] * value
        if isinstance(value, dict):
            return [f"{name}={_text(key, item, pair=True)}" for name, item in _flattened(value)]
        texts = _listed_texts(key, value, option) if isinstance(value, list) else [_text(key, value)]
        return [self._with_paths_relocated(key, text) for text in texts]

    def _with_paths_relocated(self, key: str, text: str) -> str:
        if key == "per_source":
            own = parse_own_option(text)
            value = self._with_paths_relocated(own.name, own.value)
            return as_flags(self._relocated(own.source), [(own.name, value)])[0]
        return self._relocated(text) if self._is_path(key, text) else text

    def _is_path(self, key: str, text: str) -> bool:
        if key in ("map", "text_model"):  # each takes a path or something else
            return text.lower().endswith(".toml") or os.path.exists(self._relocated(text))  # noqa: PTH110 (any length)
        return self._flags[key].metavar in _PATH_METAVARS

    def _relocated(self, path: str) -> str:
        """A path in a recipe counts from the recipe's folder."""
        if not path or "\0" in path:
            raise UsageError(f"{path!r} is not a path")
        if is_remote(path) or bucket_output(Path(path)):
            return path
        path = os.path.expanduser(path)  # noqa: PTH111 (keeps the path as it is spelt)
        return path if self._file.parent == Path() else str(self._file.parent / path)


def _read_toml(file: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    if file.is_file() and file.stat().st_size > _MAX_BYTES:
        raise UsageError(f"it is over the limit of {_MAX_BYTES >> 20} MiB for a recipe")
    notices: list[str] = []
    text = read_text(file, notices).replace("\r\n", "\n").replace("\r", "\n").replace("\N{NO-BREAK SPACE}", " ")
    for notice in notices:
        log_notice(notice)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"it is not valid TOML: {error}. Write one option a line, as in fps = 30. Text needs straight quotes, "
            "and single ones if it has backslashes"
        ) from None


def _with_plain_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    """min-frames, min_frames and --min-frames are one key."""
    plain: dict[str, Any] = {}
    for key, value in table.items():
        if (name := key.strip().lower().lstrip("-").replace("-", "_")) in plain:
            raise UsageError(f"{name} is given twice")
        plain[name] = value
    return plain


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads the key observation.state, without quotes, as a table within a table."""
    for key, value in table.items():
        yield from _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _listed_texts(key: str, items: Sequence[Any], option: Parameter) -> list[str]:
    """A list repeats a repeatable flag. It also stands for 0,1,2 or 320x240."""
    texts = [_text(key, item) for item in items]
    if option.multiple or (key == "exclude" and not items):
        return texts
    if option.metavar not in ("LIST", "NAMES", "COLUMNS", "WxH"):
        raise UsageError(f"{key} takes one value, not a list")
    return [("x" if option.metavar == "WxH" else ",").join(texts)]


def _text(key: str, value: Any, pair: bool = False) -> str:
    """`pair` says that it is the VALUE of a KEY=VALUE, which may be true or false."""
    if isinstance(value, bool) and pair:
        return str(value).lower()
    if isinstance(value, bool) or not isinstance(value, (str, int, float)):
        raise UsageError(f"{key} takes text in quotes or a number, not {value}")
    return str(value)


def recipe_text(command: Any, values: Mapping[str, Any]) -> str:
    """The recipe of a command's parsed values. Options that have their defaults are left out."""
    lines = [f"# Run with: robodata {command.name} --config FILE", "# Relative paths count from this file's folder."]
    for key, option in _by_key(command).items():
        value = values.get(option.name)
        if key not in _NOT_PRINTED and value not in (None, (), [], option.default):
            lines.append(_line(key, value))
    typed = values.get(_argument(command).name) or ()
    paths = [typed] if isinstance(typed, str) else list(typed)
    return "\n".join([*lines, *_source_lines(paths, values.get("per_source") or (), _by_key(command))])


def _source_lines(paths: Sequence[str], per_source: Sequence[str], flags: Mapping[str, Parameter]) -> Iterator[str]:
    """A section for each source. Options for a dataset within a folder of datasets fit in none, and come first."""
    sections: list[dict[str, list[str]]] = [{} for _ in paths]
    others = []
    for item in per_source:
        own = parse_own_option(item)
        matching = [section for section, path in zip(sections, paths) if is_same_source(own.source, path)]
        if len(matching) == 1:
            matching[0].setdefault(own.name, []).append(own.value)
        else:
            others.append(item)
    if others:
        yield _line("per_source", others)
    for path, section in zip(paths, sections):
        yield from ("", f"[[{SOURCE}]]", _line("path", path))
        yield from (_line(key, texts if flags[key].multiple else texts[-1]) for key, texts in section.items())


def _line(key: str, value: Any) -> str:
    return f"{key.replace('_', '-')} = {_toml(value)}"


def _toml(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        items = list(map(_toml, value))
        return f"[{items[0]}]" if len(items) == 1 else "".join(["[\n", *(f"    {item},\n" for item in items), "]"])
    if isinstance(value, Path):  # which has lost a slash if it stands for a bucket
        value = str(bucket_output(value) or value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    # JSON's strings, numbers and booleans are also TOML's, once DEL is escaped.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
