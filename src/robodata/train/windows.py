"""Cuts the samples at given steps out of an episode."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from robodata.errors import DataError
from robodata.train.catalog import Catalog, Entry
from robodata.train.pictures import Decoding, Picture, View
from robodata.train.settings import Settings

Sample = dict[str, Any]

_RUN_STEPS = 4  # the fewest steps that are decoded together
_LONGEST_RUN = 32
_OVERHEAD_BYTES = 2048  # the Python objects around an episode or a sample


@dataclass(frozen=True, slots=True)
class Draft:
    """A sample that still shares its pictures with its neighbours, which is how it waits in the shuffle buffer."""

    values: Sample
    pictures: dict[str, list[Picture]]

    @property
    def own_bytes(self) -> int:
        return _OVERHEAD_BYTES + sum(getattr(value, "nbytes", 0) for value in self.values.values())

    def finish(self) -> Sample:
        """The sample, in memory that no other sample has, so that it can be augmented in place."""
        sample = {k: torch.from_numpy(v) if isinstance(v, np.ndarray) else v for k, v in self.values.items()}
        for key, frames in self.pictures.items():
            stack = np.stack(frames) if isinstance(frames[0], np.ndarray) else torch.stack(frames)
            sample[key] = stack if key.startswith("video") else stack[0]
        return sample


class OpenEpisode:
    def __init__(self, catalog: Catalog, entry: Entry, settings: Settings, decoding: Decoding) -> None:
        self._catalog, self._entry, self._settings = catalog, entry, settings
        self._views = [View(source, decoding) for source in catalog.pictures(entry)]
        self.nbytes = _OVERHEAD_BYTES + sum(view.nbytes for view in self._views)

    def runs(self, steps: np.ndarray) -> list[np.ndarray]:
        """Rising steps in short runs that are cheap to decode together: whole GOPs, and no shorter than a window."""
        if not self._views:
            return np.split(steps, len(steps))
        keys = self._views[0].keyframes
        gop = max(1, int(np.median(np.diff(keys)))) if len(keys) > 1 else _LONGEST_RUN
        least = max(_RUN_STEPS, self._settings.history_len if self._settings.input_modality == "video" else 1)
        span = min(-(-least // gop) * gop, max(_LONGEST_RUN, least))
        return np.split(steps, np.flatnonzero(np.diff((steps - keys[0]) // span)) + 1)

    def drafts(self, steps: np.ndarray) -> list[Draft]:
        settings, entry, statistics = self._settings, self._entry, self._catalog.statistics
        rows, last = self._catalog.rows.array[entry.start :][: entry.ref.length], entry.ref.length - 1
        # Each window reaches from t - H to t + F - 1; the states are those from t - H + 1 to t.
        history = settings.history_len
        wanted = steps[:, None] + np.arange(-history, settings.future_len)
        held = np.clip(wanted, 0, last)
        real, seen = held == wanted, slice(1, history + 1)
        actions = np.where(real[..., None], statistics.action.normalize(rows["action"][held]), 0).astype(np.float32)
        windows = {
            "proprioception": statistics.state.normalize(rows["state"][held[:, seen]]).astype(np.float32),
            "history_actions": actions[:, :history],
            "future_actions": actions[:, history:],
            "proprioception_mask": real[:, seen],
            "history_mask": real[:, :history],
            "future_mask": real[:, history:],
        }
        pictures = self._pictures(steps, held[:, seen])
        drafts = []
        for at, step in enumerate(steps.tolist()):
            values: Sample = {key: window[at].copy() for key, window in windows.items()}
            text = self._catalog.texts[rows["text"][step]]
            values.update(instruction=text, episode_index=entry.ref.number, frame_index=step)
            drafts.append(Draft(values, {key: frames[at] for key, frames in pictures.items()}))
        return drafts

    def _pictures(self, steps: np.ndarray, history: np.ndarray) -> dict[str, list[list[Picture]]]:
        """By key, the frames of each step. One that several steps or keys need is decoded once."""
        settings, last = self._settings, self._entry.ref.length - 1
        found = {}
        for suffix, key, view in zip(("", "_wrist"), self._catalog.cameras, self._views):
            shown = history if settings.input_modality == "video" else steps[:, None]
            wanted = {settings.input_modality + suffix: shown}
            if settings.load_future_image and not suffix:
                ahead = settings.future_len if settings.future_image_mode == "horizon" else last
                wanted["future_image"] = np.minimum(steps + ahead, last)[:, None]
            frames = np.unique(np.concatenate(list(wanted.values()), axis=None))
            decoded = dict(zip(frames.tolist(), view.read(frames)))
            camera = self._catalog.source.schema.cameras[key]
            for frame, picture in decoded.items():
                if (shape := tuple(picture.shape)) != (camera.height, camera.width, 3):
                    cause = f"image {frame} of {key} has shape {shape}, not {(camera.height, camera.width, 3)}"
                    raise DataError.at(self._catalog.source.where(self._entry.ref), cause)
            for name, numbers in wanted.items():
                found[name] = [[decoded[frame] for frame in row] for row in numbers.tolist()]
        return found
