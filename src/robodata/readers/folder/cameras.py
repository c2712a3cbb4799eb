"""An episode's cameras: its videos, and its runs of numbered images."""

from __future__ import annotations

import calendar
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from pathlib import PurePosixPath as Name
from typing import TYPE_CHECKING

import numpy as np

from robodata.episode import Camera, FrameSource
from robodata.errors import DataError
from robodata.options import MAX_SIDE
from robodata.readers.folder.discovery import IMAGES, VIDEOS, EpisodeFiles, has_suffix, is_footage
from robodata.readers.layout.guesses import holds_labels
from robodata.video.container import index_video
from robodata.video.decode import VideoClip
from robodata.video.display import display_notices
from robodata.video.mp4 import read_track
from robodata.video.sources import file_frames

if TYPE_CHECKING:
    from av import VideoFrame

_MP4 = (".mp4", ".m4v", ".mov")
_NUMBER = re.compile(r"(\d{10}[-_]\d{9}(?!\d)|\d+(?:\.\d+)?)")  # the first form is seconds and nanoseconds
_UNIX_STAMP = re.compile(r"(?<!\d)(\d{10}[-_.])(\d{1,9})(?!\d)")
_DATE = re.compile(
    r"(?<!\d)(20\d\d)-?(\d\d)-?(\d\d)[-_T ]?"  # the day, then the time and its fraction
    r"(\d\d)[-_:.]?(\d\d)[-_:.]?(\d\d)[-_.,]?(\d{9}|\d{6}|\d{3})(?!\d)"
)
_PLAIN_WORDS = re.compile(r"videos?|images?|imgs?|im|frames?|cameras|cams|obs|observations?|data|\*|", re.IGNORECASE)


@dataclass(frozen=True)
class CameraFiles:
    name: str
    key: str  # what --map calls it: the video or the folder, within the episode
    files: tuple[Path, ...]  # one video, or images in order
    numbers: tuple[Decimal, ...] = ()  # in the images' names

    @property
    def is_video(self) -> bool:
        return self.files[0].name.lower().endswith(VIDEOS)


@dataclass(frozen=True)
class Footage:
    """An opened camera."""

    files: CameraFiles
    camera: Camera
    frames: FrameSource
    seconds: np.ndarray | None = None  # at which a video shows its frames
    notices: tuple[str, ...] = ()
    other_tracks: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Decoded:
    """Keeps a writer from copying a recorder's packets, whose keyframes are too far apart for training."""

    source: FrameSource

    def __len__(self) -> int:
        return len(self.source)

    def read(self, indices: Sequence[int] | np.ndarray) -> Iterator[VideoFrame]:
        return self.source.read(indices)


def find_cameras(root: Path, episode: EpisodeFiles) -> list[CameraFiles]:
    cameras, folders = [], dict[Name, list[Name]]()
    for file in filter(is_footage, episode.files):
        if has_suffix(file, IMAGES):
            folders.setdefault(file.parent, []).append(file)
        else:
            short = episode.short_name(file)
            cameras.append(CameraFiles(_camera_name([*short.parts[:-1], short.stem]), str(short), (root / file,)))
    for folder, images in folders.items():
        short, runs = episode.short_name(images[0]).parent, list(_image_runs(images))
        for label, files, numbers in runs:
            is_alone = len(runs) == 1 and folder != episode.folder
            if is_alone or len(files) > 1:  # a single image among others is a thumbnail or the like
                parts = [*short.parts] if is_alone else [*short.parts, label]
                paths = tuple(root / file for file in files)
                cameras.append(CameraFiles(_camera_name(parts), "/".join(parts) or "camera", paths, numbers))
    return _named_apart([camera for camera in cameras if not holds_labels(camera.key)])


def _camera_name(parts: Sequence[str]) -> str:
    """videos/top.mp4 and top/video.mp4 are both `top`."""
    parts = [re.sub(r"^observation\.images?\.", "", part) for part in parts]
    telling = [part for part in parts if not _PLAIN_WORDS.fullmatch(part)] or [p for p in parts if p.strip("*")][-1:]
    return re.sub(r"[^\w-]", "_", "_".join(telling)) or "camera"


def _named_apart(cameras: list[CameraFiles]) -> list[CameraFiles]:
    uses = Counter(camera.name for camera in cameras)
    return [replace(c, name=re.sub(r"[^\w-]", "_", c.key)) if uses[c.name] > 1 else c for c in cameras]


def _image_runs(images: Sequence[Name]) -> Iterator[tuple[str, list[Name], tuple[Decimal, ...]]]:
    """Yield a label, the files in order, and their numbers, for each camera whose images lie in one folder."""
    by_words: dict[tuple[str, ...], list[tuple[list[str], Name]]] = {}
    for image, stem in zip(images, _dates_as_unix_times(_padded_stems(images))):
        pieces = _NUMBER.split(stem)
        by_words.setdefault(tuple(pieces[::2]), []).append((pieces[1::2], image))
    for words, named in by_words.items():
        places = list(zip(*(numbers for numbers, _ in named)))
        frame = max(range(len(places)), key=lambda at: (len(set(places[at])), len(places[at][-1]), at))
        # In cam1_0007.jpg and 0007_color_1.jpg, the single digit after a word tells cameras apart.
        ids = [at for at, texts in enumerate(places) if at != frame and _is_camera_number(words[at], texts)]
        runs: dict[str, list[tuple[list[Decimal], Name]]] = {}
        for numbers, image in named:
            label = "".join(word + (numbers[at] if at in ids else "") for at, word in enumerate(words))
            values = [Decimal(re.sub(r"[-_]", ".", number)) for number in numbers]
            runs.setdefault(label.strip("-_ ."), []).append((values, image))
        for label, run in runs.items():
            run.sort()
            yield label, [image for _, image in run], tuple(values[frame] for values, _ in run)


def _padded_stems(images: Sequence[Name]) -> list[str]:
    """Restore the zeros that f"{sec}.{nanosec}" leaves out. As a decimal, 5 ms would be read as half a second."""
    stems = [image.stem for image in images]
    fractions = [match[2] for stem in stems if (match := _UNIX_STAMP.search(stem))]
    if max(map(len, fractions), default=0) < 9 or any(text.startswith("0") and text != "0" for text in fractions):
        return stems
    return [_UNIX_STAMP.sub(lambda match: match[1] + match[2].zfill(9), stem) for stem in stems]


def _dates_as_unix_times(stems: list[str]) -> list[str]:
    """Write dates such as 20231114_221320_100 as seconds, counted in UTC like the dates in a table."""
    dates = sorted(match.groups() for stem in stems if (match := _DATE.search(stem)))
    # A frame number after the date never falls, where a fraction of a second does at each new second.
    has_fraction = any(later[-1] < earlier[-1] for earlier, later in itertools.pairwise(dates))

    def unix_time(match: re.Match[str]) -> str:
        try:
            moment = datetime.strptime("".join(match.groups()[:6]), "%Y%m%d%H%M%S")
        except ValueError:
            return match[0]
        return f"{calendar.timegm(moment.timetuple())}.{match[7]}"

    return [_DATE.sub(unix_time, stem) for stem in stems] if has_fraction else stems


def _is_camera_number(word: str, texts: Sequence[str]) -> bool:
    return bool(re.search(r"[^\W\d_][-_]?$", word)) and all(len(text) == 1 for text in texts)


def open_camera(files: CameraFiles) -> Footage:
    """Read a video's index, or the header of the first image."""
    path = files.files[0]
    if not files.is_video:
        footage = Footage(files, _image_camera(path), file_frames(files.files))
    elif path.name.lower().endswith(_MP4):
        track = read_track(path)
        shown, notices = track.shown, tuple(display_notices(files.name, track))
        clip, seconds = _Decoded(VideoClip(path, shown.start, len(shown))), track.times[shown.start : shown.stop]
        footage = Footage(files, Camera(*track.size), clip, seconds, notices, track.other_tracks)
    else:
        video = index_video(path)
        footage = Footage(files, Camera(*video.size), video, video.times, (), video.other_tracks)
    if not 0 < max(footage.camera.width, footage.camera.height) <= MAX_SIDE:
        raise DataError.at(path, f"is {footage.camera}, outside the limit of {MAX_SIDE:,} pixels a side")
    return footage


def _image_camera(path: Path) -> Camera:
    """One channel of 16 bits is depth in millimetres, and one of floats depth in metres."""
    from PIL import Image

    try:
        with Image.open(path, formats=("PNG", "JPEG", "TIFF", "BMP", "WEBP")) as image:
            size, mode = image.size, image.mode
    except (OSError, Image.DecompressionBombError):
        raise DataError.at(path, "cannot be read as an image") from None
    return Camera(*size, depth_unit="mm" if mode.startswith("I") else "m" if mode == "F" else None)
