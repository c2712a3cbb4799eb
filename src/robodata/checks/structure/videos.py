"""Checks each episode's video window against the packets that its file really holds. Nothing is decoded."""

from __future__ import annotations

import numpy as np

from robodata.checks.findings import Findings
from robodata.checks.structure.dataset import Dataset, by_file, cause_of
from robodata.checks.structure.tables import TOLERANCE
from robodata.errors import DataError
from robodata.video.decode import VideoClip
from robodata.video.mp4 import Track, read_track
from robodata.video.parameters import missing_parameters

_FLOAT32_LIMIT = 1024  # seconds, beyond which float32 steps are wider than the tolerance


def check_videos(dataset: Dataset, found: Findings, deep: bool = False) -> dict[str, dict[int, VideoClip]]:
    """Returns, by camera and row of the episode table, the frames that a loader gets wherever there are enough."""
    root, clips = dataset.info.root, {}
    for key, windows in dataset.episodes.videos.items():
        files = by_file(windows.files)
        clips[key] = own = dict[int, VideoClip]()
        if files and not any((root / file).exists() for file in files):
            found.add("camera-missing", f"{key} has none of its video files", windows.files[0], feature=key)
            continue
        for file, rows in files.items():
            try:
                track = read_track(root / file)
                dependent = _dependent_keyframes(track) if deep else np.zeros(len(track), bool)
            except DataError as error:
                found.add("video-unreadable", cause_of(error), file, dataset.episodes.numbers[rows], key)
                continue
            _check_stream(dataset, key, file, track, found)
            placed = _check_windows(dataset, key, file, rows, track, found)
            own.update(placed)
            if at_risk := [row for row, clip in placed.items() if dependent[clip.first :][: len(clip)].any()]:
                cause = (
                    "their keyframes lack the codec parameters that apply to them, so whether they decode rightly "
                    "depends on which frames a loader read before"
                )
                found.add("picture-undecodable", cause, file, dataset.episodes.numbers[at_risk], key)
    return clips


def _dependent_keyframes(track: Track) -> np.ndarray:
    """By frame: whether it is decoded from a keyframe that relies on parameter sets from elsewhere in the file."""
    lacking = np.isin(track.offsets[track.keyframes], list(missing_parameters(track)))
    return lacking[np.searchsorted(track.keyframes, track.sample_of, "right") - 1]


def _check_stream(dataset: Dataset, key: str, file: str, track: Track, found: Findings) -> None:
    info = dataset.info
    if not info.fits(key, track.size):
        cause = "the video is {}x{}, but {} is declared as {}".format(*track.size, key, list(info.shapes[key]))
        found.add("picture-size", cause, file, feature=key)
    declared = info.details(key).get("video.codec")
    if (
        declared in ("av1", "h264", "hevc", "vp9", "mpeg4", "mjpeg")
        and declared != track.codec
        and not found.has("video-codec", key)
    ):
        found.add("video-codec", f"the video is {track.codec}, but {key} is declared as {declared}", file, feature=key)
    # Depth is left out: lerobot reads it with pyav alone, which copes with what lerobot's own encoder writes.
    if not info.is_depth(key) and (track.frame_of[track.keyframes] > track.keyframes).any():
        cause = "the video has open GOPs, in which lerobot's decoders can miss frames when they seek"
        found.add("video-open-gop", cause, file, feature=key)


def _check_windows(
    dataset: Dataset, key: str, file: str, rows: np.ndarray, track: Track, found: Findings
) -> dict[int, VideoClip]:
    windows, fps, times = dataset.episodes.videos[key], dataset.info.fps, track.times
    numbers, lengths, starts = dataset.episodes.numbers[rows], dataset.episodes.lengths[rows], windows.starts[rows]

    def flag(code: str, which: np.ndarray, cause: str, *columns: np.ndarray) -> None:
        if len(at := np.flatnonzero(which)):
            found.add(code, cause.format(*(column[at[0]] for column in columns)), file, numbers[at], key)

    firsts = np.maximum(np.searchsorted(times, starts - 0.5 / fps), track.shown.start)
    left, left_shown = len(track) - firsts, track.shown.stop - firsts
    fits = (lengths <= left) & (lengths > 0)
    flag(
        "video-short",
        lengths > left,
        "the episode has {} frames, but from {:.3f} s the video has {}",
        lengths,
        starts,
        left,
    )
    cause = "the video's edit list hides {} of the episode's frames from a loader"
    flag("video-timing", fits & (lengths > left_shown), cause, np.minimum(lengths - left_shown, lengths))
    if windows.stops is None:
        cause = "the episode has {} frames, but the video has {}"
        flag("video-longer", lengths < left_shown, cause, lengths, left_shown)
    else:
        spans = (windows.stops[rows] - starts) * fps
        cause = "from_timestamp and to_timestamp span {:.1f} frames, but the episode has {}"
        flag("video-window", np.abs(spans - lengths) > 0.5, cause, spans, lengths)
        order = np.argsort(starts, kind="stable")
        shared = (starts + (lengths - 0.5) / fps)[order[:-1]] > starts[order[1:]]
        both = np.isin(np.arange(len(rows)), [order[:-1][shared], order[1:][shared]])
        flag("video-overlap", both & fits, "their windows share frames of the video")
    cause = "the window ends at {:.0f} s; past 1,024 s lerobot rejects some frames unless given tolerance_s=1e-3"
    flag("video-late", fits & (starts + lengths / fps > _FLOAT32_LIMIT), cause, starts + lengths / fps)

    # torchcodec finds a frame from its time and the file's average rate, so a gap anywhere in the file shifts it.
    hidden = track.shown.start
    duration = times[-1] - times[min(hidden, len(times) - 1)]
    average = (len(times) - hidden - 1) / duration if duration > 0 else fps
    clips = {}
    for at in np.flatnonzero(fits).tolist():
        first, frames = int(firsts[at]), np.arange(lengths[at])
        wanted, shown = starts[at] + frames / fps, times[first : first + len(frames)]
        if len(off := np.flatnonzero(np.abs(shown - wanted) > TOLERANCE)):
            cause = f"frame {off[0]} is looked up at {wanted[off[0]]:.4f} s, but its image is at {shown[off[0]]:.4f} s"
            found.add("video-timing", cause, file, [numbers[at]], key)
        elif (np.round((wanted - times[hidden]) * average) != first - hidden + frames).any():
            cause = f"the file's average rate is {average:.4f}, so a lookup by frame number lands on another image"
            found.add("video-timing", cause, file, [numbers[at]], key)
        clips[int(rows[at])] = VideoClip(track.path, first, len(frames))
    return clips
