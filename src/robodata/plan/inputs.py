"""What each work unit reads and how it is processed, so that a change redoes only the units that it touches."""

from __future__ import annotations

import functools
import hashlib
import io
import pickle
from collections.abc import Iterable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from robodata.episode import EpisodeRef
from robodata.plan.build import Plan
from robodata.plan.fingerprint import Stamp, files_read, settings_digest, stamp
from robodata.plan.units import Unit
from robodata.readers.episode_files import episode_files
from robodata.storage.mirror import episode_key

Stamps = dict[str, Stamp]  # by path


class Inputs:
    """Sorts the files of a plan's sources into those of single episodes, and those that any episode may depend on."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._stamp = plan, functools.cache(stamp)
        self._own: dict[str, list[str]] = {}
        self.shared: Stamps = {}
        # All that was listed counts, or the files of an episode that is left out would become shared ones.
        for source in plan.listed:
            files = files_read(source, plan.job)
            own = episode_files(source, files, ())
            self._own.update(own)
            owned = {path for paths in own.values() for path in paths}
            self.shared.update(self._stamps(path for path in map(str, files) if path not in owned))
        listed = {path for source in plan.listed for path in source.files}
        self.shared.update(self._stamps(str(p) for source in plan.sources for p in source.files if p not in listed))

    def _stamps(self, paths: Iterable[str]) -> Stamps:
        return {path: self._stamp(Path(path)) for path in paths}

    def of_unit(self, unit: Unit) -> Stamps:
        keys = (episode_key(self._plan.sources[at].root, ref) for at, ref in unit.episodes)
        return self._stamps(path for key in keys for path in self._own[key])

    def key(self, unit: Unit) -> str:
        """Return a digest that two plans' units share only if a worker would write the same for both."""
        sources = [self._source_keys[at] for at in dict.fromkeys(at for at, _ in unit.episodes)]
        return self._digest([self._common_key, sources, unit.episodes, self.of_unit(unit)])

    @functools.cached_property
    def _common_key(self) -> str:
        job, writer = self._plan.job, self._plan.writer
        # What these two files say is in the episodes and the steps.
        tables = {str(Path(name)) for name in (job.describe.tasks, job.choose.edits) if name}
        shared = {path: own for path, own in self.shared.items() if path not in tables}
        return self._digest([settings_digest(job, self._plan.sources), getattr(writer, "settings", writer), shared])

    @functools.cached_property
    def _source_keys(self) -> list[str]:
        return [self._digest(replace(source.without_listing(), number_offset=0)) for source in self._plan.sources]

    def _digest(self, value: object) -> str:
        """Hash what a worker would be sent. Equal values may pickle differently, which only costs their reuse."""
        pickler = _WithoutNumbers if self._plan.job.to.startswith("lerobot") else pickle.Pickler
        pickler(buffer := io.BytesIO()).dump(value)
        return hashlib.sha256(buffer.getvalue()).hexdigest()[:24]


class _WithoutNumbers(pickle.Pickler):
    """Deleting a file may renumber the episodes after it. A LeRobot unit's files do not hold those numbers."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, EpisodeRef):
            return tuple, ([getattr(value, spec.name) for spec in fields(value) if spec.name != "number"],)
        return NotImplemented
