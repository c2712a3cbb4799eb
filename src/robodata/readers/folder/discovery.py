"""Finds, from file names alone, which files make each episode and which of them are its cameras."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath as Name

from robodata.readers.files import natural

TABLES = (".csv", ".tsv", ".parquet", ".json", ".jsonl", ".ndjson")
VIDEOS = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")
IMAGES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
SUFFIXES = (*TABLES, *VIDEOS, *IMAGES, ".txt", ".npy")
SPLITS = ("train", "val", "valid", "validation", "test")

TIMES_WORD = r"(frame_?)?(time_?stamps?|stamps|times?|ts|frames)"
_EPISODE = re.compile(r"(episode|ep|demo|take|traj|trajectory|trial|run|rollout|recording)[-_ ]?\d+", re.IGNORECASE)
_METADATA = re.compile(r"(.*[-_])?(meta|metadata|info|config|calib\w*|tasks?|labels?|annotations?)", re.IGNORECASE)
# Folders that are part of an episode, even if they hold both a table and a camera.
_PART = re.compile(
    r"(.*[-_])?(cam(era)?s?|left|right|wrist|top|front|side|head|arm|rgb|colou?r|depth)([-_]?\d+|[-_][a-z_]+)?"
    r"|videos?|images?|frames|obs|observations?|sensors",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class EpisodeFiles:
    """The files of one episode, relative to the source's root."""

    folder: Name  # that holds them all
    files: tuple[Name, ...]
    stem: str = ""  # what sets its files apart, where several episodes share the folder

    @property
    def id(self) -> str:
        return str(self.main_file.with_suffix("") if self.stem else self.folder)

    @property
    def main_file(self) -> Name:
        return min(self.files, key=lambda file: (not is_log(file), not has_suffix(file, VIDEOS)))

    @property
    def split(self) -> str:
        return _split_of(self.main_file) or "train"

    def short_name(self, file: Name) -> Name:
        """Return a file's path within the episode, without the episode's own name, so that it is the same in all."""
        parts = list(file.relative_to(self.folder).parts)
        if self.stem in parts[:-1]:
            parts = parts[parts.index(self.stem) + 1 :]
        elif self.stem and has_suffix(file, TABLES):
            parts = parts[-1:]
        own = self.stem or (self.folder.name if re.search(r".\d", self.folder.name) else "")
        if own:
            parts = [re.sub(rf"^{re.escape(own)}([-_ ]|(?=\.)|$)", "", part) for part in parts]
        return Name(*(f"*{part}" if part.startswith(".") else part for part in parts if part not in SPLITS))


def has_suffix(file: Name, suffixes: tuple[str, ...]) -> bool:
    return file.name.lower().endswith(suffixes)


def is_metadata(file: Name) -> bool:
    return bool(_METADATA.fullmatch(file.stem))


def is_log(file: Name) -> bool:
    """Whether a table is named like neither a description nor the times of a camera."""
    is_times = re.fullmatch(rf"(.*[-_.])?{TIMES_WORD}", file.stem, re.IGNORECASE) and file.stem != "frames"
    return has_suffix(file, TABLES) and not is_metadata(file) and not is_times


def is_footage(file: Name) -> bool:
    """Whether a file is a video or a numbered image."""
    return has_suffix(file, VIDEOS) or (has_suffix(file, IMAGES) and any(map(str.isdigit, file.stem)))


def looks_like_recordings(files: Sequence[Name]) -> bool:
    in_episodes = (file for file in files if any(map(_EPISODE.match, file.parts)))
    return _is_complete(files) or any(is_log(file) and file.suffix.lower() != ".json" for file in in_episodes)


def find_episodes(files: Sequence[Name], folders: Iterable[Name] | None = None) -> list[EpisodeFiles]:
    """Return the episodes among a source's files. `folders` are the episodes' folders, if the user names them."""
    if folders is not None:
        wanted, within = set(folders), dict[Name, list[Name]]()
        for file in files:
            if folder := next((parent for parent in file.parents if parent in wanted), None):
                within.setdefault(folder, []).append(file)
        found = [EpisodeFiles(folder, tuple(own)) for folder, own in within.items()]
    else:
        found = _complete_episodes(Name(), files) or list(_partial_episodes(Name(), files))
    return sorted(found, key=lambda episode: natural(episode.id))


def _is_complete(files: Sequence[Name]) -> bool:
    return any(map(is_log, files)) and any(map(is_footage, files))


def _subfolders(folder: Name, files: Sequence[Name]) -> dict[Name, list[Name]]:
    depth, within = len(folder.parts), dict[str, list[Name]]()
    for file in files:
        if len(file.parts) > depth + 1:
            within.setdefault(file.parts[depth], []).append(file)
    return {folder / name: own for name, own in within.items()}


def _complete_episodes(folder: Name, files: Sequence[Name]) -> list[EpisodeFiles]:
    """Return the innermost folders that hold a log and a camera, with their namesakes that lack one."""
    if not _is_complete(files):
        return []
    subfolders = _subfolders(folder, files)
    inner = [episode for subfolder, own in subfolders.items() for episode in _complete_episodes(subfolder, own)]
    is_whole = _is_complete([file for file in files if file.parent == folder])
    if len(inner) > is_whole or any(_EPISODE.match(episode.folder.name) for episode in inner):
        return inner + _namesakes(inner, subfolders)
    if by_stem := _split_by_stem(folder, files):
        return by_stem
    if _PART.fullmatch(folder.name) and not _EPISODE.match(folder.name):
        return []
    named = [EpisodeFiles(sub, tuple(own)) for sub, own in subfolders.items() if _EPISODE.match(sub.name)]
    return named or [EpisodeFiles(folder, tuple(files))]


def _namesakes(episodes: Sequence[EpisodeFiles], subfolders: dict[Name, list[Name]]) -> list[EpisodeFiles]:
    """Return the folders that are named like episodes but lack a log or a camera, so that they get an error."""
    patterns = {re.sub(r"\d+", "#", str(episode.folder)) for episode in episodes}
    taken = {folder for episode in episodes for folder in (episode.folder, *episode.folder.parents)}
    return [
        EpisodeFiles(folder, tuple(files))
        for folder, files in subfolders.items()
        if folder not in taken and re.sub(r"\d+", "#", str(folder)) in patterns
    ]


def _partial_episodes(folder: Name, files: Sequence[Name]) -> Iterator[EpisodeFiles]:
    """Yield the episodes of a source that has only tables or only cameras."""
    own = [file for file in files if file.parent == folder]
    subfolders = _subfolders(folder, files)
    holds_episodes = any(_EPISODE.match(part) for file in files for part in file.relative_to(folder).parts[:-1])
    has_own = any(is_log(file) or has_suffix(file, VIDEOS) for file in own)
    if not holds_episodes and (has_own or _EPISODE.match(folder.name)):
        yield from _split_by_stem(folder, files) or [EpisodeFiles(folder, tuple(files))]
    else:
        for subfolder, within in subfolders.items():
            yield from _partial_episodes(subfolder, within)


def _split_of(file: Name) -> str:
    return next((part for part in file.parts[:-1] if part in SPLITS), "")


def _stems_in(file: Name) -> Iterator[str]:
    """Yield what may name a file's episode: `episode_3` of episode_3_top.mp4, or `0009` of videos/0009/top.mp4."""
    is_frame = has_suffix(file, IMAGES) and file.stem.isdigit()
    for part in file.parts[:-1] if is_frame else (*file.parts[:-1], file.stem):
        if match := _EPISODE.match(part) or re.fullmatch(r"\d+", part):
            yield match[0]


def _episode_stems(folder: Name, logs: Sequence[Name]) -> list[tuple[str, str]]:
    """Return the split and the stem of each log that is named after an episode within the folder."""
    stems = [(_split_of(log), stem) for log in logs for stem in _stems_in(Name(log.name))]
    are_numbers = all(stem.isdigit() for _, stem in stems)
    if are_numbers and (len(stems) < len(logs) or _EPISODE.match(folder.name)):
        return []  # numbered cameras, each with its times
    repeats_folder = len(set(stems)) == 1 and stems[0][1] in folder.name
    return [] if repeats_folder else stems


def _split_by_stem(folder: Name, files: Sequence[Name]) -> list[EpisodeFiles]:
    """Return the episodes of a folder whose logs, and all of whose cameras, are named after their episodes."""
    logs = [file for file in files if is_log(file)]
    groups: dict[tuple[str, str], list[Name]] = {key: [] for key in _episode_stems(folder, logs)}
    if logs and not groups:
        return []
    for file in files:
        keys = ((_split_of(file), stem) for stem in _stems_in(file.relative_to(folder)))
        if key := next((key for key in keys if key in groups or not key[1].isdigit()), None):
            groups.setdefault(key, []).append(file)
        elif is_footage(file) and not any(_stems_in(file.relative_to(folder).parent)):
            return []
    return [EpisodeFiles(folder, tuple(own), stem) for (_, stem), own in groups.items() if own]
