"""Follows an episode back through the recorded provenance, and finds the sources that it names."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robodata.checks.findings import flags_of, quoted
from robodata.episode import Source
from robodata.formats import provenance
from robodata.formats.columns import values_of
from robodata.options import Describe
from robodata.plan.per_source import as_flags
from robodata.readers.opening import Wanted, open_sources
from robodata.storage import Location, is_remote


@dataclass(frozen=True, eq=False)
class Link:
    """One source of one run, and what that run did to it."""

    run: Mapping[str, Any]  # the run's record
    source: Mapping[str, Any]  # its entry for this source
    folder: Path  # where the source would be if nothing had moved

    @property
    def path(self) -> Path:
        return self.folder / (self.source.get("file") or "")

    @property
    def address(self) -> str:
        """What to open, if nothing has moved."""
        return self.source["name"] if is_remote(self.source["name"]) else str(self.path)

    def lies_in(self, name: str) -> bool:
        return Location.parse(name).contains(Location.parse(self.address))

    @property
    def options(self) -> Mapping[str, Mapping[str, Any]]:
        """The run's options, with what --per-source said of this source."""
        options = self.run["options"]
        return {**options, "describe": self.source["describe"]} if "describe" in self.source else options

    @property
    def resample(self) -> Mapping[str, Any]:
        return self.source.get("resample") or {}

    @property
    def reading(self) -> str:
        """Equal for links whose sources are opened in the same way."""
        describe = self.options["describe"]
        how: dict[str, Any] = {name: describe.get(name) for name in ("src_fps", "color", "orient", "map")}
        how["src_option"] = self.source.get("src_option", [])
        if "grid_fps" in self.source:  # whether it was given or measured
            how.update(src_fps=None, src_option=[*how["src_option"], f"fps={self.source['grid_fps']}"])
        files = {**self.run.get("map_files", {}), **self.source.get("map_files", {})}
        return json.dumps({**how, "src": self.source["format"], "files": files})

    def open(self, name: str, episodes: Collection[int]) -> list[Source]:
        """Open a path as the run opened this source. Task texts are applied later, from the record."""
        how = json.loads(self.reading)
        files = how.pop("files")
        with tempfile.TemporaryDirectory() as folder:
            for at, item in enumerate(how["map"] or ()):
                if item in files:
                    how["map"][at] = Path(folder, f"{at}.toml")
                    how["map"][at].write_text(files[item], encoding="utf-8")
            return open_sources(name, Describe(**how), wanted=Wanted(episodes))


@dataclass(frozen=True)
class Hop:
    """How one episode was made from an episode of a link's source."""

    link: Link
    length: int
    number: int  # this and the next three describe the source's episode
    file: str
    key: str
    source_length: int
    frames: np.ndarray | None  # None if all were kept
    task: str | None
    changed: Sequence[str] = field(default=(), kw_only=True)  # the keys that a user's function changed
    id: str = ""  # of the source's episode
    edit: Mapping[str, Any] = field(default_factory=dict)  # what --edits and --val did to it

    @property
    def positions(self) -> np.ndarray:
        return np.arange(self.length, dtype=np.float64) if self.frames is None else self.frames


class _Run:
    """The provenance of one dataset that lay in `folder`."""

    def __init__(self, stored: provenance.Provenance, folder: Path) -> None:
        self.record = record = provenance.parse_record(stored.record)
        self._links = [
            Link(provenance.run_of(record, source), source, Path(os.path.normpath(folder / source["root"])))
            for source in record["sources"]
        ]
        table = pq.ParquetFile(pa.BufferReader(stored.origins)).read()
        self._frames = table["source_frames"].combine_chunks()
        self.rows = table.drop_columns("source_frames").to_pylist()
        self._row_of = None
        if record["format"] == "npz" and len(record["sources"]) == 1:  # its episodes keep their source's numbers
            row_of = {row["source_episode"]: at for at, row in enumerate(self.rows)}
            self._row_of = row_of if len(row_of) == len(self.rows) else None  # unless --edits has split one

    def hop(self, episode: int) -> Hop | None:
        episode = episode if self._row_of is None else self._row_of.get(episode, -1)
        if not 0 <= episode < len(self.rows) or self.rows[episode]["source"] is None:
            return None
        row, cell = self.rows[episode], self._frames[episode]
        frames = values_of(cell.values) if cell.is_valid else None
        if len(frames if frames is not None else range(row["source_length"])) != row["length"]:
            raise ValueError(f"episode {episode} does not have one source frame for each of its frames")
        if frames is not None and not (np.isfinite(frames).all() and (np.diff(frames, prepend=0) >= 0).all()):
            raise ValueError(f"the source frames of episode {episode} do not rise")
        number, file, key, length = (row[f"source_{name}"] for name in ("episode", "file", "key", "length"))
        link = self._links[row["source"]]
        source_id = provenance.source_id(row, link.source["format"])
        edit = link.source.get("edits", {}).get("episodes", {}).get(source_id, {})
        whole_id = edit.get("id", source_id)  # the parts of a split episode have ids of their own
        hop = Hop(link, row["length"], number, file, key, length, frames, row.get("given_task"), whole_id, edit)
        return replace(hop, changed=row["changed_by_function"]) if row.get("changed_by_function") else hop


def read_chains(root: Path, home: Path) -> list[list[Hop]]:
    """For each episode, its hops from the dataset back to the first recording; none if another tool wrote it.

    `home` is where the dataset is, or will be once it is published. Raises one of `MALFORMED` for damaged files.
    """
    stored = provenance.read_provenance(root)
    if stored is None:
        raise ValueError("the dataset has no provenance, so robodata did not write it")
    ancestors, own = provenance.read_ancestors(root), _Run(stored, home.resolve())
    runs: dict[Link, _Run] = {}
    chains = []
    for episode in range(len(own.rows)):
        chain: list[Hop] = []
        hop = own.hop(episode)
        while hop and len(chain) <= len(ancestors):
            chain.append(hop)
            link = hop.link
            if link.source.get("ancestor") not in ancestors:
                break
            if link not in runs:
                runs[link] = _Run(ancestors[link.source["ancestor"]], provenance.home_of(link.folder, link.source))
            earlier = runs[link].hop(hop.number)
            # Another tool may have edited the dataset in between, which leaves its provenance behind the times.
            fits = earlier and (earlier.length == hop.source_length or link.resample.get("trajs"))
            hop = earlier if fits else None
        chains.append(chain)
    return chains


def command_of(run: Mapping[str, Any], output: Path) -> str:
    """The command that writes the dataset again, with absolute paths, or words for it if an input has moved."""
    if run.get("record_version") != provenance.RECORD_VERSION:  # the record of an append has none
        return f"write the dataset again from its sources; {provenance.RECORD} has the options of each run"
    if any(step["kind"] == "function" for source in run["sources"] for step in source.get("transforms", ())):
        return "run the script that wrote the dataset again, with Run(overwrite=True, verify=True)"
    home = output.resolve()
    links = [Link(run, source, Path(os.path.normpath(home / source["root"]))) for source in run["sources"]]
    options = {group: dict(values) for group, values in run["options"].items()}
    inputs = [link.address for link in links]
    files = _relocate_files(options, _working_folder(links), run.get("map_files", {}))
    if moved := [name for name in (*inputs, *files) if not is_remote(name) and not Path(name).exists()]:
        return f"write the dataset again with the options in {provenance.RECORD}; {moved[0]} is no longer there"
    if _goes_by_numbers(options) and (run["command"] == "merge" or len(inputs) > 1):
        # The record lacks a source that gave no episode, and the others' numbers would change without it.
        return "run the command that wrote the dataset again, with --overwrite --verify"
    options.get("arms", {}).pop("plot", None)
    options["change"]["per_source"] = [item for link in links for item in _own_flags(link, _working_folder(links))]
    words = ["robodata", run["command"] if len(inputs) == 1 else "merge", *inputs, "-o", str(home)]
    return " ".join(map(quoted, [*words, *_flags(run, options), "--overwrite", "--verify"]))


def _own_flags(link: Link, folder: Path) -> list[str]:
    """The values of --per-source for a link's source, with absolute paths."""
    files = {name: os.path.normpath(folder / name) for name in link.source.get("map_files", ())}
    return as_flags(link.address, [(name, files.get(v, v)) for name, v in link.source.get("own_options", ())])


def _goes_by_numbers(options: Mapping[str, Mapping[str, Any]]) -> bool:
    chooses = any(options["choose"].get(name) for name in ("episodes", "exclude", "edits"))
    return chooses or bool(options["describe"].get("tasks"))


def _flags(run: Mapping[str, Any], options: Mapping[str, Mapping[str, Any]]) -> list[str]:
    words = ["--to", run["format"]] if run["format"] != "lerobot" else []
    words += (word for group, values in options.items() for word in flags_of(group, values))
    words += ["--on-error", "skip"] if run["skipped"] else []
    return words


def _working_folder(links: Sequence[Link]) -> Path:
    """The folder from which a source's name, as it was typed, leads to it. The current one if no name tells."""
    for link in links:
        typed = Path(link.source["name"]).parts
        if not Path(*typed).is_absolute() and link.path.parts[len(link.path.parts) - len(typed) :] == typed:
            return Path(*link.path.parts[: len(link.path.parts) - len(typed)])
    return Path.cwd()


def _relocate_files(options: dict[str, dict[str, Any]], folder: Path, map_files: Collection[str]) -> list[str]:
    """Make the options that name files absolute, from `folder`, and return those paths."""
    files = []

    def relocated(name: str) -> str:
        files.append(os.path.normpath(folder / name))
        return files[-1]

    for group, name in (("describe", "tasks"), ("choose", "edits"), ("arms", "keeps"), ("arms", "trajs")):
        if options.get(group, {}).get(name):
            options[group][name] = relocated(options[group][name])
    describe = options["describe"]
    describe["map"] = [relocated(item) if item in map_files else item for item in describe.get("map") or ()]
    return files
