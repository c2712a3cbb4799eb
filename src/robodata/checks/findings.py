"""What `validate` finds: the stable codes, and the command that fixes each."""

from __future__ import annotations

import itertools
import os
import shlex
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from robodata.errors import RobodataError, count, ranges
from robodata.options import GROUPS, Choose, Export, Job, Run, flag_name
from robodata.storage import Location, is_remote

Severity = Literal["error", "warning"]

# One merge fixes all of these. Each is the flag that the merge needs for it.
_REBUILD, _EXCLUDE, _SALVAGE, _DROP, _ENCODE, _GOP = "", "--exclude", "--on-error skip", "--drop", "--crf 23", "--gop 2"
_AGAIN = "the command that wrote the dataset"
_CONVERT = "the command that converts it for the trainer"
_RESTORE = "restore the file from a copy of the dataset"
_NO_MERGE = "too little is intact for a merge to fix; restore the files from a copy, or convert the source again"
# The dataset may hold what its source no longer has, so no command that replaces it is offered.
_FIND_SOURCE = "compare with the source as it was; keep the dataset, which may be the only copy of these episodes"
_NO_RECORD = "only a dataset that is as robodata wrote it can be compared; validate it without --against"

CODES: dict[str, tuple[Severity, str]] = {
    "info-invalid": ("error", _RESTORE),
    "meta-unreadable": ("error", _REBUILD),
    "total-stale": ("error", _REBUILD),
    "task-total-stale": ("warning", _REBUILD),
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
    "video-open-gop": ("warning", _GOP),
    "video-codec": ("warning", _REBUILD),
    "picture-size": ("error", _SALVAGE),
    "picture-undecodable": ("error", _EXCLUDE),
    "stats-missing": ("warning", _REBUILD),
    "stats-wrong": ("error", _REBUILD),
    "stats-inexact": ("warning", _REBUILD),
    "stats-quantiles": ("warning", _REBUILD),
    "stats-pictures": ("warning", _REBUILD),
    "stats-colour": ("warning", _ENCODE),
    "provenance-invalid": ("error", _NO_RECORD),
    "source-unrelated": ("error", "pass --against one of the recorded sources"),
    "source-changed": ("error", _FIND_SOURCE),
    "value-differs": ("error", _AGAIN),
    "names-differ": ("error", _AGAIN),
    "rate-differs": ("error", _AGAIN),
    "field-differs": ("error", _AGAIN),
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
    "trainer-fails": ("error", _CONVERT),
    "trainer-caution": ("warning", _CONVERT),
    "norm-stats-wrong": ("error", _AGAIN),
    "episode-unreadable": ("error", _AGAIN),
    "layout-differs": ("error", _AGAIN),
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
            for finding in group[:_SHOWN_A_CODE]:
                lines += indented(": ".join(filter(None, (printable(finding.where), finding.message))))
            if len(group) > _SHOWN_A_CODE:
                lines.append(f"  ... and {len(group) - _SHOWN_A_CODE:,} more; --json lists all")
        inside = Path.cwd().is_relative_to(Path(self.path).resolve())
        remedies = dict.fromkeys(finding.remedy for finding in self.findings)
        for remedy in remedies:
            codes = [code for code, group in by_code.items() if group[0].remedy == remedy]
            replaces_dataset = any(CODES[code][1] == _AGAIN for code in codes)
            where = ", from outside the dataset's folder" if inside and replaces_dataset else ""
            lines += [
                "",
                f"To fix {', '.join(codes) if len(remedies) > 1 else 'this'}{where}:",
                f"  {printable(remedy)}",
            ]
        lines += [""] * bool(lines)
        errors = len(self.errors)
        verdict = f"{count(errors, 'error')}, {count(len(self.findings) - errors, 'warning')}"
        outcome = f"{self.path}: {'valid' if self.ok else 'NOT valid'}, {verdict}"
        return "\n".join([*lines, *map(printable, (*self.checked, outcome))])


@dataclass
class Findings:
    """Collects findings. Those of one code, file and feature become one, which lists all their episodes."""

    path: str
    again: str = "write the dataset again from its source"  # the command that made it, where that is known
    is_v2: bool = False
    trainer: str = ""  # the one that it is checked for, which is also the format to convert it to
    trainer_choose: Choose = field(default_factory=Choose)  # what that conversion must drop and rename
    trainer_export: Export = field(default_factory=Export)
    can_merge: bool = True  # false for the formats that a merge does not repair
    beyond_repair: set[int] = field(default_factory=set)  # episodes to exclude, though their codes do not ask for it
    checked: list[str] = field(default_factory=list)
    _found: dict[tuple[str, str, str | None], tuple[str, set[int]]] = field(default_factory=dict)
    _seen: set[tuple[str, str | None]] = field(default_factory=set)

    @property
    def folder(self) -> Path:
        """The dataset as a folder that can be written, or be given a sibling."""
        path = Path(self.path)
        if (location := Location.parse(self.path)).is_remote:
            return Path(location.short_name)
        return path.resolve() if path.name in ("", "..") else path

    def add(
        self, code: str, message: str, file: str = "", episodes: Iterable[int] = (), feature: str | None = None
    ) -> None:
        self._found.setdefault((code, file, feature), (message, set()))[1].update(map(int, episodes))
        self._seen.add((code, feature))

    def __len__(self) -> int:
        return len(self._found)

    def has(self, code: str, feature: str | None = None) -> bool:
        return (code, feature) in self._seen

    def result(self) -> Validation:
        by_merge = (_REBUILD, _EXCLUDE, _SALVAGE, _DROP, _ENCODE, _GOP)
        codes = {code for code, _ in self._seen}
        asked = {CODES[code][1] for code in codes}
        merge = self._merge() if self.can_merge and not asked.isdisjoint((*by_merge, _CONVERT)) else ""
        again = next((CODES[code][1] for code in ("source-changed", "provenance-invalid") if code in codes), self.again)
        remedies = {**dict.fromkeys((*by_merge, _CONVERT), merge or again), _AGAIN: again}
        findings = []
        for (code, file, feature), (message, numbers) in self._found.items():
            severity, remedy = CODES[code]
            episodes = tuple(sorted(numbers))
            findings.append(Finding(code, severity, message, file, episodes, feature, remedies.get(remedy, remedy)))
        order = {code: at for at, code in enumerate(CODES)}
        findings.sort(key=lambda finding: (finding.severity, order[finding.code]))
        return Validation(self.path, tuple(findings), tuple(self.checked))

    def _merge(self) -> str:
        """The one command that fixes all that a merge can. Any error that it left standing would stop it."""
        needs = [(CODES[code][1], feature, numbers) for (code, _, feature), (_, numbers) in self._found.items()]
        excluded = ranges(self.beyond_repair.union(*(numbers for flag, _, numbers in needs if flag == _EXCLUDE)))
        dropped = [str(feature) for flag, feature, _ in needs if flag == _DROP]
        dropped += self.trainer_choose.drop
        flags = [flag for flag, _, _ in needs if flag in (_SALVAGE, _ENCODE, _GOP)]
        to = "lerobot-v2.1" if self.is_v2 and not self.has("lerobot-version") else "lerobot"
        to = self.trainer or to
        output = unused_path(f"{self.folder}_{self.trainer or 'mended'}")
        choose = replace(self.trainer_choose, exclude=excluded or None, drop=tuple(dropped))
        job = Job("merge", (self.path,), Path(output), to, choose=choose, export=self.trainer_export)
        if (needed := self._needed_flags(job, _SALVAGE in flags)) is None:
            return self._refusal(job)
        flags += needed
        flags += [f"{_DROP} {quoted(key)}" for key in dropped]
        flags += [f"{_EXCLUDE} {excluded}"] if excluded else []
        flags += [f"--rename {quoted(pair)}" for pair in choose.rename]
        flags += [f"--to {to}"] if to != "lerobot" else []
        flags += [f"--to-option {option}" for option in job.export.to_option]
        return " ".join(["robodata merge", quoted(self.path), "-o", quoted(output), *dict.fromkeys(flags)])

    def _refusal(self, job: Job) -> str:
        """Why no merge is offered. A dataset that is sound may still lack what a trainer needs."""
        if self.trainer and _planning_error(replace(job, to="lerobot", export=Export()), "skip") is None:
            error = _planning_error(job, "skip")
            problems = (f"{p.cause} ({p.remedy})" if p.remedy else p.cause for p in error.problems) if error else ()
            return f"--to {self.trainer} cannot convert it as it is: {'; '.join(problems) or error}"
        return _NO_MERGE

    def _needed_flags(self, job: Job, skips: bool) -> list[str] | None:
        """What else the merge needs, as its plan shows. None if it cannot be done."""
        from robodata.formats.lerobot import is_dataset  # loads pyarrow, and the command line imports this module

        may_be_refused = self.trainer and is_dataset(Path(self.path))  # a trainer's format needs more than soundness
        if is_remote(self.path) or not (may_be_refused or any(CODES[code][0] == "error" for code, _ in self._seen)):
            return []
        if not skips and _planning_error(job, "stop") is None:
            return []
        return [_SALVAGE] if _planning_error(job, "skip") is None else None


def _planning_error(job: Job, on_error: str) -> RobodataError | None:
    from robodata.plan.build import make_plan

    try:
        make_plan(replace(job, run=Run(dry_run=True, on_error=on_error)))
    except RobodataError as error:
        return error
    return None


def unused_path(path: str) -> str:
    """The path, with a number added if it is taken."""
    names = itertools.chain([path], (f"{path}_{number}" for number in itertools.count(2)))
    return next(name for name in names if not os.path.lexists(name))


def printable(text: str) -> str:
    """Escape control characters, so that text from a dataset cannot move the terminal's cursor."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def indented(message: str) -> list[str]:
    """Return a message's lines. Those after the first are indented further, so that none looks like a new message."""
    first, *others = map(printable, message.split("\n"))
    return [f"  {first}", *(f"      {line}" for line in others)]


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
