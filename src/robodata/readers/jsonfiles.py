"""Reads JSON and JSON Lines metadata, within stated limits."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from robodata.errors import LFS_POINTER, DataError, WarningText
from robodata.formats.text import read_text

MAX_NESTING = 32
MAX_JSON_BYTES = 64 << 20
MAX_JSON_LINES_BYTES = 1 << 30

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_LINE = re.compile(r"[^\r\n]*(\r\n?|\n)|[^\r\n]+")  # `splitlines` would also split at characters that JSON text holds


def read_json(path: Path, notices: list[str], max_bytes: int = MAX_JSON_BYTES) -> Any:
    return _parse(_limited_text(path, max_bytes, notices), path)


def read_json_lines(path: Path, notices: list[str]) -> Iterator[dict[str, Any]]:
    text = _limited_text(path, MAX_JSON_LINES_BYTES, notices)
    return parse_lines((match[0] for match in _LINE.finditer(text)), path, notices)


def parse_lines(lines: Iterable[str], path: Path, notices: list[str]) -> Iterator[dict[str, Any]]:
    """Yield the object on each line. A last line that a crash cut off gets a notice."""
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            value = _parse(line, f"{path}, line {number}")
        except DataError:
            if line.endswith(("\n", "\r")) or _is_whole(line):
                raise
            notices.append(WarningText(f"the last line of meta/{path.name} is cut off, and is ignored"))
            continue
        for row in value if isinstance(value, list) else [value]:
            if isinstance(row, dict):
                yield row
            else:
                notices.append(WarningText(f"lines of meta/{path.name} that are not JSON objects are ignored"))


def _is_whole(line: str) -> bool:
    return line.rstrip().endswith("}") and line.count("{") == line.count("}")


def _limited_text(path: Path, limit: int, notices: list[str]) -> str:
    if path.is_file() and (size := path.stat().st_size) > limit:
        raise DataError.at(path, f"has {size >> 20:,} MiB, over the limit of {limit >> 20:,} MiB")
    return read_text(path, notices)


def _parse(text: str, where: object) -> Any:
    if text.startswith(LFS_POINTER.decode()):
        raise DataError.at(where, "is a Git LFS pointer", "run `git lfs pull` in the dataset")
    try:
        value = json.loads(text)
        too_deep = text.count("{") + text.count("[") > MAX_NESTING and _is_too_deep(value)
        if not too_deep and _SURROGATE_ESCAPE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
    except RecursionError:
        too_deep = True
    except UnicodeEncodeError as error:
        escape = ascii(error.object[error.start])
        raise DataError.at(where, f"holds the escape {escape}, which is not a character", "correct the file") from None
    except ValueError as error:
        raise DataError.at(where, f"is not valid JSON: {error}") from None
    if too_deep:
        raise DataError.at(where, f"is nested deeper than the limit of {MAX_NESTING} levels")
    return value


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, (dict, list)) else []
    for _ in range(MAX_NESTING):
        children = (child for parent in level for child in (parent.values() if isinstance(parent, dict) else parent))
        if not (level := [child for child in children if isinstance(child, (dict, list))]):
            return False
    return True
