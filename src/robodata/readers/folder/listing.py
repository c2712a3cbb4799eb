"""Lists a folder's episodes one by one, and then settles what they share: the schema, the rate and the notices."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

from robodata.episode import ACTION, STATE, EpisodeRef, rate_number
from robodata.errors import DataError, Problem, WarningText, some, unknown
from robodata.inventory import Inventory
from robodata.readers.common_schema import Entries
from robodata.readers.folder.alignment import Alignment
from robodata.readers.folder.discovery import EpisodeFiles
from robodata.readers.folder.facts import described, video_rate
from robodata.readers.folder.options import Options
from robodata.readers.folder.recording import Recording
from robodata.readers.layout.mapping import KeyMap
from robodata.readers.streams import Coverage, cover

_UNMAPPED = "as no --map names these columns"
_KEYS_SHOWN = 60


@dataclass
class Listed:
    ref: EpisodeRef
    files: EpisodeFiles
    where: str
    entries: Entries | None = None  # None if its files cannot be read
    keys: dict[str, tuple[str, ...]] = field(default_factory=dict)  # of each feature
    coverage: Coverage | None = None  # if it has times
    is_paired: bool = False  # if it has none
    fps: Fraction | None = None
    robot: str | None = None

    def fault(self, *problems: Problem) -> None:
        self.ref = replace(self.ref, faults=(*self.ref.faults, *problems))


@dataclass
class Listing:
    root: Path
    keymap: KeyMap
    options: Options
    items: list[Listed] = field(default_factory=list)
    notices: dict[str, None] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    inventory: Inventory = field(default_factory=Inventory)
    known_keys: dict[str, None] = field(default_factory=dict)  # all that --map may name
    video_rates: set[Fraction] = field(default_factory=set)  # that stand in for a rate which nothing states
    _missing: Counter[tuple[str, str]] = field(default_factory=Counter)  # episodes that lack each mapped key
    _orders: dict[tuple[str, frozenset[str]], tuple[str, ...]] = field(default_factory=dict)

    def add(self, files: EpisodeFiles, number: int) -> None:
        ref = EpisodeRef(number, str(files.main_file), 0, split=files.split, id=files.id)
        item = Listed(ref, files, str(self.root / (files.main_file if files.stem else files.folder)))
        self.items.append(item)
        try:
            recording = Recording.read(self.root, files, self.keymap, self.options)
        except DataError as error:
            self.inventory.use_files(self.root / file for file in files.files)
            item.fault(*error.problems)
            return
        try:
            self._lay_out(item, recording)
            self._time(item, recording)
        except DataError as error:
            item.fault(*error.problems)
        self._account(recording)

    def _lay_out(self, item: Listed, recording: Recording) -> None:
        contents, choice = recording.contents, recording.choice
        for feature in choice.features:
            keys = recording.keys(feature)
            item.keys[feature] = self._orders.setdefault((feature, frozenset(keys)), keys)
        recording.reorder(item.keys)
        item.keys.update({feature: (camera.key,) for feature, camera in choice.cameras.items()})
        self._missing.update(choice.missing.items())
        item.fault(*recording.problems)

        facts = described(contents.facts, self.keymap.task, self.inventory)
        item.fps, item.robot = self.keymap.fps or facts.fps, facts.robot
        task = recording.task() or facts.task
        item.ref = replace(item.ref, task=task, fields=facts.fields)
        if not task and not recording.task_column:
            if self.keymap.task:
                item.fault(Problem(item.where, f"has no text under {self.keymap.task}, which --map names as the task"))
            holder = self.root / (item.files.folder if item.files.stem else item.files.folder.parent)
            item.ref = replace(item.ref, task=holder.name, task_from="folder")
        item.entries = recording.entries()

    def _time(self, item: Listed, recording: Recording) -> None:
        has_data = any(table.data_columns() for table in recording.contents.tables)
        if has_data and not (recording.choice.features or recording.choice.cameras):
            return  # `role_problems` says what to do, or else the episode lacks what the others have
        alignment = recording.align()
        tracks = recording.tracks(alignment)
        self.notices.update(dict.fromkeys(alignment.notices))
        if alignment.is_timed:
            item.coverage = cover(tracks, self.options, item.where)
        else:
            item.ref, item.is_paired = replace(item.ref, length=len(tracks[0].times_ns)), True
            item.fps = item.fps or self._rate_of_videos(alignment)

    def _rate_of_videos(self, alignment: Alignment) -> Fraction | None:
        videos = (series.footage.seconds for series in alignment.cameras.values() if series.footage)
        rates = {video_rate(seconds) for seconds in videos if seconds is not None}
        if len(rates) != 1 or (rate := rates.pop()) is None:
            return None
        self.video_rates.add(rate)
        return rate

    def _account(self, recording: Recording) -> None:
        contents, choice = recording.contents, recording.choice
        used = {column for feature in choice.features for column in choice.columns(feature)}
        used |= {*recording.finder.used, *filter(None, [recording.task_column])}
        keys = {table.key(name): (table, name) for table in contents.tables for name in table.columns}
        unused = [
            key for key, (table, name) in keys.items() if not ((table, name) in used or table.is_row_number(name))
        ]
        self.inventory.account("column", unused, reasons=dict.fromkeys(unused, _UNMAPPED))
        self.known_keys.update(dict.fromkeys([*keys, *(camera.key for camera in contents.cameras)]))
        self.files += [*contents.files, *(path for camera in choice.cameras.values() for path in camera.files)]
        self.notices.update(dict.fromkeys(contents.notices))
        for feature, footage in recording.footage.items():
            self.notices.update(dict.fromkeys(footage.notices))
            self.inventory.account("track", (f"{track} of {footage.files.key}" for track in footage.other_tracks))
            if (unit := footage.camera.depth_unit) and feature not in choice.details:
                notice = WarningText(
                    f"{footage.files.key} is read as depth in {unit}; `depth_unit` in a --map file changes that"
                )
                self.notices[notice] = None

    def check_map(self) -> None:
        """A key that no episode has is mistyped. `common_schema` finds the episodes that lack one."""
        readable = [item for item in self.items if item.keys or item.entries is not None]
        for (_, key), episodes in self._missing.items():
            if episodes >= len(readable):
                raise unknown("--map key", key, self.known_keys)

    def usual_keys(self) -> dict[str, tuple[str, ...]]:
        """Return the keys of each feature in most episodes. Other columns in their place are a fault."""
        counts = Counter(pair for item in self.items for pair in item.keys.items())
        usual: dict[str, tuple[str, ...]] = {}
        for feature, keys in counts:
            if counts[feature, keys] > counts[feature, usual.get(feature, ())]:
                usual[feature] = keys
        for item in self.items:
            for feature, keys in item.keys.items():
                is_camera = ":" not in keys[0]
                if not is_camera and _column_names(keys) != _column_names(usual[feature]):
                    odd = some(sorted(set(keys) ^ set(usual[feature])))
                    cause = f"{feature} has other columns than in other episodes; they differ in {odd}"
                    item.fault(Problem(item.where, cause, feature=feature))
        return usual

    def role_problems(self, usual: dict[str, tuple[str, ...]]) -> list[Problem]:
        """Say what became the state and the action, and return the error if names show neither."""
        mapped = {mapped.feature for mapped in self.keymap.features}
        if guessed := [f"{role}={_joined(usual[role])}" for role in (STATE, ACTION) if role in usual.keys() - mapped]:
            self.notices[f"read as {', '.join(guessed)}; --map changes that"] = None
        unused = self.inventory.names().get("column", [])
        if STATE in usual or ACTION in usual or mapped or not unused:
            self.notices.update(
                {WarningText(f"has no {role}"): None for role in (STATE, ACTION) if usual and role not in usual}
            )
            return []
        cause = f"cannot tell which columns are the state and the action. It holds {some(unused, _KEYS_SHOWN)}"
        remedy = "say which, as in --map 'state=FILE:q*'; the --write-map of inspect writes a file to edit"
        return [Problem(str(self.root), cause, remedy)]

    def mapping(self, usual: dict[str, tuple[str, ...]]) -> dict[str, list[str]]:
        """Return keys that read the same way again. Columns under one key must be filled in the same rows."""
        keys = {feature: list(own) for feature, own in usual.items()}
        for role in (STATE, ACTION):
            if (own := usual.get(role)) and "+" not in _joined(own) and "," not in "".join(own):
                keys[role] = [_joined(own)]
        keys.update({mapped.feature: list(mapped.keys) for mapped in self.keymap.features if mapped.feature in usual})
        return keys

    def paired_rate(self, is_given: bool) -> Fraction | None:
        """Return the rate of most episodes. Any other is a fault, unless the user gives the rate of all."""
        counts = Counter(item.fps for item in self.items if item.fps)
        fps = counts.most_common(1)[0][0] if counts else None
        if fps is None or is_given:
            return fps
        for item in self.items:
            if item.fps and item.fps != fps:
                cause = f"is at {rate_number(item.fps)} fps, and other episodes are at {rate_number(fps)} fps"
                item.fault(Problem(item.where, cause, "if all were recorded at one rate, pass --src-fps N"))
        if fps in self.video_rates:
            notice = f"has no times, so rows are paired with frames, at the videos' {rate_number(fps)} fps"
            self.notices[f"{notice}; --src-fps gives another rate"] = None
        return fps


def _column_names(keys: tuple[str, ...]) -> list[str]:
    return [key.partition(":")[2] for key in keys]


def _joined(keys: tuple[str, ...]) -> str:
    """Return keys as --map takes them, with each table named once."""
    tables = {key.partition(":")[0] for key in keys}
    return f"{tables.pop()}:{','.join(_column_names(keys))}" if len(tables) == 1 else "+".join(keys)
