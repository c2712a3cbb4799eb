"""Writes each episode's numbers as episode_<n>.csv, and the episodes' tasks and fields as episodes.json."""

import csv
import json
import math
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from robodata.extend import Episode, Job, Progress, Report, Schema, Sizing, Source, Written, parse_options


@dataclass(frozen=True)
class Options:
    """What `--to-option` takes."""

    digits: int | None = None  # significant digits; unless given, each number is written exactly


def prepare(sources: list[Source], job: Job, report: Report) -> tuple[list[Source], "SheetWriter"]:
    """Runs once, before the work. The sources share one schema."""
    schema = sources[0].schema
    numbers = {key: feature for key, feature in schema.features.items() if feature.numeric}
    if others := [key for key in schema.entries if key not in numbers]:
        report.notice(f"a sheet holds only numbers, so these are left out: {', '.join(others)}")
    options = parse_options(job.export.to_option, Options)
    return sources, SheetWriter(Schema(numbers, {}, schema.fps, schema.robot), options)


@dataclass(frozen=True)
class SheetWriter:
    """The settings of one output. It is sent to the workers."""

    schema: Schema
    options: Options

    def heading(self) -> list[str]:
        features = self.schema.features.items()
        return [f"{key}.{column}" for key, feature in features for column in range(math.prod(feature.shape))]

    def sizing(self) -> Sizing:
        return Sizing(seconds_per_frame=1e-4, bytes_per_frame=12 * len(self.heading()), worker_bytes=150 << 20)

    def unit(self, folder: Path) -> "SheetUnit":
        return SheetUnit(self, folder)

    def finalize(self, units: Iterable[Written], frames: int, out: Path, report: Report) -> None:
        """Runs once, after the work. Only now are the episodes' numbers known."""
        episodes: list[dict[str, Any]] = []
        for unit in units:
            for at, about in enumerate(unit.data):
                shutil.copyfile(unit.folder / f"{at}.csv", out / f"episode_{len(episodes)}.csv")
                episodes.append(about)
        (out / "episodes.json").write_text(json.dumps(episodes), encoding="utf-8")


@dataclass
class SheetUnit:
    """Writes a few episodes into a folder of their own, in a worker."""

    writer: SheetWriter
    folder: Path
    episodes: list[dict[str, Any]] = field(default_factory=list)

    def add(self, episode: Episode, progress: Progress) -> Episode:
        columns = [episode.columns[key].reshape(episode.length, -1).tolist() for key in self.writer.schema.features]
        digits = self.writer.options.digits
        with (self.folder / f"{len(self.episodes)}.csv").open("w", newline="", encoding="utf-8") as file:
            sheet = csv.writer(file)
            sheet.writerow(self.writer.heading())
            for parts in zip(*columns):
                sheet.writerow(f"{value:.{digits}g}" if digits else value for part in parts for value in part)
        self.episodes.append({**episode.ref.fields, "tasks": list(dict.fromkeys(episode.tasks))})
        return episode

    def close(self) -> list[dict[str, Any]]:
        """What this returns reaches `finalize` as `unit.data`."""
        return self.episodes
