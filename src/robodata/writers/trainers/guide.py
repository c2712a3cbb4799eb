"""Fills in the templates of TRAINING.md and of the trainers' config files."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

_TEMPLATES = Path(__file__).with_name("templates")


def fill(template: str, **values: object) -> str:
    """Return a template with each @name@ replaced. Text from a dataset must be passed as a literal, or as `plain`."""
    text = (_TEMPLATES / template).read_text(encoding="utf-8")
    return re.sub(r"@(\w+)@", lambda match: str(values[match[1]]), text)


def plain(name: str) -> str:
    """Return a name in the characters that are safe in a path, a command, Python and Markdown alike."""
    return re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_") or "unnamed"


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Return the names, with _2, _3 and so on added to those that occur again or are taken."""
    used, result = set(taken), []
    for name in names:
        candidate, number = name, 1
        while candidate in used:
            number += 1
            candidate = f"{name}_{number}"
        used.add(candidate)
        result.append(candidate)
    return result


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def cell(value: object) -> str:
        return re.sub(r"[^\w .,:/\[\]-]", "_", str(value))

    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)
