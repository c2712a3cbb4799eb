"""Looks into every episode for what usually spoils a recording."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from robodata.checks.compare.pictures import thumbnails
from robodata.checks.findings import printable, quoted, ranges
from robodata.checks.loading import read_within_limits
from robodata.checks.threads import threaded_map
from robodata.episode import ACTION, STATE, SUCCESS, Episode, EpisodeRef, Source
from robodata.errors import DataError, count

REASONS = {
    "unreadable": "cannot be read",
    "failed": "marked as failed",
    "nan": "NaN or infinity",
    "short": "very short",
    "motionless": "motionless",
    "black": "black camera",
    "frozen": "frozen camera",
}

_SHORT = 0.25  # of the median length
_STILL = 0.02  # of the range that a column covers in a typical episode
_PICTURES = 5  # a camera
_THUMBNAIL = (48, 36)
_BLACK, _SAME = 16, 2  # levels of 255


@dataclass(frozen=True)
class Looked:
    """What one episode showed."""

    length: int
    task: str
    ranges: Mapping[str, np.ndarray]  # of each column of the state and the action
    jitter: Mapping[str, np.ndarray]  # whether each of those changes as noise does
    reasons: Mapping[str, str]
    cameras: Mapping[str, tuple[str, str]]  # the reason against each that has one, and what was seen


@dataclass(frozen=True)
class Suspects:
    reasons: Mapping[int, Mapping[str, str]]  # by episode number: each reason, and what was seen
    dead: Mapping[str, str]  # cameras that it is better to leave out than their episodes, and why

    def to_json(self) -> dict[str, Any]:
        listed = [{"episode": number, "reasons": dict(reasons)} for number, reasons in self.reasons.items()]
        return {"suspects": listed, "exclude": ranges(self.reasons), "drop": list(self.dead)}

    def __str__(self) -> str:
        drops = (f"{key} {why}: --drop {quoted(key)}" for key, why in self.dead.items())
        return "\n".join(map(printable, [*drops, self._verdict()]))

    def _verdict(self) -> str:
        if not self.reasons:
            return "No episode looks suspect."
        counts = {text: sum(name in own for own in self.reasons.values()) for name, text in REASONS.items()}
        kinds = ", ".join(f"{number:,} {text}" for text, number in counts.items() if number)
        return f"{count(len(self.reasons), 'suspect episode')} ({kinds}): --exclude {ranges(self.reasons)}"


class Loader:
    """Reads episodes for several threads. Readers may keep files open between episodes, so one reads at a time."""

    def __init__(self, source: Source) -> None:
        self.source, self._lock = source, threading.Lock()

    def __call__(self, ref: EpisodeRef) -> Episode:
        with self._lock:
            return read_within_limits(self.source, ref)

    def cameras(self, episode: Episode) -> list[str]:
        """Those that have pictures to show."""
        return [key for key in self.source.schema.cameras if len(episode.cameras.get(key, ()))]


def spread(length: int, most: int) -> list[int]:
    """Up to `most` evenly spaced frames, with both ends."""
    return np.unique(np.linspace(0, length - 1, min(length, most)).round().astype(np.int64)).tolist()


def look_through(load: Loader) -> tuple[list[Looked], Suspects]:
    refs = load.source.episodes
    looked = list(threaded_map(lambda ref: _look(load, ref), refs, "looking", bool(load.source.schema.cameras)))
    median = float(np.median([own.length for own in looked] or [0]))
    motionless, dead, reasons = _motionless(looked), _dead(looked, len(load.source.schema.cameras)), {}
    for ref, own, still in zip(refs, looked, motionless):
        seen = [fault for key, fault in own.cameras.items() if key not in dead and fault[0] in REASONS]
        found = {**dict(reversed(seen)), **own.reasons}
        if "unreadable" not in found and own.length < max(2, _SHORT * median):
            found["short"] = f"{count(own.length, 'frame')}; the median is {median:g}"
        elif still:
            found["motionless"] = f"{still} hardly changes"
        if found:
            reasons[load.source.number_of(ref)] = {name: found[name] for name in REASONS if name in found}
    return looked, Suspects(reasons, dead)


def _dead(looked: Sequence[Looked], cameras: int) -> dict[str, str]:
    """The cameras that are absent from most episodes, or black in most while another camera works."""
    counts = Counter((key, name) for own in looked for key, (name, _) in own.cameras.items() if name != "frozen")
    most = {place: number for place, number in counts.items() if number > max(1, len(looked) / 2)}
    return {
        key: f"is {name} in {number:,} of {count(len(looked), 'episode')}"
        for (key, name), number in most.items()
        if name == "absent" or len(most) < cameras
    }


def _look(load: Loader, ref: EpisodeRef) -> Looked:
    reasons = {"unreadable": ref.faults[0].cause} if ref.faults else {}
    length, task, fields = ref.length, ref.task or "", ref.fields
    spans, jitter, cameras = {}, {}, {}
    try:
        episode = load(ref)
        length, task = episode.length, episode.tasks[0] if episode.length else task
        fields = episode.ref.fields
        for key, values in episode.columns.items():
            if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
                reasons.setdefault("nan", f"{key}, from frame {np.argwhere(~finite)[0, 0]}")
            elif key in (STATE, ACTION) and values.dtype != object and values.size:
                spans[key] = np.ptp(values.astype(np.float64), axis=0).ravel()
                jitter[key] = _jitters(values)
        for key, name, text in _camera_faults(load, episode):
            cameras[key] = name, text
    except DataError as error:
        reasons.setdefault("unreadable", error.problems[0].cause if error.problems else error.headline)
    if fields.get(SUCCESS) is False:
        reasons["failed"] = "the source says so"
    return Looked(length, task, spans, jitter, reasons, cameras)


def _jitters(values: np.ndarray) -> np.ndarray:
    """Which columns change by more than their standard deviation from frame to frame, as noise does in any unit."""
    flat = values.reshape(len(values), -1).astype(np.float64)
    return np.square(np.diff(flat, axis=0)).sum(axis=0) > len(flat) * flat.var(axis=0)


def _camera_faults(load: Loader, episode: Episode) -> Iterator[tuple[str, str, str]]:
    present = load.cameras(episode)
    yield from ((key, "absent", "") for key in load.source.schema.cameras if key not in present)
    for key in present:
        camera, frames = load.source.schema.cameras[key], episode.cameras[key]
        if camera.depth_unit:
            continue
        rows = spread(len(frames), _PICTURES)
        pictures = np.stack(list(thumbnails(frames, rows, _THUMBNAIL, camera)))
        if (black := pictures.max(axis=(1, 2, 3)) < _BLACK).sum() > 1:  # one black frame is a camera waking up
            yield key, "black", f"{key}, at frames {', '.join(str(row) for row, dark in zip(rows, black) if dark)}"
            continue
        # Half of the episode without a change, though the robot moved.
        for at in range(len(rows) - 2 if len(rows) == _PICTURES else 0):
            if np.ptp(pictures[at : at + 3], axis=0).max() <= _SAME and _moves(episode, rows[at], rows[at + 2]):
                yield key, "frozen", f"{key}, from frame {rows[at]} to {rows[at + 2]}"
                break


def _moves(episode: Episode, start: int, stop: int) -> bool:
    """Whether a good part of the episode's motion lies between two frames. True if there is no state to tell by."""
    state = episode.columns.get(STATE)
    if state is None or state.dtype.kind != "f" or len(state) <= stop:
        return True
    state = np.nan_to_num(state, posinf=0, neginf=0)
    state = state.reshape(len(state), -1)
    spans, jitter = np.ptp(state, axis=0), _jitters(state)
    covered = np.ptp(state[start : stop + 1], axis=0) > 0.25 * spans
    return bool(covered[~_only_noise(spans, jitter)].any())


def _only_noise(spans: np.ndarray, jitter: np.ndarray) -> np.ndarray:
    """The columns of joints that are not used. A small range alone does not tell, since units differ."""
    return jitter & (spans < _STILL * spans.max(initial=0))


def _motionless(looked: Sequence[Looked]) -> list[str]:
    """For each episode, the feature that shows it to be motionless, or an empty text."""
    key = next((key for key in (STATE, ACTION) if any(key in own.ranges for own in looked)), None)
    if key is None:
        return [""] * len(looked)
    width = np.bincount([len(own.ranges[key]) for own in looked if key in own.ranges]).argmax()
    spans = [span if (span := own.ranges.get(key)) is not None and len(span) == width else None for own in looked]
    typical = np.quantile([span for span in spans if span is not None], 0.75, axis=0)
    # A joint that no episode uses shows only its noise, which is as large in a motionless episode as in any other.
    changing = [(own.jitter[key], span > 0) for own, span in zip(looked, spans) if span is not None]
    jittering, changed = np.sum(changing, axis=0)
    used = ~_only_noise(typical, 2 * jittering > changed)
    return [key if span is not None and (span <= _STILL * typical)[used].all() else "" for span in spans]
