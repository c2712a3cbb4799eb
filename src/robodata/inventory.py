"""The account that a reader gives of a source's contents, so that nothing in it is dropped without a notice."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import Literal

from robodata.errors import some

Kind = Literal["array", "attribute", "column", "entry", "track", "file"]

_NAMES_SHOWN = 12


class Inventory:
    """Records what a reader found and did not use. Opening a source turns that into notices.

    A reader passes everything it finds to `account`, once for each distinct layout. It need not list files: opening
    looks through the source's folder itself, and counts as used the episodes' files, `Source.files`,
    `Source.side_files` and whatever is given to `use_files`.
    """

    def __init__(self) -> None:
        self.used_files: set[Path] = set()
        self._left_out: dict[tuple[Kind, str], dict[str, None]] = {}

    def account(
        self, kind: Kind, found: Iterable[str], used: Container[str] = (), reasons: Mapping[str, str] | None = None
    ) -> None:
        """Record as left out each name in `found` that is not in `used`. A reason is a clause that starts with "as"."""
        for name in found:
            if name not in used:
                reason = reasons.get(name, "") if reasons else ""
                self._left_out.setdefault((kind, reason), {})[name] = None

    def use_files(self, paths: Iterable[Path]) -> None:
        """Mark files, or whole folders, that the reader has used or reported, and that `Source.files` does not list."""
        self.used_files.update(paths)

    def notices(self) -> list[str]:
        """One notice for each kind and reason."""
        return [
            f"left out, {reason or _default_reason(kind, len(names))}: {some(names, _NAMES_SHOWN)}"
            for (kind, reason), names in self._left_out.items()
        ]

    def names(self) -> dict[str, list[str]]:
        """Every name that is left out, by kind. The output records these in full, where a notice shows only some."""
        by_kind: dict[str, list[str]] = {}
        for (kind, _), names in self._left_out.items():
            by_kind.setdefault(kind, []).extend(names)
        return by_kind


def _default_reason(kind: Kind, number: int) -> str:
    plural = "entries" if kind == "entry" else f"{kind}s"
    return f"as this {kind} is not read" if number == 1 else f"as these {plural} are not read"
