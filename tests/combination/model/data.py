"""The model's records: commands, datasets and refusals."""

from dataclasses import dataclass, field, replace

import numpy as np

STATE, ACTION, DONE = "observation.state", "action", "next.done"
SUBTASKS = "language_persistent"  # in the model, a column of the text that holds at each frame, or ""
CAMERA_PREFIX = "observation.images."
NS = 10**9


class Refusal(Exception):
    """The command must fail and write nothing. Its message must name the flag at fault, or one that settles it."""

    def __init__(self, reason, culprit=None, remedies=()):
        super().__init__(reason)
        self.culprit, self.remedies = culprit, remedies


@dataclass(frozen=True)
class Command:
    verb: str
    sources: tuple[str, ...]
    output: str
    options: dict  # values by flag; `running.spell` turns them into arguments
    # ISR is judged by its invariants, so the model is told which frames it kept, by `Episode.origin`.
    isr_frames: dict | None = None
    val_origins: frozenset | None = None  # likewise for --val: the episodes that ended in the split val

    def get(self, flag, default=None):
        return self.options.get(flag, default)


@dataclass(frozen=True)
class Camera:
    size: tuple[int, int]  # width and height
    storage: str  # "raw" outside LeRobot; else "images" or the name of a codec


@dataclass(frozen=True)
class Stream:
    """What a raw recording holds of one feature or camera."""

    times: np.ndarray  # in nanoseconds
    values: np.ndarray
    rate: float
    log_delay: int  # how many nanoseconds after its time a bag logs each sample


@dataclass(frozen=True)
class Episode:
    number: int
    columns: dict[str, np.ndarray]  # each (frames, width)
    images: dict[str, np.ndarray]  # the colours of the cells of each frame's stamp, which spell its number
    tasks: np.ndarray  # one text a frame
    split: str = "train"
    fields: dict = field(default_factory=dict)
    origin: tuple[str, int] | None = None  # the dataset and episode that the last command took it from
    positions: np.ndarray | None = None  # of each frame in that episode
    recording: str = ""  # the source that it came from at the start of the chain
    may_be_shorter: bool = False  # ISR has thinned it, and the model has not been told how
    streams: dict[str, Stream] = field(default_factory=dict)  # if any, the frames depend on the command that reads it

    def __len__(self):
        return len(self.tasks)


@dataclass(frozen=True)
class Dataset:
    name: str
    format: str  # as --src and --to call it
    fps: float | None
    robot: str | None
    features: dict[str, tuple[str, ...] | None]  # the column names of each feature, if it has them
    cameras: dict[str, Camera]
    episodes: tuple[Episode, ...]
    # "targets" or "deltas". "unmarked" actions hold deltas, but the files do not say so and robodata must guess.
    actions: str = "targets"

    @property
    def keys(self):
        return [*self.features, *self.cameras]

    @property
    def estimates_lengths(self):
        return self.format.startswith(("rlds", "ros"))

    @property
    def has_streams(self):
        return bool(self.episodes[0].streams)

    def map(self, change, **changes):
        """Return the dataset with `change` applied to each episode."""
        return replace(self, episodes=tuple(map(change, self.episodes)), **changes)

    def filter(self, keep):
        return replace(self, episodes=tuple(filter(keep, self.episodes)))

    def as_source(self):
        """npz files are read in the order of their numbers, whichever was written first."""
        episodes = sorted(self.episodes, key=lambda e: e.number) if self.format == "npz" else self.episodes
        listed = replace(self, episodes=tuple(episodes))
        return listed.map(lambda e: replace(e, origin=(self.name, e.number), positions=np.arange(len(e), dtype=float)))


def gripper_columns(names):
    return [at for at, name in enumerate(names or ()) if "gripper" in name]
