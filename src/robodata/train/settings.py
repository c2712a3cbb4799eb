"""The arguments that both datasets take."""

from __future__ import annotations

import numbers
import operator
import os
import reprlib
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import torch

from robodata.episode import ACTION, STATE
from robodata.errors import UsageError, unknown
from robodata.options import Describe
from robodata.train.normalize import Statistics

_CHOICES = {
    "input_modality": ("image", "video", "none"),
    "view_mode": ("multi", "single"),
    "future_image_mode": ("horizon", "last"),
    "normalization": ("min_max", "quantile", "none"),
    "decoder": ("auto", "torchcodec", "pyav"),
    "on_error": ("raise", "skip"),
}
_KINDS: dict[str, tuple[Any, str]] = {
    "path": (str | os.PathLike, "one dataset (`robodata merge` joins several)"),
    "describe": (Describe, "a robodata.Describe"),
    "share_statistics": (bool | None, "True, False or None"),
    "statistics": (Statistics | None, "another dataset's .statistics, or the result of Statistics.load"),
    "split": (str | None, 'names, such as "train" or "train,val"'),
}


def check_whole(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}")


@dataclass(eq=False, repr=False)
class Settings:
    path: str | os.PathLike[str]
    _: KW_ONLY
    # What a sample holds.
    history_len: int = 8
    future_len: int = 8
    input_modality: Literal["image", "video", "none"] = "image"
    view_mode: Literal["multi", "single"] = "multi"
    load_future_image: bool = False
    future_image_mode: Literal["horizon", "last"] = "horizon"
    # Where it comes from.
    camera: str | None = None
    wrist_camera: str | None = None
    state_key: str = STATE
    action_key: str = ACTION
    describe: Describe = field(default_factory=Describe)
    # How its numbers are mapped.
    normalization: Literal["min_max", "quantile", "none"] = "min_max"
    share_statistics: bool | None = None
    statistics: Statistics | None = None
    # Which samples there are.
    full_sequence: bool = False
    split: str | None = None
    episodes: Collection[int] | None = None
    length: int | None = None
    seed: int = 0
    # How they are read.
    decoder: Literal["auto", "torchcodec", "pyav"] = "auto"
    device: str | torch.device = "cpu"
    buffer_bytes: int = 256 << 20
    on_error: Literal["raise", "skip"] = "raise"

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise unknown(name, str(getattr(self, name)), choices)
        for name, least in {"history_len": 1, "future_len": 1, "seed": 0, "buffer_bytes": 0}.items():
            check_whole(name, getattr(self, name), least)
        if self.length is not None:
            check_whole("length", self.length, 1)
        for name, (kind, wording) in _KINDS.items():
            if not isinstance(value := getattr(self, name), kind):
                raise UsageError(f"{name} takes {wording}, not {reprlib.repr(value)}")
        if self.episodes is not None:
            try:
                self.episodes = frozenset(map(operator.index, self.episodes))
            except TypeError:
                given = reprlib.repr(self.episodes)
                raise UsageError(f"episodes takes numbers, such as range(10) or [0, 2], not {given}") from None
        if self.load_future_image and self.input_modality == "none":
            raise UsageError('load_future_image needs a camera, and input_modality="none" reads none')
        if self.wrist_camera is not None and self.view_mode == "single":
            raise UsageError('wrist_camera does not apply with view_mode="single"; name the one view with camera=')
