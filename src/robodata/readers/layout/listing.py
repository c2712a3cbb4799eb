"""Collects the episodes that a reader has laid out, and settles what they must share: features, rate and robot."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from robodata.episode import ACTION, Episode, EpisodeRef, Schema, Source, rate_number
from robodata.errors import Problem, UsageError, WarningText, some
from robodata.inventory import Inventory
from robodata.options import Describe
from robodata.readers.common_schema import Entries, common_schema
from robodata.readers.layout.listed import Listed
from robodata.readers.layout.mapping import KeyMap
from robodata.readers.layout.records import CameraArray, Layout
from robodata.readers.layout.roles import doubt


@dataclass
class Listing:
    describe: Describe
    keymap: KeyMap
    items: list[Listed] = field(default_factory=list)
    notices: dict[str, None] = field(default_factory=dict)
    keys: dict[str, None] = field(default_factory=dict)  # all that the map may name
    shared: dict[Any, Any] = field(default_factory=dict)  # most episodes have one layout, and share its memory
    side_files: dict[Path, None] = field(default_factory=dict)
    inventory: Inventory = field(default_factory=Inventory)

    def add(self, items: Iterable[Listed]) -> None:
        self.items += map(self._sharing, items)

    def share(self, layout: Layout) -> Layout:
        return self.shared.setdefault(layout, layout)

    def _sharing(self, item: Listed) -> Listed:
        item.layout = self.share(item.layout)
        item.entries = self.shared.setdefault(tuple((item.entries or {}).items()), item.entries)
        item.arrays = self.shared.setdefault(("arrays", *item.arrays.items()), item.arrays)
        return item

    def settle(self, usual_fps: Fraction | None) -> tuple[Fraction | None, str | None]:
        """Compare the episodes once all are added. Returns their rate and their robot."""
        self.check_map()
        self.drop_incidental()
        fps, robot = self.one_rate(usual_fps), self.one_robot()
        self.one_kind_of_action()
        return fps, robot

    def source(
        self, root: Path, load: Callable[[EpisodeRef], Episode], fps: Fraction | None, robot: str | None
    ) -> Source:
        """Return the episodes under their common schema, with each one's faults placed in it."""
        source = Source(root, Schema({}, {}), (), load, inventory=self.inventory)
        schema, refs, faults = common_schema([(item.ref, item.entries) for item in self.items], source.where)
        return replace(
            source,
            schema=replace(schema, fps=fps, robot=robot),
            episodes=[replace(r, faults=tuple(replace(f, where=source.where(r)) for f in r.faults)) for r in refs],
            faults=faults,
            notices=(*self.keymap.notices, *self.notices),
            files=[*self.keymap.files, *self.side_files],
        )

    def readable(self) -> list[tuple[Listed, Entries]]:
        return [(item, item.entries) for item in self.items if item.entries is not None]

    def check_map(self) -> None:
        """A key that no episode has is mistyped. `common_schema` finds the episodes that lack one."""
        if readable := self.readable():
            self.keymap.resolved(self.keys)
        for mapped in self.keymap.features if readable else ():
            if not any(mapped.feature in entries or mapped.camera in entries for _, entries in readable):
                raise UsageError(f"--map {mapped.feature}: no episode has all of {some(mapped.keys)}")

    def drop_incidental(self) -> None:
        readable = self.readable()
        layouts = {item.layout for item, _ in readable}
        for feature in sorted({c.feature for layout in layouts for c in layout.columns if c.incidental}):
            if len({getattr(entries.get(feature), "shape", None) for _, entries in readable}) == 1:
                continue
            self.notices[WarningText(f"{feature} is left out, as its size differs between episodes")] = None
            for item, entries in self.readable():
                layout = item.layout
                layout = replace(layout, columns=tuple(c for c in layout.columns if c.feature != feature))
                faults = tuple(fault for fault in item.ref.faults if fault.feature != feature)
                item.ref = replace(item.ref, faults=faults)
                item.layout = self.share(layout)
                item.entries = {key: entry for key, entry in entries.items() if key != feature}

    def one_rate(self, usual: Fraction | None) -> Fraction | None:
        """The rate of most episodes. Any other is a fault, unless the user gives the rate of all."""
        if self.keymap.fps or any(item.layout.rows for item in self.items):
            return self.keymap.fps
        rates = [(item, item.fps or usual) for item, _ in self.readable()]
        counts = Counter(rate for _, rate in rates if rate)
        fps = counts.most_common(1)[0][0] if counts else usual
        for item, rate in rates:
            if fps and rate != fps and self.describe.src_fps is None:
                if rate:
                    cause, remedy = f"is at {rate_number(rate)} fps", "pass the files as separate paths, and --fps N"
                else:
                    cause, remedy = "does not store its frame rate", "pass --src-fps N"
                item.fault(f"{cause}, and other episodes are at {rate_number(fps)} fps", remedy)
        return fps

    def one_robot(self) -> str | None:
        robots = Counter(item.robot for item in self.items if item.robot)
        robot = self.keymap.robot or (robots.most_common(1)[0][0] if robots else None)
        if len(robots) > 1 and not (self.keymap.robot or self.describe.robot):
            self.notices[
                WarningText(f"the files name the robots {some(robots)}; {robot} is recorded, unless --robot says")
            ] = None
        return robot

    def one_kind_of_action(self) -> None:
        kinds = [(item, getattr(entries.get(ACTION), "delta", None)) for item, entries in self.readable()]
        counts = Counter(delta for _, delta in kinds if delta is not None)
        words = {True: "changes", False: "targets"}
        for item, delta in kinds if len(counts) > 1 else ():
            if delta is not None and delta != counts.most_common(1)[0][0]:
                cause = f"its actions are {words[delta]}, and those of other episodes are {words[not delta]}"
                item.fault(cause, "convert the two kinds apart", ACTION)

    def float_cameras(self) -> Iterator[tuple[Listed, CameraArray, int]]:
        """Yield the cameras whose range must be found from their values, each with the bytes of one image."""
        for item, _ in self.readable():
            faulty = {fault.feature for fault in item.ref.faults}
            for camera in item.layout.cameras:
                if camera.floats and not camera.range and faulty.isdisjoint((None, camera.feature)):
                    yield item, camera, item.arrays[camera.key].row_bytes

    def unclear_roles(self, source: Source) -> list[Problem]:
        """Return the error for arrays of no known layout whose names do not show the state and the action."""
        item = next((item for item, _ in self.readable() if item.ref.length), None)
        if item is None or self.keymap.features:
            return []
        unsure = doubt(item.arrays, item.ref.length)
        return [Problem(source.where(item.ref), *unsure)] if unsure else []
