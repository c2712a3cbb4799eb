"""Rules for streams that have their own times (docs/synchronising.md). The sources' streams have no gaps."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from .data import CAMERA_PREFIX, NS
from .edits import counts_frames
from .selection import is_chosen


def synchronise(datasets, command):
    return [_on_grid(dataset, command) if dataset.has_streams else dataset for dataset in datasets]


def _on_grid(dataset, command):
    """Streams that are left out shape neither the rate nor the episodes."""
    rates = {key: stream.rate for key, stream in dataset.episodes[0].streams.items() if is_chosen(key, command)}
    slowest = min([rate for key, rate in rates.items() if key in dataset.cameras] or rates.values())
    fps = (not counts_frames(command) and command.get("--fps")) or command.get("--src-fps") or slowest
    return dataset.map(lambda episode: _sampled(episode, fps, rates, command), fps=fps)


def _sampled(episode, fps, chosen, command):
    """An episode covers the time in which all streams exist. Like the samples, frames lie on whole nanoseconds."""
    times = {key: _times(key, stream, command) for key, stream in episode.streams.items()}
    start, end = max(times[key][0] for key in chosen), min(times[key][-1] for key in chosen)
    period = NS / Fraction(fps)
    ticks = start + np.array([round(period * frame) for frame in range(int(int(end - start) / period) + 2)])
    ticks = ticks[ticks <= end]
    columns, images = {}, {}
    for key, stream in episode.streams.items():
        method = _setting("sync", key, command, "hold")
        if key.startswith(CAMERA_PREFIX):  # images are never interpolated
            images[key] = (_hold if method == "hold" else _nearest)(times[key], stream.values, ticks)
        else:
            columns[key] = METHODS[method](times[key], stream.values, ticks).astype(np.float32)
    tasks, positions = np.repeat(episode.tasks[0], len(ticks)), np.arange(len(ticks), dtype=float)
    return replace(episode, columns=columns, images=images, tasks=tasks, positions=positions, streams={})


def _setting(option, key, command, default):
    """OPTION=NAME:VALUE is for one stream, and wins over OPTION=VALUE."""
    given = [item.partition("=")[2] for item in command.get("--src-option", []) if item.startswith(f"{option}=")]
    values = {name: value for name, _, value in (item.rpartition(":") for item in given)}
    return values.get(key.rpartition(".")[2], values.get("", default))


def _times(key, stream, command):
    logged = stream.log_delay if "clock=log" in command.get("--src-option", []) else 0
    return stream.times + logged - round(NS * float(_setting("latency", key, command, 0)))


def _last_sample(times, ticks):
    return np.searchsorted(times, ticks, "right") - 1


def _hold(times, values, ticks):
    return values[_last_sample(times, ticks)]


def _nearest(times, values, ticks):
    return values[np.abs(ticks[:, None] - times).argmin(axis=1)]


def _linear(times, values, ticks):
    """A column of two values is a switch, and is held."""
    lines = np.column_stack([np.interp(ticks - times[0], times - times[0], column) for column in values.T])
    is_switch = [len(np.unique(column)) <= 2 for column in values.T]
    return np.where(is_switch, _hold(times, values, ticks), lines)


METHODS = {"hold": _hold, "nearest": _nearest, "linear": _linear}
