"""The options of a job, in groups. Each field is also a command-line flag: `min_frames` is `--min-frames`."""

from __future__ import annotations

import dataclasses
import numbers
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from robodata.errors import UsageError, unknown

MAX_SIDE = 8192  # of an image, in pixels
MIN_FPS, MAX_FPS = 0.001, 100_000
_MAX_COUNT = 10**9
NO_TRANSFORM = "none"  # a value of --transform: with --into, the recorded ones are not followed

# By a flag's metavar.
_JOINED_BY = {"LIST": ",", "NAMES": ",", "COLUMNS": ",", "WxH": "x"}
_MAY_BE_PATHS = ("FILE", "DIR", "PATH", "MODEL", "FEATURE=KEY", "SOURCE:OPTION=VALUE")


def flag(
    help: str,
    metavar: str | None = None,
    default: Any = None,
    *,
    choices: tuple[str, ...] = (),
    least: float | None = None,
    most: float = _MAX_COUNT,
    positive: bool = False,
) -> Any:
    """A field with its help text and the values that it accepts."""
    limits = {"choices": choices, "least": least, "most": most, "positive": positive}
    return field(default=default, metadata={"help": help, "metavar": metavar or "|".join(choices) or None, **limits})


def _rate_flag(help: str, default: float | None = None) -> Any:
    return flag(help, "FPS", default, positive=True, least=MIN_FPS, most=MAX_FPS)


def flag_name(field_name: str) -> str:
    return "--" + field_name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Group:
    """Checks the values of a group against its fields, whether they came from the command line, Python or JSON."""

    def __post_init__(self) -> None:
        for spec in dataclasses.fields(self):
            object.__setattr__(self, spec.name, _checked(getattr(self, spec.name), spec))


def _checked(value: Any, spec: dataclasses.Field[Any]) -> Any:
    """Return the value as the plain type of its field, or raise `UsageError`."""
    kind = str(spec.type).removesuffix(" | None")
    if kind == "tuple[str, ...]":
        items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value] * (value is not None)
        return tuple(_text(item, spec) for item in items)
    if value is None:
        return spec.default
    if kind == "bool":
        return bool(value)
    return _text(value, spec) if kind == "str" else _number(value, kind, spec)


def _text(value: Any, spec: dataclasses.Field[Any]) -> str:
    """From Python, a list may stand for "0,1,2" and a pair for "80x60"."""
    name, metavar, choices = flag_name(spec.name), spec.metadata["metavar"], spec.metadata["choices"]
    if isinstance(value, (str, os.PathLike)):
        text = os.fspath(value)
    elif isinstance(value, numbers.Number):
        text = str(value)
    elif metavar in _JOINED_BY and isinstance(value, Iterable):
        text = _JOINED_BY[metavar].join(map(str, value))
    else:
        raise UsageError(f"{name} takes text ({metavar}), not {value!r}")
    if choices and text not in choices:
        raise unknown(f"{name} value", text, choices)
    if metavar not in _MAY_BE_PATHS and re.search("[\ud800-\udfff]", text):
        raise UsageError(f"{name} is not UTF-8 text: {os.fsencode(text)!r}. Set your terminal or script to UTF-8")
    return text


def _number(value: Any, kind: str, spec: dataclasses.Field[Any]) -> int | float:
    name, least, most = flag_name(spec.name), spec.metadata["least"], spec.metadata["most"]
    if not isinstance(value, numbers.Real):
        raise UsageError(f"{name} takes a number, not {value!r}")
    number: Any = value
    if spec.metadata["positive"] and not number > 0:
        raise UsageError(f"{name} must be above 0, not {value}")
    if least is not None and not number >= least:
        raise UsageError(f"{name} must be at least {least}, not {value}")
    if not number <= most:
        raise UsageError(f"{name} must be at most {most:,}")
    if kind == "int" and number != int(number):
        raise UsageError(f"{name} takes a whole number, not {value}")
    return int(number) if kind == "int" or isinstance(value, numbers.Integral) else float(number)


@dataclass(frozen=True, kw_only=True)
class Describe(Group):
    """What the source's files do not say about themselves."""

    src: str | None = flag(
        "Source format, if it is not detected. `robodata formats` lists them.",
        "FORMAT",
    )
    task: str | None = flag("Task text of the episodes. Those that --tasks names keep the text given there.", "TEXT")
    tasks: str | None = flag("CSV or JSON file of task texts, by folder, file, episode number or old text.", "FILE")
    robot: str | None = flag("Robot type to record in the output.", "NAME")
    src_fps: float | None = _rate_flag(
        "Frame rate of a source that states none. It replaces a stated rate, and changes no frame."
    )
    color: str | None = flag("Channel order of the source's images.", choices=("rgb", "bgr"))
    orient: str | None = flag(
        "Set images upright: flip top to bottom, rotate by 180 degrees, or keep as stored.",
        choices=("flip", "rotate", "keep"),
    )
    map: tuple[str, ...] = flag(
        "Build a feature from keys of the source. Example: state=qpos+gripper. Also takes a TOML file. Repeatable.",
        "FEATURE=KEY",
        (),
    )
    src_option: tuple[str, ...] = flag(
        "Option of the source format. `robodata formats FORMAT` lists them. Repeatable.", "KEY=VALUE", ()
    )


@dataclass(frozen=True, kw_only=True)
class Choose(Group):
    """Which episodes and features to write."""

    episodes: str | None = flag("Episodes to keep, such as 0-9,12.", "LIST")
    exclude: str | None = flag("Episodes to leave out, such as 3,7-9.", "LIST")
    max_episodes: int | None = flag("Keep only the first N episodes.", "N", least=1)
    min_frames: int = flag("Leave out episodes with fewer frames. They are counted after resampling.", "N", 1, least=1)
    split: str | None = flag("Splits to keep, such as train.", "NAMES")
    cameras: str | None = flag("Cameras to keep, such as top,wrist; or none.", "NAMES")
    drop: tuple[str, ...] = flag("Leave out a feature or camera; * matches any text. Repeatable.", "KEY", ())
    rename: tuple[str, ...] = flag("Rename a feature or camera. Repeatable.", "OLD=NEW", ())
    common_features: bool = flag("Keep only features that every episode has.", default=False)
    edits: str | None = flag("CSV file that cuts, splits, labels or drops episodes.", "FILE")
    only_success: bool = flag("Keep only the episodes marked as a success.", default=False)
    val: float | None = flag(
        "Make a validation split, balanced by task. Give a share, such as 0.1, or a number of episodes.",
        "SHARE",
        positive=True,
    )
    val_seed: int = flag("Seed of the draw that --val makes.", "N", 0, least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.val is not None and self.val > 1 and self.val % 1:
            raise UsageError(f"--val takes a share below 1 or a whole number of episodes, not {self.val:g}")


@dataclass(frozen=True, kw_only=True)
class Change(Group):
    """Changes to values and cameras, the rate of the output, and how its images are stored."""

    transform: tuple[str, ...] = flag(
        "Change values or a camera. Examples: 'action[0:5]=deg2rad', 'top=resize(224,224)'. Repeatable; in order. "
        "With --into, none keeps a new source from getting the transforms that the dataset recorded.",
        "KEY[COLUMNS]=OP,OP",
        (),
    )
    per_source: tuple[str, ...] = flag(
        "Give one source an option of its own. It can be transform, rename, task, or another that describes a "
        "source. Example: 'old/:transform=action=deg2rad'. Repeatable.",
        "SOURCE:OPTION=VALUE",
        (),
    )
    fps: float | None = _rate_flag("Resample to this frame rate.")
    size: str | None = flag("Scale every image to this size.", "WxH")
    codec: str | None = flag(
        "Video codec: av1, h264, hevc or any FFmpeg encoder. Default: a video keeps its own, and images become av1.",
        "NAME",
    )
    crf: float | None = flag("Encoder quality; lower is better and gives larger files.", "N", least=0)
    preset: str | None = flag("Encoder speed preset.", "NAME")
    gop: int | None = flag("Frames from one keyframe to the next. Default for encoded video: 2.", "N", least=1)
    images: bool = flag(
        "Store images in the tables instead of in videos. --codec turns them into video again.", default=False
    )
    depth: bool = flag("Also write depth cameras, losslessly.", default=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size is not None and not re.fullmatch(r"[1-9]\d{0,4}[xX][1-9]\d{0,4}", self.size):
            raise UsageError(f"--size takes width x height, such as 320x240, not {self.size!r}")
        if max(self.dimensions or (0, 0)) > MAX_SIDE:
            raise UsageError(f"--size {self.size} is over the limit of {MAX_SIDE:,} pixels a side")
        if self.images and self.sets_encoder:
            raise UsageError("--images writes no video, so --codec, --crf, --preset and --gop do not apply")

    @property
    def dimensions(self) -> tuple[int, int] | None:
        """`size` as (width, height)."""
        if self.size is None:
            return None
        width, height = self.size.lower().split("x")
        return int(width), int(height)

    @property
    def own_transforms(self) -> tuple[str, ...]:
        """`transform` without the word none."""
        return tuple(text for text in self.transform if text != NO_TRANSFORM)

    @property
    def sets_encoder(self) -> bool:
        return any(value is not None for value in (self.codec, self.crf, self.preset, self.gop))


@dataclass(frozen=True, kw_only=True)
class Arms(Group):
    """How frames are chosen within an episode."""

    arm: tuple[str, ...] = flag(
        "Method of choosing frames, such as isr_keep40. One of isr_d<D>, isr_keep<percent>, arc_d<D>, stride_<N>, "
        "speed_<factor>, idle or trim. In resample, each --arm gives one output.",
        "ARM",
        (),
    )
    lambda_acc: float = flag("Weight of acceleration in ISR's distance.", "W", 0.01, least=0)
    lambda_dist: float = flag("Weight of displacement in ISR's distance.", "W", 1.0, least=0)
    idle_eps: float = flag("Largest change of the action that counts as idle.", "EPS", 0.01, least=0)
    motion: str | None = flag(
        "Feature whose motion is measured. Written KEY, KEY[0:3] or KEY[x,y,z]. Default: observation.state.", "KEY"
    )
    gripper: str | None = flag("Gripper columns, by name or number; or none. Default: found by name.", "COLUMNS")
    actions: str = flag(
        "What to do with the actions of dropped frames. keep suits targets; sum adds up deltas; next-state replaces "
        "each action with the next kept state.",
        default="keep",
        choices=("keep", "sum", "next-state"),
    )
    no_blend: bool = flag("Take the nearest frame instead of blending two.", default=False)
    keeps: str | None = flag("Folder of keep-plans (lists of kept frames), with one subfolder for each arm.", "DIR")
    trajs: str | None = flag("Folder of npz trajectories that the keep-plans refer to.", "DIR")
    plot: str | None = flag("Plot the motion, with the kept frames marked.", "FILE")


@dataclass(frozen=True, kw_only=True)
class Export(Group):
    """Settings that belong to one output format."""

    name: str | None = flag("Dataset name. Default: the source's.", "NAME")
    max_frames: int = flag("robometer: most frames in a clip, or -1 for all.", "N", 64, least=-1)
    playback_fps: float = _rate_flag("robometer: playback rate of the clips.", 10.0)
    text_model: str = flag("robometer: sentence model or folder.", "MODEL", "sentence-transformers/all-MiniLM-L6-v2")
    encoder: str = flag("tokens: image encoder.", default="magvit", choices=("raw", "magvit", "temporalvae"))
    weights: str | None = flag("tokens: the encoder's checkpoint or model folder.", "PATH")
    no_quantize: bool = flag("tokens: write latents instead of tokens.", default=False)
    original_res: bool = flag("tokens: do not scale and crop to 256x256.", default=False)
    device: str | None = flag("tokens: torch device. Default: cuda if there is one.", "DEVICE")
    holdout: str | None = flag("tokens: write only this side of the split.", choices=("train", "val"))
    val_episodes: int | None = flag("tokens: number of episodes held out for val.", "N", least=1)
    to_option: tuple[str, ...] = flag(
        "Option of the output format. `robodata formats FORMAT` lists them. Repeatable.", "KEY=VALUE", ()
    )


@dataclass(frozen=True, kw_only=True)
class Run(Group):
    """How the work is done. None of this changes an episode that is written."""

    workers: int | None = flag(
        "Largest number of worker processes. It is lowered to fit the cores and memory.", "N", least=1
    )
    encoder_threads: int = flag("Encoder threads in each worker.", "N", 1, least=1, most=1024)
    shard: str | None = flag("Do only part K of N, counted from 0. Run `robodata finalize` once all have ended.", "K/N")
    executor: str = flag("Where the work runs.", default="local", choices=("local", "ray"))
    ray_address: str | None = flag("Ray cluster to join. Default: start a local one.", "ADDRESS")
    on_error: str = flag("Stop at a bad episode, or skip it.", default="stop", choices=("stop", "skip"))
    dry_run: bool = flag("Print the plan and write nothing.", default=False)
    overwrite: bool = flag("Replace an existing output, once the new one is complete.", default=False)
    verify: bool = flag("Check the output against its sources. If the check fails, nothing is written.", default=False)
    video_file_mb: float = flag("Size at which a new video file is started.", "MB", 200.0, positive=True)
    data_file_mb: float = flag("Size at which a new table file is started.", "MB", 100.0, positive=True)


GROUPS: dict[str, type[Group]] = {
    "describe": Describe,
    "choose": Choose,
    "change": Change,
    "arms": Arms,
    "export": Export,
    "run": Run,
}


@dataclass(frozen=True)
class UserFunction:
    """A function of an episode, given from Python. Its code cannot be compared, so no run reuses another's work."""

    call: Callable[..., Any]
    run: str = field(default_factory=lambda: os.urandom(8).hex())

    @property
    def name(self) -> str:
        return str(getattr(self.call, "__name__", type(self.call).__name__))


@dataclass(frozen=True)
class Job:
    """One request to write one output."""

    command: str
    sources: tuple[str, ...]
    output: Path
    to: str = "lerobot"
    function: UserFunction | None = field(default=None, kw_only=True)
    describe: Describe = field(default_factory=Describe)
    choose: Choose = field(default_factory=Choose)
    change: Change = field(default_factory=Change)
    arms: Arms = field(default_factory=Arms)
    export: Export = field(default_factory=Export)
    run: Run = field(default_factory=Run)
    into: bool = False  # add to the output, if it exists

    def with_transforms(self, texts: tuple[str, ...]) -> Job:
        return dataclasses.replace(self, change=dataclasses.replace(self.change, transform=texts))

    def to_json(self) -> dict[str, Any]:
        function = self.function and f"{self.function.name} in run {self.function.run}"
        plain = dataclasses.asdict(dataclasses.replace(self, function=None))
        return {**plain, "output": str(self.output), "function": function}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Job:
        groups: dict[str, Any] = {name: group(**data[name]) for name, group in GROUPS.items()}
        return cls(
            data["command"],
            tuple(data["sources"]),
            Path(data["output"]),
            data["to"],
            into=data.get("into", False),
            **groups,
        )


def comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
