"""Finds each episode's rows by looking at the data files themselves."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from robodata.episode import ACTION, STATE, Camera, Feature
from robodata.errors import DataError, Problem, WarningText, count, some
from robodata.formats.lerobot import DATA_PATH, V21_DATA_PATH, common_type, from_arrow
from robodata.inventory import Inventory
from robodata.readers.files import walk
from robodata.readers.lerobot import meta
from robodata.readers.lerobot.layout import Layout, LayoutScan
from robodata.readers.lerobot.rows import TableFile

_IMAGE_ENDINGS = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp")


@dataclass(slots=True)
class Found:
    """An episode as the files have it. One that is listed but cannot be found has no layout, and a fault."""

    table: TableFile
    file: str  # relative to the root
    start: int = 0
    length: int = 0
    layout: Layout | None = None
    faults: tuple[Problem, ...] = ()
    exact: bool = True  # false where it stands for a broken file's unknown content
    names_tasks: bool = False  # its rows have a task_index


@dataclass
class TableScan:
    root: Path
    info: Mapping[str, Any]
    listed: Mapping[int, meta.Listed]
    notices: list[str]
    inventory: Inventory
    layouts: list[Layout] = field(default_factory=list)

    def episodes(self) -> dict[int, Found]:
        found: dict[int, Found] = {}
        broken: dict[Path, Problem] = {}
        files = self._files()
        self.inventory.use_files(files)
        for path in files:
            try:
                episodes = list(self._in_file(TableFile(path)))
            except DataError as error:
                episodes, broken[path] = self._salvaged(path, error.problems[0])
            for number, episode in episodes:
                self._add(found, number, episode)
        self._add_unreadable(found, broken)
        self._unify_language()
        self._note_unlisted(found)
        self._note_totals(found)
        return dict(sorted(found.items()))

    def image_files(self) -> Iterator[Path]:
        """The images that lie beside the tables, which hold only their paths."""
        folders = {folder for layout in self.layouts for folder in layout.image_folders}
        return (path for folder in sorted(folders) for path in walk(folder, _IMAGE_ENDINGS))

    def _add_unreadable(self, found: dict[int, Found], broken: Mapping[Path, Problem]) -> None:
        """Add each listed episode that was not found, and one for each broken file that none of those explains."""
        unclaimed = dict(broken)
        by_number = {meta.file_number(path): path for path in broken} if meta.one_file_an_episode(self.info) else {}
        for number, listed in self.listed.items():
            if number not in found:
                path = by_number.get(number) or self._stated_file(number)
                absent = f"has no rows of episode {number}" if path.exists() else "the file is missing"
                fault = broken.get(path, Problem(str(path), absent))
                length = max(listed.length or 0, 0)
                found[number] = Found(TableFile(path), self._relative(path), 0, length, faults=(fault,))
                unclaimed.pop(path, None)
        for path, fault in unclaimed.items():
            own = meta.file_number(path) if by_number else None
            number = max(found, default=-1) + 1 if own is None or own in found else own
            found[number] = Found(TableFile(path), self._relative(path), faults=(fault,), exact=False)

    def _salvaged(self, path: Path, fault: Problem) -> tuple[list[tuple[int, Found]], Problem]:
        """The whole episodes of a broken file. Its fault stands for whatever else it held."""
        from robodata.readers.lerobot.salvage import rebuilt_footer

        if fault.kind != "no_footer" or not (footer := rebuilt_footer(path, self.info["features"])):
            return [], fault
        try:
            episodes = list(self._in_file(TableFile(path, footer)))
        except DataError:
            return [], fault
        whole = count(len(episodes), "whole episode")
        self.notices.append(
            WarningText(f"{self._relative(path)} has no footer; {whole} can be recovered from its pages")
        )
        return episodes, Problem(fault.where, f"{fault.cause}, so anything after its first {whole} is lost")

    def _relative(self, path: Path) -> str:
        return meta.relative(path, self.root)

    def _template(self) -> str:
        return str(self.info.get("data_path") or (V21_DATA_PATH if meta.one_file_an_episode(self.info) else DATA_PATH))

    def _files(self) -> list[Path]:
        stated = self._template().partition("{")[0].rpartition("/")[0].partition("/")[0]
        for folder in (self.root / stated, self.root / "data"):
            files = walk(folder, (".parquet",))
            if found := [path for path in files if stated or not path.is_relative_to(self.root / "meta")]:
                return found
        return self._files_elsewhere(stated)

    def _files_elsewhere(self, stated: str) -> list[Path]:
        """The tables of frames in the only other folder that has any."""
        folders: dict[str, list[Path]] = {}
        for path in walk(self.root, (".parquet",)):
            folder, _, rest = self._relative(path).partition("/")
            name = re.sub(r"(?<=chunk.)\d+$", "*", folder) if rest else "."
            if folder != "meta":
                folders.setdefault(name, []).append(path)
        folders = {name: paths for name, paths in folders.items() if self._holds_frames(paths[0])}
        names = some(f"{name}/" for name in folders)
        if len(folders) > 1:
            cause = f"there are no tables in {stated}/, but there are in {names}"
            raise DataError.at(self.root, cause, "name the right folder in data_path in meta/info.json")
        if folders:
            self.notices.append(f"data_path in info.json does not match the tables, which are found in {names}")
        return next(iter(folders.values()), [])

    def _holds_frames(self, path: Path) -> bool:
        try:
            columns = TableFile(path).footer().columns
        except DataError:
            return True  # so that it is reported
        return "frame_index" in columns or any(key in columns for key in (ACTION, STATE))

    def _stated_file(self, number: int) -> Path:
        fields = meta.path_fields(self.info, number)
        if meta.one_file_an_episode(self.info):
            return self.root / meta.stated_path(self._template(), V21_DATA_PATH, **fields)
        chunk, file = self.listed[number].data or (0, 0)
        return self.root / meta.stated_path(self._template(), DATA_PATH, chunk_index=chunk, file_index=file)

    def _add(self, found: dict[int, Found], number: int, episode: Found) -> None:
        earlier = found.setdefault(number, episode)
        if earlier is not episode:
            cause = f"episode {number} also has rows in {episode.file}, from row {episode.start}"
            earlier.faults = (Problem(str(earlier.table.path), cause),)

    def _in_file(self, table: TableFile) -> Iterator[tuple[int, Found]]:
        footer = table.footer()
        rows, number = footer.starts[-1], meta.file_number(table.path)
        if meta.one_file_an_episode(self.info) and number is not None:
            runs = self._own_runs(table, number, rows)
        elif not rows:
            runs = []
        elif "episode_index" in footer.columns:
            runs = _runs(table)
        else:
            runs = self._stated_runs(table.path, rows)
        layout, file = self._layout_of(table) if rows else None, self._relative(table.path)
        for number, start, length in runs:
            faults = () if length else (Problem(str(table.path), "the episode has no frames"),)
            yield number, Found(table, file, start, length, layout, faults, names_tasks="task_index" in footer.columns)

    def _own_runs(self, table: TableFile, number: int, rows: int) -> list[tuple[int, int, int]]:
        """A v2 file is the episode that its name says, unless it is of another length and its rows show several."""
        whole = [(number, 0, rows)]
        is_as_listed = number in self.listed and self.listed[number].length == rows
        if is_as_listed or not rows or "episode_index" not in table.footer().columns:
            return whole
        try:
            runs = _runs(table)
        except DataError:
            return whole
        if not 1 < len(runs) < rows:
            return whole
        self.notices.append("some data files hold several episodes, which are told apart by episode_index")
        return runs

    def _stated_runs(self, path: Path, rows: int) -> list[tuple[int, int, int]]:
        numbers = [number for number in sorted(self.listed) if self._stated_file(number) == path]
        lengths = [self.listed[number].length or 0 for number in numbers]
        if sum(lengths) != rows:
            raise DataError.at(path, "has no episode_index column, and the episode table does not account for its rows")
        return list(zip(numbers, (np.cumsum(lengths) - lengths).tolist(), lengths))

    def _layout_of(self, table: TableFile) -> Layout:
        if (layout := next((known for known in self.layouts if known.fits(table)), None)) is None:
            layout = LayoutScan(self.root, table, self.info["features"], self.notices).run()
            self.layouts.append(layout)
        return layout

    def _unify_language(self) -> None:
        """Gives each language column the one type that holds what all files have in it."""
        held: dict[str, list[tuple[dict[str, Feature | Camera], Feature]]] = {}
        for entries in (layout.entries for layout in self.layouts):
            for key, entry in entries.items():
                if isinstance(entry, Feature) and entry.dtype == "language":
                    held.setdefault(key, []).append((entries, entry))
        for key, holders in held.items():
            if (common := common_type(feature.arrow_type for _, feature in holders)) is not None:
                for entries, feature in holders:
                    entries[key] = replace(feature, arrow_type=common)

    def _note_unlisted(self, found: Mapping[int, Found]) -> None:
        lengths = {number: episode.length for number, episode in found.items() if episode.layout is not None}
        if not self.listed:
            self.notices.append("there is no episode table; the episodes are taken from the data files")
        elif unlisted := [number for number in lengths if number not in self.listed]:
            self.notices.append(
                WarningText(f"the episode table lacks episode {some(unlisted)}, which the data files hold")
            )
        if stale := [n for n in lengths if n in self.listed and self.listed[n].length not in (None, lengths[n])]:
            self.notices.append(
                WarningText(f"the episode table has the wrong length for episode {some(stale)}; its rows count")
            )

    def _note_totals(self, found: Mapping[int, Found]) -> None:
        totals = {"episode": len(found), "frame": sum(episode.length for episode in found.values())}
        for noun, total in totals.items():
            if (stated := self.info.get(f"total_{noun}s")) != total and all(e.exact for e in found.values()):
                self.notices.append(
                    WarningText(
                        f"total_{noun}s in info.json is {stated!s:.40}, but the files hold {count(total, noun)}"
                    )
                )


def _runs(table: TableFile) -> list[tuple[int, int, int]]:
    """(episode, first row, rows) for each run of equal `episode_index`."""
    try:
        with table.open() as file:
            column = file.read(["episode_index"], use_threads=False).column(0)
        numbers = np.concatenate([from_arrow(chunk, (1,))[:, 0] for chunk in column.chunks])
        if numbers.dtype.kind not in "iu" and not ((abs(numbers) < 1 << 53).all() and (numbers % 1 == 0).all()):
            raise ValueError("its values are not whole numbers below 2**53")
    except (pa.ArrowException, OSError, ValueError, TypeError) as error:
        raise DataError.at(table.path, f"episode_index cannot be read: {error}") from None
    starts = np.flatnonzero(np.append(True, numbers[1:] != numbers[:-1]))
    lengths = np.diff(starts, append=len(numbers))
    return list(zip(numbers[starts].astype(int).tolist(), starts.tolist(), lengths.tolist()))
