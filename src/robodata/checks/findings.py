"""What `validate` finds: the stable codes, and the command that mends each."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from robodata.errors import count
from robodata.hub import is_remote
from robodata.options import GROUPS, flag_name

Severity = Literal["error", "warning"]

# The first five are mended by one merge, with these flags.
_REBUILD, _EXCLUDE, _SALVAGE, _DROP, _ENCODE = "", "--exclude", "--on-error skip", "--drop", "--crf 23"
_AGAIN = "the command that wrote the dataset"
_RESTORE = "restore the file from a copy of the dataset"

CODES: dict[str, tuple[Severity, str]] = {
    "info-invalid": ("error", _RESTORE),
    "meta-unreadable": ("error", _REBUILD),
    "total-stale": ("error", _REBUILD),
    "splits-stale": ("warning", _REBUILD),
    "episode-numbers": ("error", _REBUILD),
    "task-table": ("error", _REBUILD),
    "task-unknown": ("error", _EXCLUDE),
    "task-mismatch": ("error", _EXCLUDE),
    "data-unreadable": ("error", _SALVAGE),
    "data-stray": ("error", _SALVAGE),
    "data-file-index": ("error", _REBUILD),
    "row-range": ("error", _SALVAGE),
    "index-wrong": ("error", _REBUILD),
    "timestamp-off-grid": ("error", _REBUILD),
    "column-missing": ("error", _SALVAGE),
    "column-undeclared": ("error", _REBUILD),
    "column-type": ("error", _REBUILD),
    "column-precision": ("warning", _REBUILD),
    "value-not-finite": ("error", _EXCLUDE),
    "camera-missing": ("error", _DROP),
    "video-unreadable": ("error", _SALVAGE),
    "video-short": ("error", _EXCLUDE),
    "video-window": ("error", _EXCLUDE),
    "video-overlap": ("error", _EXCLUDE),
    "video-timing": ("error", _SALVAGE),
    "video-longer": ("warning", _EXCLUDE),
    "video-late": ("warning", _REBUILD),
    "video-codec": ("warning", _REBUILD),
    "picture-size": ("error", _SALVAGE),
    "picture-undecodable": ("error", _EXCLUDE),
    "stats-missing": ("warning", _REBUILD),
    "stats-wrong": ("error", _REBUILD),
    "stats-inexact": ("warning", _REBUILD),
    "stats-quantiles": ("warning", _REBUILD),
    "stats-pictures": ("warning", _REBUILD),
    "stats-colour": ("warning", _ENCODE),
    "provenance-invalid": ("error", _AGAIN),
    "source-unrelated": ("error", "pass --against one of the recorded sources"),
    "source-changed": ("error", _AGAIN),
    "value-differs": ("error", _AGAIN),
    "names-differ": ("error", _AGAIN),
    "rate-differs": ("error", _AGAIN),
    "task-differs": ("error", _AGAIN),
    "picture-shifted": ("error", _AGAIN),
    "picture-colours": ("error", _AGAIN),
    "picture-range": ("error", _AGAIN),
    "picture-frozen": ("error", _AGAIN),
    "picture-camera": ("error", _AGAIN),
    "picture-turned": ("error", _AGAIN),
    "picture-differs": ("error", _AGAIN),
    "lerobot-fails": ("error", _REBUILD),
    "lerobot-version": ("warning", _REBUILD),
}

_SHOWN_A_CODE = 4


@dataclass(frozen=True)
class Finding:
    """One fault, or one kind of fault in one file. Of several episodes, the message describes the first."""

    code: str
    severity: Severity
    message: str
    file: str  # within the dataset; empty if no one file is at fault
    episodes: tuple[int, ...]
    feature: str | None
    remedy: str

    @property
    def where(self) -> str:
        numbers = ranges(self.episodes)
        numbers = numbers if len(numbers) <= 40 else f"{numbers[:40].rpartition(',')[0]},..."
        episodes = f"episode{'s' * (len(self.episodes) > 1)} {numbers}" if self.episodes else ""
        return ", ".join(part for part in (self.file, episodes) if part)


@dataclass(frozen=True)
class Validation:
    """The outcome of `validate`. `checked` says what was and was not looked at."""

    path: str
    findings: tuple[Finding, ...]
    checked: tuple[str, ...]

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "error")

    @property
    def ok(self) -> bool:
        """True if there is no error. There may be warnings."""
        return not self.errors

    def __str__(self) -> str:
        by_code: dict[str, list[Finding]] = {}
        for finding in self.findings:
            by_code.setdefault(finding.code, []).append(finding)
        lines = []
        for code, group in by_code.items():
            lines.append(f"{group[0].severity} {code}")
            lines += (f"  {f.where}{': ' * bool(f.where)}{f.message}" for f in group[:_SHOWN_A_CODE])
            if len(group) > _SHOWN_A_CODE:
                lines.append(f"  ... and {len(group) - _SHOWN_A_CODE:,} more; --json lists all")
        remedies = dict.fromkeys(finding.remedy for finding in self.findings)
        for remedy in remedies:
            codes = ", ".join(code for code, group in by_code.items() if group[0].remedy == remedy)
            lines += ["", f"To mend {codes if len(remedies) > 1 else 'this'}:", f"  {remedy}"]
        lines += [""] * bool(lines)
        errors = len(self.errors)
        verdict = f"{count(errors, 'error')}, {count(len(self.findings) - errors, 'warning')}"
        return "\n".join([*lines, *self.checked, f"{self.path}: {'valid' if self.ok else 'NOT valid'}, {verdict}"])


@dataclass
class Findings:
    """Collects findings. Those of one code, file and feature become one, which lists all their episodes."""

    path: str
    again: str = "write the dataset again from its source"  # the command that made it, where that is known
    checked: list[str] = field(default_factory=list)
    _found: dict[tuple[str, str, str | None], tuple[str, set[int]]] = field(default_factory=dict)
    _seen: set[tuple[str, str | None]] = field(default_factory=set)

    @property
    def folder(self) -> Path:
        """The dataset as a folder that can be written, or be given a sibling."""
        path = Path(self.path)
        if is_remote(self.path):
            return Path(path.name.partition("@")[0])
        return path.resolve() if path.name in ("", "..") else path

    def add(
        self, code: str, message: str, file: str = "", episodes: Iterable[int] = (), feature: str | None = None
    ) -> None:
        self._found.setdefault((code, file, feature), (message, set()))[1].update(map(int, episodes))
        self._seen.add((code, feature))

    def has(self, code: str, feature: str | None = None) -> bool:
        return (code, feature) in self._seen

    def result(self) -> Validation:
        merge = self._merge()
        remedies = {**dict.fromkeys((_REBUILD, _EXCLUDE, _SALVAGE, _DROP, _ENCODE), merge), _AGAIN: self.again}
        findings = []
        for (code, file, feature), (message, numbers) in self._found.items():
            severity, mend = CODES[code]
            episodes = tuple(sorted(numbers))
            findings.append(Finding(code, severity, message, file, episodes, feature, remedies.get(mend, mend)))
        order = {code: at for at, code in enumerate(CODES)}
        findings.sort(key=lambda finding: (finding.severity, order[finding.code]))
        return Validation(self.path, tuple(findings), tuple(self.checked))

    def _merge(self) -> str:
        """The one command that mends all that a merge can. Any fault that it left standing would stop it."""
        episodes: set[int] = set()
        flags = []
        for (code, _, feature), (_, numbers) in self._found.items():
            mend = CODES[code][1]
            episodes.update(numbers if mend == _EXCLUDE else ())
            flags += [f"{_DROP} {quoted(str(feature))}"] if mend == _DROP else [mend] * (mend in (_SALVAGE, _ENCODE))
        flags += [f"{_EXCLUDE} {ranges(episodes)}"] if episodes else []
        return " ".join(
            ["robodata merge", quoted(self.path), "-o", quoted(f"{self.folder}_mended"), *dict.fromkeys(flags)]
        )


def quoted(word: str) -> str:
    """One word of a command, for this system's shell."""
    return subprocess.list2cmdline([word]) if os.name == "nt" else shlex.quote(word)


def flags_of(group: str, values: Mapping[str, Any]) -> Iterator[str]:
    """The words of a command that give a group of options these values."""
    for spec in fields(GROUPS[group]):
        value, flag = values.get(spec.name, spec.default), flag_name(spec.name)
        if isinstance(value, (list, tuple)):
            yield from (word for item in value for word in (flag, item))
        elif value != spec.default:
            yield from [flag] if value is True else [flag, str(value)]


def ranges(numbers: Iterable[int]) -> str:
    """Episode numbers as `--exclude` takes them: 0-3,7."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
