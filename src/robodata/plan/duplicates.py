"""Finds episodes that are written twice.

Workers digest each episode's values. Only episodes with equal digests have images compared, since a scripted motion
can repeat in another scene. Copies of the same video packets need no decoding for that.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from robodata.episode import Episode, EpisodeRef, Source
from robodata.errors import DataError, Report, count, some
from robodata.video.decode import VideoClip

_MAX_DECODED = 64  # episodes whose images are compared, which bounds the time that this adds
_GRID = 24  # the most cells along a side of a thumbnail
_LEAST_CELL = 8  # pixels a side, over which an encoder's errors average out
_TOLERANCE = 10  # of a cell's mean, from 0 to 255

Listed = tuple[Source, EpisodeRef]


def note_repeated_sources(sources: Sequence[Source], report: Report) -> None:
    """Say which sources list episodes that an earlier one lists: the same path, a link to it or a folder above it."""
    if len(sources) < 2:
        return
    first_holder: dict[tuple[str, str], int] = {}
    for at, source in enumerate(sources):
        holders = [first_holder.setdefault(place, at) for place in _places(source, source.episodes)]
        if repeated := [holder for holder in holders if holder != at]:
            report.warn(
                f"{source.name} repeats {count(len(repeated), 'episode')} of {sources[repeated[0]].name}, "
                "from the same files; the duplicates are written too"
            )


def _places(source: Source, refs: Iterable[EpisodeRef]) -> list[tuple[str, str]]:
    root = source.root.resolve().as_posix()
    return [(f"{root}/{ref.file}", ref.key) for ref in refs]


def digests_of(episode: Episode) -> dict[str, str | None]:
    """Return what a worker records of an episode for `note_duplicates`."""
    return {"digest": _values_digest(episode), "packets": _packets_digest(episode)}


def _packets_digest(episode: Episode) -> str | None:
    """A digest of the size of every video packet, and of the bytes of a few. None unless all cameras are videos."""
    digest = hashlib.sha1(usedforsecurity=False)
    for _, clip in sorted(episode.cameras.items()):
        if not isinstance(clip, VideoClip):
            return None
        track = clip.track
        samples = track.sample_of[clip.first : clip.first + clip.length]
        digest.update(track.sizes[samples].astype(np.int64).tobytes())
        with track.path.open("rb") as file:
            for sample in samples[[0, len(samples) // 2, -1]]:
                file.seek(int(track.offsets[sample]))
                digest.update(file.read(int(track.sizes[sample])))
    return digest.hexdigest()[:24]


def _values_digest(episode: Episode) -> str:
    """A digest of an episode's measurements, whatever their number type. Counters and texts count only if alone."""
    numeric = {key: values for key, values in episode.columns.items() if values.dtype.kind in "fiub"}
    measured = {key: values for key, values in numeric.items() if values.dtype.kind == "f"} or numeric
    digest = hashlib.sha1(str(episode.length).encode(), usedforsecurity=False)
    for key in sorted(measured):
        digest.update(np.ascontiguousarray(measured[key], np.float32).data)
    return digest.hexdigest()[:24]


def note_duplicates(sources: Sequence[Source], rows: Iterable[Mapping[str, Any]], report: Report) -> None:
    """Warn of written episodes with the values and images of an earlier one. `rows` are the workers' records."""
    pairs: list[tuple[Listed, Listed]] = []
    budget, unchecked = _MAX_DECODED, 0
    groups, packets = _equal_in_values(sources, rows)
    for equal_in_values in sorted(groups, key=len):
        copies, group = _equal_in_packets(equal_in_values, packets)
        pairs += copies
        if len(group) == 1 or not _colour_cameras(group[0][0]):
            pairs += [(group[0], later) for later in group[1:]]
            continue
        # Copies of a dataset number their episodes alike, so this keeps them together where the budget cuts a group.
        compared = sorted(group, key=lambda listed: listed[1].number)[: budget if budget > 1 else 0]
        budget -= len(compared)
        unchecked += len(group) - max(len(compared), 1)
        pairs += _equal_in_images(sorted(compared, key=_number))
    if not pairs:
        return
    pairs.sort(key=lambda pair: _number(pair[1]))
    named = some((f"{_name(later)} repeats {_name(first)}" for first, later in pairs), 3)
    more = f"; {unchecked:,} more have an earlier episode's values, but their images were not compared"
    report.warn(f"{count(len(pairs), 'duplicate episode')} written: {named}{more if unchecked else ''}")


def _number(listed: Listed) -> int:
    return listed[0].number_of(listed[1])


def _name(listed: Listed) -> str:
    return f"episode {_number(listed)} ({listed[0].name})"


def _equal_in_values(
    sources: Sequence[Source], rows: Iterable[Mapping[str, Any]]
) -> tuple[list[list[Listed]], dict[int, str | None]]:
    """Return the groups of episodes with one digest of values, and the packets' digest of each, by its number.

    Episodes that `note_repeated_sources` has named are left out.
    """
    by_digest: dict[str, list[tuple[int, int, str | None]]] = {}
    for row in rows:
        by_digest.setdefault(row["digest"], []).append((row["source"], row["source_episode"], row["packets"]))
    repeated = [members for members in by_digest.values() if len(members) > 1]
    if not repeated:
        return [], {}
    listed = {
        (at, ref.number): (place, (source, ref))
        for at, source in enumerate(sources)
        for ref, place in zip(source.episodes, _places(source, source.episodes))
    }
    groups, packets = [], {}
    for members in repeated:
        distinct: dict[tuple[str, str], Listed] = {}
        for at, number, digest in sorted(members, key=lambda member: member[:2]):
            place, episode = listed[at, number]
            distinct.setdefault(place, episode)
            packets[_number(episode)] = digest
        if len(distinct) > 1:
            groups.append(list(distinct.values()))
    return groups, packets


def _equal_in_packets(
    group: Sequence[Listed], packets: Mapping[int, str | None]
) -> tuple[list[tuple[Listed, Listed]], list[Listed]]:
    """Return each episode that has an earlier one's video packets, after that one; and the remaining episodes."""
    copies, first_with = [], dict[str | int, Listed]()
    for listed in group:
        first = first_with.setdefault(packets[_number(listed)] or _number(listed), listed)
        if first is not listed:
            copies.append((first, listed))
    return copies, list(first_with.values())


def _colour_cameras(source: Source) -> list[str]:
    return sorted(key for key, camera in source.schema.cameras.items() if not camera.depth_unit)


def _equal_in_images(group: Sequence[Listed]) -> list[tuple[Listed, Listed]]:
    """Each episode that looks like an earlier one of the group, after that one."""
    pairs: list[tuple[Listed, Listed]] = []
    seen: list[tuple[Listed, np.ndarray]] = []
    for listed in group:
        try:
            own = _thumbnails(*listed, group[0][0])
        except (DataError, OSError):  # a warning is not worth the finished work
            continue
        alike = (first for first, other in seen if np.abs(own - other).max() <= _TOLERANCE)
        if first := next(alike, None):
            pairs.append((first, listed))
        else:
            seen.append((listed, own))
    return pairs


def _thumbnails(source: Source, ref: EpisodeRef, model: Source) -> np.ndarray:
    """The mean colours of a grid over the first, middle and last frame of each camera. `model` sets the grid."""
    from robodata.video.color import Converter

    episode, converter, cells = source.read(ref), Converter(), []
    for key in _colour_cameras(model):
        camera = model.schema.cameras[key]
        columns, rows = (min(_GRID, max(1, side // _LEAST_CELL)) for side in (camera.width, camera.height))
        for frame in episode.cameras[key].read([0, episode.length // 2, episode.length - 1]):
            image = converter.array(frame, (columns * _LEAST_CELL, rows * _LEAST_CELL))
            cells.append(image.reshape(rows, _LEAST_CELL, columns, _LEAST_CELL, 3).mean(axis=(1, 3)).ravel())
    return np.concatenate(cells)
