"""The `--src-option` keys of `--src ros`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from robodata.errors import UsageError
from robodata.readers.streams import SyncOptions


@dataclass(frozen=True)
class Options(SyncOptions):
    clock: Literal["auto", "header", "log"] = "auto"
    episode_gap: float | None = None  # seconds of silence that end an episode
    marker: str | None = None  # the topic, or a field of it, that starts and ends episodes
    msgs: tuple[str, ...] = ()  # .msg and .idl files, or folders of them

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.episode_gap is not None and not 0 < self.episode_gap < 1e9:
            raise UsageError(f"the option episode_gap takes a number of seconds above 0, not {self.episode_gap:g}")
        if self.episode_gap is not None and self.marker:
            raise UsageError("the options episode_gap and marker both divide a bag into episodes; give one")
