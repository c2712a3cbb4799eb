"""Compares a dataset with the sources that its provenance names."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from robodata.checks.compare.expected import is_from_function, source_name
from robodata.checks.compare.lineage import Hop, Link, command_of, read_chains
from robodata.checks.compare.pictures import Pair, Verdict, compare_pictures
from robodata.checks.compare.values import ValueCheck
from robodata.checks.findings import Findings
from robodata.checks.loading import read_within_limits
from robodata.checks.structure.contents import Contents
from robodata.checks.structure.dataset import MALFORMED, cause_of
from robodata.checks.threads import threaded_map
from robodata.episode import STATE, Camera, Episode, EpisodeRef, Source, episode_id
from robodata.errors import DataError, RobodataError, count, some
from robodata.formats import provenance
from robodata.storage import is_remote

_EVEN_SAMPLES, _FAST_SAMPLES = 5, 3


@dataclass(frozen=True)
class _Trace:
    """One episode of the dataset, and its hops back to one source."""

    row: int
    hops: Sequence[Hop]


@dataclass(frozen=True)
class _Fault:
    code: str
    cause: str
    file: str
    feature: str | None = None


@dataclass(eq=False)
class _Opened:
    """A source as it is now."""

    source: Source

    @functools.cached_property
    def _by_id(self) -> dict[str, EpisodeRef]:
        return {provenance.storable(ref.id): ref for ref in self.source.episodes}

    @functools.cached_property
    def _by_key(self) -> dict[str, EpisodeRef]:
        """For a source of one file, which may have been renamed."""
        refs = self.source.episodes
        return {ref.key: ref for ref in refs} if len({ref.file for ref in refs}) == 1 else {}

    def find(self, hop: Hop) -> EpisodeRef | None:
        # An id that is derived for an older output lacks the number which tells episodes of one file and key apart.
        ref = self._by_id.get(hop.id) or self._by_id.get(episode_id(hop.id, str(hop.number)))
        return ref or (self._by_key.get(hop.key) if hop.link.source.get("file") else None)

    def holds(self, hop: Hop) -> bool:
        ref = self.find(hop)
        return ref is not None and (not ref.exact or _fits(hop, ref.length))


def _fits(hop: Hop, length: int) -> bool:
    return (length == hop.source_length or bool(hop.link.resample.get("trajs"))) and hop.positions[-1] < length


@dataclass
class Comparison:
    contents: Contents
    found: Findings
    deep: bool
    _traces: dict[Link, list[_Trace]] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)  # readers may keep files open between episodes

    @functools.cached_property
    def _values(self) -> ValueCheck:
        return ValueCheck(self.contents.dataset)

    def trace(self, home: Path) -> bool:
        """Read the provenance. False if it cannot be followed."""
        dataset = self.contents.dataset
        try:
            chains = read_chains(dataset.info.root, home)
            self.found.again = command_of(next((c[0].link.run for c in chains if c), {}), self.found.folder)
        except MALFORMED as error:
            self.found.add("provenance-invalid", cause_of(error), provenance.ORIGINS)
            return False
        lengths = dataset.episodes.lengths.tolist()
        if len(chains) != len(lengths) or any(c and c[0].length != length for c, length in zip(chains, lengths)):
            cause = "it lists other episodes than the dataset has, so the dataset was changed after it was written"
            self.found.add("provenance-invalid", cause, provenance.ORIGINS)
        if others := sum(not chain for chain in chains):
            self.found.checked.append(f"Another tool wrote {count(others, 'episode')}, so no source of those is known.")
        for row, (chain, length) in enumerate(zip(chains, lengths)):
            is_comparable = chain and chain[0].length == length and row in self.contents.places
            for depth, hop in enumerate(chain if is_comparable else ()):
                self._traces.setdefault(hop.link, []).append(_Trace(row, chain[: depth + 1]))
        return True

    def with_own_sources(self) -> None:
        """Compare with the sources that were just read, where they lie."""
        direct = [link for link, traces in self._traces.items() if len(traces[0].hops) == 1]
        direct = [link for link in direct if link.run is direct[-1].run]  # those of earlier runs may be gone
        self._compare("its sources", list(self._in_place(direct)), can_go_deeper=False)

    def with_source(self, name: str) -> None:
        path = Path(name).resolve()
        if not is_remote(name) and not path.exists():
            raise DataError.at(name, "no such file or folder")
        work = list(self._in_place([link for link in self._traces if link.lies_in(name)]))
        if not work and path.is_file():  # one file of a folder that was converted
            around = [link for link in self._traces if path.is_relative_to(link.path)]
            work = [(o, t) for o, t in self._in_place(around) if t.hops[-1].link.folder / t.hops[-1].file == path]
        if work := work or list(self._recognised(name)):
            differences = len(self.found)
            self._compare(name, work, can_go_deeper=not self.deep)
            if len(self.found) > differences and any(len(trace.hops) > 1 for _, trace in work):
                self.found.again = "validate each stage against its own source, and write the wrong one again"
            if left_out := self._left_out(work):
                self.found.checked.append(f"In {name} but not in the dataset: {left_out}.")
        elif self._traces:
            names = some(dict.fromkeys(link.source["name"] for link in self._traces))
            self.found.add(
                "source-unrelated", f"no episode came from {name}; the sources are {names}", provenance.RECORD
            )

    def _left_out(self, work: Sequence[tuple[_Opened, _Trace]]) -> str:
        """What would be lost with the source, whether or not it was left out on purpose."""
        # One source is opened once for each way by which its episodes came into the dataset.
        sources = [opened.source for opened in {opened for opened, _ in work}]
        listed = {(source.root, ref.id) for source in sources for ref in source.episodes}
        used = {(opened.source.root, ref.id) for opened, trace in work if (ref := opened.find(trace.hops[-1]))}
        episodes = len(listed - used)
        routes = {(opened, trace.hops[-1].link): (opened.source, trace.hops) for opened, trace in work}
        return self._values.left_out(episodes, list(routes.values()))

    def _kept(self, hops: Sequence[Hop]) -> set[str]:
        return {source_name(key, hops) for key in self.contents.dataset.info.dtypes}

    def _numbers(self, links: Sequence[Link]) -> set[int]:
        return {trace.hops[-1].number for link in links for trace in self._traces[link]}

    def _in_place(self, links: Sequence[Link]) -> Iterator[tuple[_Opened, _Trace]]:
        for link in links:
            opened = _Opened(link.open(link.address, self._numbers([link]))[0])
            yield from ((opened, trace) for trace in self._traces[link])

    def _recognised(self, name: str) -> Iterator[tuple[_Opened, _Trace]]:
        """Tell which of the recorded sources a moved one is: by its episodes, then their values, then its name."""
        candidates = [(opened, link) for opened, link in self._opened_as_each(name) if self._has_episodes(opened, link)]
        candidates = [pair for pair in candidates if self._has_values(*pair)] or candidates
        named = {opened for opened, link in candidates if opened.source.root.name == link.folder.name}
        for opened, link in candidates:
            if opened not in named or opened.source.root.name == link.folder.name:
                yield from ((opened, trace) for trace in self._traces[link])

    def _opened_as_each(self, name: str) -> Iterator[tuple[_Opened, Link]]:
        """Open a path in the way of each recorded source. Those that are opened alike share the result."""
        readings: dict[str, list[Link]] = {}
        for link in self._traces:
            readings.setdefault(link.reading, []).append(link)
        errors = []
        for links in readings.values():
            try:
                sources = [_Opened(source) for source in links[0].open(name, self._numbers(links))]
            except RobodataError as error:  # most likely it is of another format
                errors.append(error)
            else:
                yield from itertools.product(sources, links)
        if is_remote(name) and errors and len(errors) == len(readings):
            raise errors[0]

    def _has_episodes(self, opened: _Opened, link: Link) -> bool:
        return all(opened.holds(trace.hops[-1]) for trace in self._traces[link])

    def _has_values(self, opened: _Opened, link: Link) -> bool:
        """Whether the first or the last of a link's episodes has the same values in this source."""
        ends = (self._traces[link][0], self._traces[link][-1])
        return any(not self._episode(opened, trace, pictures=False)[0] for trace in ends)

    def _compare(self, name: str, work: list[tuple[_Opened, _Trace]], can_go_deeper: bool) -> None:
        dataset, verdicts = self.contents.dataset, list[tuple[int, str, Verdict]]()
        work.sort(key=lambda item: item[1].row)
        threaded = bool(dataset.info.keys("video", "image"))
        for (_, trace), (faults, seen) in zip(
            work, threaded_map(lambda item: self._episode(*item), work, "comparing", threaded)
        ):
            verdicts += [(int(dataset.episodes.numbers[trace.row]), key, verdict) for key, verdict in seen.items()]
            for fault in faults:
                self.found.add(
                    fault.code, fault.cause, fault.file, [dataset.episodes.numbers[trace.row]], fault.feature
                )
        episodes = f"{len({trace.row for _, trace in work}):,} of {count(len(dataset.episodes.numbers), 'episode')}"
        trajs = any(hop.link.resample.get("trajs") for _, trace in work for hop in trace.hops)
        values = "no values, since they came from --trajs," if trajs else "all values and tasks,"
        pictures = sum(verdict.compared for _, _, verdict in verdicts)
        sampled = " (--deep compares all)" if can_go_deeper and pictures else ""
        self.found.checked.append(f"Compared {episodes} with {name}: {values} and {count(pictures, 'image')}{sampled}.")
        routes = {(hop.link, *hop.changed): trace.hops for _, trace in work for hop in trace.hops if hop.changed}
        keys = [*dataset.info.dtypes, "task"]
        if unchecked := [key for key in keys if any(is_from_function(key, hops) for hops in routes.values())]:
            self.found.checked.append(f"Not compared where a Python function changed them: {some(unchecked, 20)}.")
        self.found.checked.extend(_undecided(verdicts, self.deep))

    def _episode(
        self, opened: _Opened, trace: _Trace, pictures: bool = True
    ) -> tuple[list[_Fault], dict[str, Verdict]]:
        """The faults of one episode, and the verdict on each camera that was compared."""
        source, hop, file = opened.source, trace.hops[-1], self.contents.places[trace.row].file
        try:
            if (ref := opened.find(hop)) is None:
                raise DataError.at(source.root / hop.file, f"the source no longer has episode {hop.number}")
            with self._lock:
                episode = read_within_limits(self._narrowed(source, trace), ref)
                stored = self.contents.columns(trace.row)
            if not _fits(hop, episode.length):
                raise DataError.at(episode.where, f"has {episode.length} frames, but had {hop.source_length}")
            differences = self._values.compare(source, episode, trace.hops, trace.row, stored, file)
            faults = [_Fault(*difference) for difference in differences]
            if not pictures:
                return [fault for fault in faults if fault.code == "value-differs"], {}
            return self._pictures(source, episode, trace, stored.get(STATE), faults)
        except DataError as error:
            root = self.contents.dataset.info.root.absolute()
            own = any(Path(problem.where).absolute().is_relative_to(root) for problem in error.problems)
            return [
                _Fault("picture-undecodable" if own else "source-changed", "; ".join(map(str, error.problems)), "")
            ], {}
        except (KeyError, IndexError, TypeError, ValueError) as error:
            return [_Fault("source-changed", f"{source.name} does not fit the record: {cause_of(error)}", "")], {}

    def _narrowed(self, source: Source, trace: _Trace) -> Source:
        """A fault in a feature that was left out must not stop the source from being read."""
        schema, kept = source.schema, self._kept(trace.hops)
        features, cameras = ({k: v for k, v in part.items() if k in kept} for part in (schema.features, schema.cameras))
        return replace(source, schema=replace(schema, features=features, cameras=cameras))  # type: ignore[arg-type]

    def _pictures(
        self, source: Source, episode: Episode, trace: _Trace, state: np.ndarray | None, faults: list[_Fault]
    ) -> tuple[list[_Fault], dict[str, Verdict]]:
        info, cameras, pairs = self.contents.dataset.info, self.contents.cameras(trace.row), {}
        for key, (file, frames) in cameras.items():
            if is_from_function(key, trace.hops):
                continue
            if (name := source_name(key, trace.hops)) not in episode.cameras:
                faults.append(_Fault("picture-differs", f"{episode.where} has no {name}", file, key))
                continue
            shape, details = info.shapes[key], info.details(key)
            height, width = shape[:2] if shape[-1] <= 4 else shape[1:]
            unit = details.get("depth_unit", "m") if info.is_depth(key) else None
            camera = Camera(width, height, info.dtypes[key], depth_unit=unit, info=details)  # type: ignore[arg-type]
            pairs[key] = Pair(frames, camera, episode.cameras[name], source.schema.cameras[name])
        if not pairs:
            return faults, {}
        length = trace.hops[0].length
        frames_seen = np.arange(length) if self.deep else _sample(length, state)
        verdicts = compare_pictures(pairs, trace.hops, frames_seen)
        for key, verdict in verdicts.items():
            if verdict.error:
                code, cause = verdict.error
                faults.append(_Fault(code, f"{cause} ({episode.where})", cameras[key][0], key))
        return faults, verdicts


def _undecided(verdicts: Sequence[tuple[int, str, Verdict]], deep: bool) -> Iterator[str]:
    """Say where frames are too alike to vouch for their order. Each verdict comes with its episode and camera."""
    passed = [(number, key, verdict) for number, key, verdict in verdicts if not verdict.error]
    unsure: dict[str, list[int]] = {}
    for number, key, verdict in passed:
        if not verdict.shift_ruled_out:
            unsure.setdefault(key, []).append(number)
    for key, numbers in unsure.items():
        yield (
            f"Could not tell whether {key} is shifted by a frame in {count(len(numbers), 'episode')} "
            f"({some(numbers)}): at this size and quality, its frames are too alike."
        )
    alike = [(number, key, frame) for number, key, verdict in passed for frame in verdict.undecided]
    if deep and alike:
        pairs = sum(verdict.compared - 1 for _, _, verdict in passed)
        first = some(
            (f"frames {frame} and {frame + 1} of {key} in episode {number}" for number, key, frame in alike), 3
        )
        amount = f"{len(alike):,} of {pairs:,} pairs of neighbouring frames"
        yield f"Could not tell the order of {amount}, which are too alike: {first}."


def _sample(length: int, state: np.ndarray | None) -> np.ndarray:
    """Both ends, some frames between, and those where the robot moves fastest: a shift shows best there."""
    frames = np.linspace(0, length - 1, _EVEN_SAMPLES).round().astype(np.int64).tolist()
    if state is not None and state.dtype.kind == "f" and length > _EVEN_SAMPLES:
        state = np.nan_to_num(state.astype(np.float64), posinf=0, neginf=0)
        speed = (np.abs(np.diff(state, axis=0)) / np.maximum(state.std(axis=0), 1e-9)).clip(max=0.2).sum(axis=1)
        frames += [int(part[speed[part].argmax()]) for part in np.array_split(np.arange(length - 1), _FAST_SAMPLES)]
    return np.unique(frames)
