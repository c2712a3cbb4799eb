"""Writes LeRobot v2.1, and then openpi's statistics from the rows that the units hold."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from robodata.episode import Schema
from robodata.errors import Report
from robodata.formats.lerobot import from_arrow
from robodata.formats.trainers import NORM_STATS, NORM_STATS_SETTINGS, NormSettings
from robodata.writers import Sizing, UnitWriter, Written
from robodata.writers.files import write_json
from robodata.writers.lerobot.prepare import LeRobotWriter
from robodata.writers.lerobot.unit import ROWS
from robodata.writers.trainers.openpi.norm_stats import Rows, norm_stats
from robodata.writers.trainers.openpi.presets import adapted_to_pi

_Unit = tuple[Path, np.ndarray]  # its folder, and the lengths of its episodes


@dataclass(frozen=True)
class OpenpiWriter:
    lerobot: LeRobotWriter
    settings: NormSettings

    @property
    def schema(self) -> Schema:
        return self.lerobot.schema

    def sizing(self) -> Sizing:
        return self.lerobot.sizing()

    def unit(self, folder: Path) -> UnitWriter:
        return self.lerobot.unit(folder)

    def finalize(self, units: Iterable[Written], frames: int, out: Path, report: Report) -> None:
        seen: list[_Unit] = []

        def remembered() -> Iterator[Written]:
            for unit in units:
                seen.append((unit.folder, np.array([episode["length"] for episode in unit.episodes])))
                yield unit

        self.lerobot.finalize(remembered(), frames, out, report)
        stats = norm_stats(partial(self._rows, seen), self.settings.horizon, self.settings.delta)
        write_json(out / NORM_STATS, {"norm_stats": stats, NORM_STATS_SETTINGS: asdict(self.settings)})
        _warn_of_constant_columns(stats, report)

    def _rows(self, units: Sequence[_Unit]) -> Iterator[Rows]:
        for folder, lengths in units:
            with pa.OSFile(str(folder / ROWS)) as file:
                reader = pa.ipc.open_file(file)
                for batch in map(reader.get_batch, range(reader.num_record_batches)):
                    episodes = int(np.searchsorted(np.cumsum(lengths), len(batch))) + 1
                    yield Rows(*self._vectors(batch), lengths[:episodes])
                    lengths = lengths[episodes:]

    def _vectors(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        keys = (*self.settings.state, self.settings.action)
        *parts, action = (from_arrow(batch[key], self.schema.features[key].shape) for key in keys)
        state = np.concatenate(parts, axis=1)
        return adapted_to_pi(state, action) if self.settings.adapt_to_pi else (state, action)


def _warn_of_constant_columns(stats: Mapping[str, Mapping[str, list[float]]], report: Report) -> None:
    for key, figures in stats.items():
        triples = enumerate(zip(figures["q01"], figures["q99"], figures["std"]))
        if columns := [str(at) for at, (low, high, std) in triples if low == high and std > 1e-9]:
            report.warn(
                f"in {NORM_STATS}, q01 equals q99 for {key}[{', '.join(columns)}], whose few other values "
                "become huge when pi0.5 or pi0-FAST normalises them; widen that range in the file"
            )
