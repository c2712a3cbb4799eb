"""The videos that Diffusion Policy's real-robot recorder keeps beside its buffer, at another rate than the rows."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from robodata.errors import DataError, WarningText
from robodata.readers.files import natural
from robodata.readers.layout.footage import video_footage
from robodata.readers.layout.recording import Footage
from robodata.video.frames import pick

BUFFER = "replay_buffer.zarr"
_MOST_REPEATS = 10  # of the last image of a short video, as in the project's own loader
_SLACK_SECONDS = 1e-5


def videos_folder(store: Path) -> Path | None:
    folder = store.with_name("videos")
    return folder if store.name == BUFFER and folder.is_dir() else None


def lack_of_videos(store: Path, name: str) -> WarningText:
    """Return the warning for a store of the real-robot layout that has no cameras."""
    if store.name != BUFFER:
        cause = f"videos/ is read only beside a store that is named {BUFFER}"
    elif videos_folder(store):
        cause = "the folder videos/ beside it holds no EPISODE/CAMERA.mp4"
    else:
        cause = "the folder videos/ is missing beside it"
    return WarningText(f"{name} has the real-robot layout, but no cameras: {cause}")


def camera_keys(folder: Path) -> list[str]:
    """Return the cameras that any episode has, as the project's loader names them."""
    return sorted({f"camera_{path.stem}" for path in folder.glob("*/*.mp4") if path.stem.isdigit()}, key=natural)


def video_of(folder: Path, episode: int, key: str) -> Path:
    return folder / str(episode) / f"{key.removeprefix('camera_')}.mp4"


def at_rows(path: Path, rows: int, fps: Fraction) -> tuple[Footage, int]:
    """Give each row the first image at or after its time. Also returns how many rows come after the last image."""
    footage, track = video_footage(path)
    times = track.times[track.shown.start : track.shown.stop]
    frames = np.searchsorted(times + _SLACK_SECONDS, np.arange(rows) / float(fps))
    if (late := int((frames == len(times)).sum())) > _MOST_REPEATS:
        raise DataError.at(
            path, f"the video ends after {times[-1]:.1f} s, and the rows after {rows / float(fps):.1f} s"
        )
    return replace(footage, frames=pick(footage.frames, np.minimum(frames, len(times) - 1))), late
