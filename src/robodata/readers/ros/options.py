"""The `--src-option` keys of `--src ros`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from robodata.errors import UsageError
from robodata.options import flag
from robodata.readers.streams import SyncOptions


@dataclass(frozen=True)
class Options(SyncOptions):
    clock: Literal["auto", "header", "log"] = flag(
        "Use the messages' header stamps, or the recorder's log times.", None, "auto"
    )
    episode_gap: float | None = flag("Start a new episode after this much silence.", "SECONDS", None)
    marker: str | None = flag("The topic, or field of one, that starts and ends episodes.", "TOPIC", None)
    msgs: tuple[str, ...] = flag("A .msg or .idl file that defines message types, or a folder of them.", "PATH", ())

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.episode_gap is not None and not 0 < self.episode_gap < 1e9:
            raise UsageError(f"the option episode_gap takes a number of seconds above 0, not {self.episode_gap:g}")
        if self.episode_gap is not None and self.marker:
            raise UsageError("the options episode_gap and marker both divide a bag into episodes; give one")
