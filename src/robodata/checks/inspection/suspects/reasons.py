"""What can be held against an episode, and how that is reported."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

from robodata.checks.findings import printable, quoted
from robodata.errors import count, ranges

REASONS = {
    "unreadable": "cannot be read",
    "failed": "marked as failed",
    "nan": "NaN or infinity",
    "duplicate": "duplicate",
    "short": "very short",
    "long": "very long",
    "motionless": "motionless",
    "black": "black camera",
    "frozen": "frozen camera",
    "blurred": "blurred camera",
    "swapped": "swapped cameras",
    "jump": "joint jumps",
    "stuck": "stuck joint",
    "lag": "unusual lag",
    "gap": "gap in time",
    "idle_start": "idle start",
    "idle_end": "idle end",
}

Confidence = Literal["certain", "likely", "possible"]


@dataclass(frozen=True)
class Suspicion:
    """One reason to look at an episode."""

    reason: str  # a key of REASONS
    text: str  # what was seen
    confidence: Confidence = "certain"
    frames: tuple[int, int] | None = None  # where, without the second; None for the whole episode
    feature: str | None = None  # the camera or feature
    column: int | None = None  # within the feature
    keep: tuple[int, int] | None = None  # the frames that a cut would keep


def confidence_of(value: float, limit: float) -> Confidence:
    """Grade a measurement that is over its limit."""
    return "likely" if value >= 1.5 * limit else "possible"


@dataclass(frozen=True)
class Suspects:
    found: Mapping[int, Sequence[Suspicion]]  # by episode number, in the order of REASONS
    dead: Mapping[str, str]  # cameras that it is better to leave out than their episodes, and why

    @cached_property
    def reasons(self) -> dict[int, dict[str, str]]:
        """By episode number: each reason, and what was seen."""
        return {
            number: {one.reason: "; ".join(o.text for o in found if o.reason == one.reason) for one in found}
            for number, found in self.found.items()
        }

    @cached_property
    def doubtful(self) -> dict[int, list[str]]:
        """By episode number: the reasons that are only possible."""
        return {
            number: sorted({one.reason for one in found} - {o.reason for o in found if o.confidence != "possible"})
            for number, found in self.found.items()
        }

    def _lists(self) -> tuple[list[int], list[int]]:
        """Return the episodes to exclude, and those against which nothing is more than possible."""
        possible = [number for number, own in self.reasons.items() if len(own) == len(self.doubtful[number])]
        return sorted(self.found.keys() - possible), possible

    def to_json(self) -> dict[str, Any]:
        listed = [
            {"episode": number, "reasons": self.reasons[number], "details": [asdict(one) for one in found]}
            for number, found in self.found.items()
        ]
        exclude, possible = map(ranges, self._lists())
        return {"suspects": listed, "exclude": exclude, "possible": possible, "drop": list(self.dead)}

    def __str__(self) -> str:
        drops = (f"{key} {why}: --drop {quoted(key)}" for key, why in self.dead.items())
        return "\n".join(map(printable, [*drops, *self._verdict()]))

    def _verdict(self) -> list[str]:
        if not self.found:
            return ["No episode looks suspect."]
        counts = {text: sum(name in own for own in self.reasons.values()) for name, text in REASONS.items()}
        kinds = ", ".join(f"{number:,} {text}" for text, number in counts.items() if number)
        exclude, possible = map(ranges, self._lists())
        total = f"{count(len(self.found), 'suspect episode')} ({kinds})" + (f": --exclude {exclude}" if exclude else "")
        return [total, f"Only possible, so look before you exclude: {possible}"] if possible else [total]
