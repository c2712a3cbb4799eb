"""Errors and notices: what went wrong or was assumed, where, and what fixes it.

A notice is a note (something was done for the user) or a warning (the result may not be what the user wants).
Plain text is a note, and `WarningText` is a warning. In the log, a note is `log.info`, a warning is `log.warning`,
and `log.debug` is detail for --verbose.
"""

from __future__ import annotations

import difflib
import importlib
import logging
import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Literal

from robodata.mirrored import address_of

log = logging.getLogger("robodata")
log.setLevel(log.level or logging.INFO)  # so that a program's handlers get the notes too

LFS_POINTER = b"version https://git-lfs"  # how a file starts that Git LFS has not fetched
_PROBLEMS_SHOWN = 25
_command_folder = ""


def command_folder() -> str:
    """The folder in which the command was typed. That is the current one, except in a Ray worker."""
    return _command_folder or os.getcwd()  # noqa: PTH109 (Path is slow, and this runs for every episode)


def set_command_folder(folder: str) -> None:
    global _command_folder
    _command_folder = folder


def short_path(path: str) -> str:
    """A path as messages and records show it: from the command's folder, if it lies under that.

    A remote file is shown by its address.
    """
    return address_of(path) or path.removeprefix(command_folder() + os.sep)


@dataclass(frozen=True)
class Within:
    """A camera, key or range of rows within a file or an episode. `DataError.at` keeps the two apart."""

    where: object
    part: str

    def __str__(self) -> str:
        return f"{self.where}: {self.part}"


@dataclass(frozen=True)
class Problem:
    """One error in the data. If it concerns a single `feature`, dropping that feature fixes it."""

    where: str
    cause: str
    remedy: str = ""
    feature: str | None = None
    # --common-features also settles an absent feature, and --size a size. "throughout" is in every episode sampled.
    # "no_footer" is a parquet file that may be salvaged. "cut_short" is a recording whose whole part can be written.
    kind: Literal["", "absent", "size", "throughout", "no_footer", "cut_short"] = ""
    holders: frozenset[tuple[str, str]] = frozenset()  # of a feature that few episodes have: their files and keys
    part: str = ""  # the camera, key or other file within `where`

    def __post_init__(self) -> None:
        object.__setattr__(self, "where", short_path(self.where))

    @property
    def detail(self) -> str:
        """The part and the cause, for a message that names the place itself."""
        return f"{self.part}: {self.cause}" if self.part else self.cause

    def __str__(self) -> str:
        return f"{self.where}: {self.detail}" if self.where else self.detail


class RobodataError(Exception):
    """A run that could not be done. The message is complete: the command line prints it without a traceback."""

    exit_status = 1

    def __init__(self, headline: str, problems: Sequence[Problem] = ()) -> None:
        super().__init__(headline, tuple(problems))
        self.headline = headline
        self.problems = tuple(problems)

    def __str__(self) -> str:
        lines = [self.headline] if self.headline else []
        shown = self.problems[:_PROBLEMS_SHOWN]
        for problem, following in zip(shown, (*shown[1:], None)):
            lines.append(f"  {problem}" if self.headline else str(problem))
            if problem.remedy and not (following and following.remedy == problem.remedy):
                lines.append(f"      {problem.remedy}")
        if len(self.problems) > len(shown):
            lines.append(f"  ... and {len(self.problems) - len(shown)} more")
        return "\n".join(lines)


class DataError(RobodataError):
    """The input is at fault. Raised while one episode is handled, it is what `--on-error skip` passes over."""

    @classmethod
    def at(cls, where: object, cause: str, remedy: str = "") -> DataError:
        place, part = (where.where, where.part) if isinstance(where, Within) else (where, "")
        return cls("", [Problem(str(place), cause, remedy, part=part)])


class UsageError(RobodataError):
    """The options are at fault."""

    exit_status = 2


class WarningText(str):
    """The text of a warning. It can stand wherever a notice can, such as in `Source.notices` or `Episode.notices`."""

    __slots__ = ()


def reworded(notice: str, text: str) -> str:
    """Return `text` as a warning if `notice` is one. Formatting a warning into other text would make it a note."""
    return WarningText(text) if isinstance(notice, WarningText) else text


def warnings_in(notices: Iterable[str]) -> list[str]:
    return [notice for notice in notices if isinstance(notice, WarningText)]


def with_warnings(notices: Iterable[str], warnings: Collection[str]) -> list[str]:
    """Mark the warnings among notices again, after both were stored as JSON."""
    return [WarningText(notice) if notice in warnings else notice for notice in notices]


def log_notice(notice: str) -> None:
    log.log(logging.WARNING if isinstance(notice, WarningText) else logging.INFO, notice)


@dataclass
class Report:
    """Collects what planning finds, so that each notice is said once and all faults are raised together."""

    notices: list[str] = field(default_factory=list)
    faults: list[Problem] = field(default_factory=list)
    skipped: list[Problem] = field(default_factory=list)
    quiet: bool = False  # the notices are shown some other way, or not at all
    muted: Collection[str] = ()  # the codes of notices that do not apply to this run

    def notice(self, text: str, code: str = "") -> None:
        """Add a note, or a warning if the text is a `WarningText`."""
        if text not in self.notices and code not in self.muted:
            self.notices.append(text)
            if not self.quiet:
                log_notice(text)

    def warn(self, text: str, code: str = "") -> None:
        """Add a warning: the result may not be what the user wants."""
        self.notice(WarningText(text), code)

    def fault(self, where: object, cause: str, remedy: str = "") -> None:
        self.faults.append(Problem(str(where), cause, remedy))

    def raise_faults(self, headline: str) -> None:
        if self.faults:
            raise DataError(headline, list(dict.fromkeys(self.faults)))


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among `known`, with the nearest match."""
    names = list(known)
    nearest = difflib.get_close_matches(name, names, n=1)
    hint = f" Did you mean {nearest[0]}?" if nearest else ""
    return UsageError(f"unknown {kind} {name!r}.{hint} Known: {', '.join(names) or 'none'}")


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that an extra provides, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RobodataError(
            f"{purpose} needs {module}, which cannot be imported ({error}).\n"
            f"Install the extra from your robodata checkout: pip install '.[{extra}]'"
        ) from None


def some(items: Iterable[object], limit: int = 5) -> str:
    """The first few items as text, and how many more there are."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more


def tally(texts: Iterable[object]) -> list[str]:
    """Each distinct text once, with the number of episodes that it stands for."""
    return [text if times == 1 else f"{text} ({times:,} episodes)" for text, times in Counter(map(str, texts)).items()]


def ranges(numbers: Iterable[int]) -> str:
    """Write numbers as `--exclude` and SLURM's `--array` take them: 0-3,7."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def size_text(nbytes: float) -> str:
    name, unit = next((pair for pair in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)) if nbytes >= pair[1]), ("kB", 1e3))
    return f"{nbytes / unit:.1f} {name}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
