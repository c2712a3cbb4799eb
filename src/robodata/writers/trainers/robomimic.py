"""One HDF5 file of demonstrations, as robomimic reads it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from robodata.episode import ACTION, STATE, Episode, Schema, Source, rate_number
from robodata.errors import Report
from robodata.format_options import parse_options
from robodata.formats.layout_file import Layout
from robodata.formats.trainers import ROBOMIMIC_FILE, TASK_KEY
from robodata.options import Job, flag
from robodata.writers import Needs, Writer
from robodata.writers.exports import dataset_name
from robodata.writers.trainers import guide, hdf5
from robodata.writers.trainers.arrays import ArrayWriter, Images, Staged, fit_sources, keys_table_rows, stored_keys
from robodata.writers.trainers.cameras import colour_keys
from robodata.writers.trainers.requirements import has_vectors

_SCALARS = {"rewards": ("next.reward", "reward"), "dones": ("next.done", "done")}
_TAKEN = ("states", "next_obs", *_SCALARS, TASK_KEY)
_GYM = 2  # the type of environment for which robomimic imports no simulator
_VALID = "valid"


@dataclass(frozen=True)
class Options:
    compress: bool = flag("Compress the images with gzip. Training reads them more slowly.", "BOOL", False)


def needs(job: Job) -> Needs:
    return Needs(rate=False, settings=("name",), verifiable=True, handles_splits=True)


def prepare(sources: list[Source], job: Job, report: Report) -> tuple[list[Source], Writer]:
    options, name = parse_options(job.export.to_option, Options), guide.plain(dataset_name(sources, job))
    sources, schema = fit_sources(sources, job, report)
    has_vectors(sources[0], [ACTION], job, report)
    layout = Layout("robomimic", ROBOMIMIC_FILE, schema, _keys(schema), fillers=("next.reward*", "next.done*"))
    if not any(key.startswith("obs/") for key in layout.keys.values()):
        report.warn("there is no observation, and robomimic needs one to train")
    if not options.compress:
        hdf5.note_size(sources, layout, report)
    return sources, ArrayWriter.of(_Robomimic(layout, name, options.compress), sources, job, hdf5.RAW_BYTES_A_PIXEL)


def _keys(schema: Schema) -> dict[str, str]:
    fixed = {ACTION: "actions", STATE: "obs/state"}
    scalars = {name for name, feature in schema.features.items() if feature.numeric and feature.shape == (1,)}
    for key, names in _SCALARS.items():
        fixed.update(dict.fromkeys([name for name in names if name in scalars][:1], key))
    return stored_keys(schema, fixed, ("obs/", "obs/", ""), _TAKEN)


@dataclass(frozen=True)
class _Robomimic:
    layout: Layout
    name: str
    compress: bool

    def write(self, episode: Episode, images: Images, path: Path) -> None:
        with h5py.File(path, "w", locking=False) as file:
            demo = file.create_group("demo")
            demo.attrs["num_samples"] = episode.length
            demo.require_group("obs")
            hdf5.write_episode(demo, episode, images, self.layout, self.compress, _SCALARS)
            # robomimic's configs load these two, even where they are not used.
            fillers = {
                "rewards": np.zeros(episode.length, np.float32),
                "dones": np.arange(episode.length) == episode.length - 1,
            }
            demo.update({key: values for key, values in fillers.items() if key not in demo})

    def assemble(self, episodes: Sequence[Staged], out: Path, report: Report) -> str:
        masks: dict[str, list[str]] = {}
        with h5py.File(out / ROBOMIMIC_FILE, "w", locking=False) as file:
            data = file.create_group("data")
            data.attrs["total"] = sum(episode.length for episode in episodes)
            data.attrs["env_args"] = json.dumps(self._env_args())
            for number, episode in enumerate(episodes):
                with h5py.File(episode.path, "r", locking=False) as staged:
                    staged.copy("demo", data, f"demo_{number}")
                mask = _VALID if episode.split in ("val", "validation") else guide.plain(episode.split)
                masks.setdefault(mask, []).append(f"demo_{number}")
            for mask, demos in masks.items():
                file[f"mask/{mask}"] = np.array(demos, bytes)
        table = guide.table(("key", "feature", "form"), keys_table_rows(self.layout))
        return guide.fill("robomimic.md", config=json.dumps(self._config(list(masks)), indent=4), table=table)

    def _env_args(self) -> dict[str, Any]:
        fps = self.layout.schema.fps
        return {"env_name": self.name, "type": _GYM, "env_kwargs": {"control_freq": rate_number(fps)} if fps else {}}

    def _config(self, masks: Sequence[str]) -> dict[str, Any]:
        """Return the settings that differ from those of robomimic's behaviour cloning."""
        schema, keys = self.layout.schema, self.layout.keys
        vectors = [key for key, f in schema.features.items() if f.numeric and len(f.shape) == 1]
        used = [STATE] if STATE in vectors else [key for key in vectors if keys[key].startswith("obs/")]
        low_dim, rgb = ([keys[key].removeprefix("obs/") for key in own] for own in (used, colour_keys(schema)))
        validates = {"train", _VALID} <= set(masks)
        return {
            "algo_name": "bc",
            "experiment": {
                "name": self.name,
                "validate": validates,
                "render_video": False,
                "rollout": {"enabled": False},
            },
            "train": {
                "hdf5_filter_key": "train" if "train" in masks else None,
                "hdf5_validation_filter_key": _VALID if validates else None,
                "hdf5_cache_mode": "low_dim",
                "action_config": {"actions": {"normalization": "min_max"}},
            },
            "observation": {"modalities": {"obs": {"low_dim": low_dim, "rgb": rgb}}},
        }
