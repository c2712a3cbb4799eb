"""Draws the options of a command. A new option is one entry of `OPTIONS`, and its rule in `model/`."""

from collections.abc import Callable
from dataclasses import dataclass

from combination.edits import draw_edits, draw_val
from combination.model.data import ACTION, CAMERA_PREFIX, STATE, SUBTASKS
from combination.model.edits import Edits
from combination.model.selection import numbered
from combination.model.synchronising import METHODS
from combination.model.writers import WRITERS
from combination.sources import RATES, SIZES

ARMS = ("stride_2", "stride_3", "speed_1.5", "speed_0.75", "trim", "trim", "idle", "idle", "isr_d4", "isr_keep60")
_VALUE_OPERATIONS = (
    "deg2rad",
    "scale(0.5),offset(3)",
    "clip(0,70),invert(0,200)",
    "threshold(70)",
    "select(2,0,1),pad(5)",
    "shift(-2)",
    "scale(0.01),delta",
)

_TO_OPTIONS = {"aloha": ["length=any"], "openpi": ["horizon=5", "delta=0-2"], "robomimic": ["compress=true"]}


@dataclass(frozen=True)
class Option:
    chance: float  # of being given unprompted. An option that settles a conflict is also given when there is one.
    draw: Callable  # takes the dice, the input datasets and the options so far; returns a value, or None for none


def _one_of(*values):
    return lambda dice, inputs, options: dice.pick(values)


_SWITCH = _one_of(True)


def _keys(inputs):
    """Return the features and cameras that a chain can do without."""
    return sorted({key for dataset in inputs for key in dataset.keys} - {STATE, ACTION})


def _partial_keys(inputs):
    return [key for key in _keys(inputs) if not all(key in dataset.keys for dataset in inputs)]


def _episode_list(share):
    """A list or a range of about that share of the episodes, and now and then one that does not exist."""

    def draw(dice, inputs, options):
        numbers = sorted(numbered(inputs))
        count = max(1, round(share * len(numbers)))
        if dice.chance(0.1):
            return (numbers[0], numbers[-1] + 1)
        if dice.chance(0.5):
            return tuple(sorted(dice.sample(numbers, count)))
        start = dice.between(0, len(numbers) - count)
        return range(numbers[start], numbers[start + count - 1] + 1)

    return draw


def _fps(dice, inputs, options):
    """Where the rates differ, mostly one of them, so that some sources are copied and others resampled."""
    rates = sorted({dataset.fps for dataset in inputs} - {None})
    return dice.pick(rates if len(rates) > 1 and dice.chance(0.8) else RATES)


def _size(dice, inputs, options):
    sizes = sorted({camera.size for dataset in inputs for camera in dataset.cameras.values()})
    return dice.pick(sizes if len(sizes) > 1 and dice.chance(0.8) else (*SIZES, (49, 33)))


def _min_frames(dice, inputs, options):
    return dice.pick([len(episode) for episode in numbered(inputs).values()])


def _cameras(dice, inputs, options):
    names = [key.removeprefix(CAMERA_PREFIX) for key in _keys(inputs) if key.startswith(CAMERA_PREFIX)]
    return ("none",) if dice.chance(0.15) else tuple(dice.sample(names, 1))


def _drop(dice, inputs, options):
    keys = _partial_keys(inputs) or dice.sample(_keys(inputs), 1)
    has_subtasks = SUBTASKS in _keys(inputs) or any(row.subtask for row in options.get("--edits", Edits(())).rows)
    if has_subtasks and options.get("--to", "lerobot") != "lerobot":
        keys = list(dict.fromkeys([*keys, SUBTASKS]))
    return [key[:-2] + "*" if dice.chance(0.3) else key for key in keys]


def _rename(dice, inputs, options):
    """Give one name to two cameras that only some sources have, or else a new name to anything."""
    cameras = [key for key in _partial_keys(inputs) if key.startswith(CAMERA_PREFIX)]
    if len(cameras) > 1:
        return ["=".join(dice.sample(cameras, 2))]
    return [f"{key}={key}_b" for key in dice.sample([k for k in _keys(inputs) if k.startswith("observation.")], 1)]


def _task_table(dice, inputs, options):
    """New texts by episode number, and sometimes by old text."""
    episodes = numbered(inputs)
    table = {number: f"sort bin {number}" for number in dice.sample(episodes, 2)}
    if dice.chance(0.5):
        table[str(dice.pick(episodes.values()).tasks[-1])] = "stack the cups"
    return table


def _arm(dice, inputs, options):
    arm = dice.pick(ARMS)
    if arm in ("idle", "trim") and any(dataset.actions == "unmarked" for dataset in inputs):
        return None  # the result would depend on robodata's guess
    if arm.startswith("isr") and not {"--fps", "--min-frames"}.isdisjoint(options):
        return None  # the output would not show all frames that ISR chose
    return arm


def _actions(dice, inputs, options):
    if "--arm" not in options and "--fps" not in options:
        return None
    if all(dataset.actions != "targets" for dataset in inputs) and dice.chance(0.8):
        return "sum"
    return dice.pick(["next-state", "keep"])


def _no_blend(dice, inputs, options):
    return "--fps" in options or options.get("--arm", "").startswith("speed")


def _src_options(dice, inputs, options):
    """How streams are synchronised: a method for all, another for one of them, a latency, and a bag's clock."""
    timed = [dataset for dataset in inputs if dataset.has_streams]
    if not timed:
        return None
    settings = [
        f"sync={dice.pick(METHODS)}",
        f"sync={dice.pick(['state', 'action'])}:{dice.pick(METHODS)}",
        f"latency={dice.pick(['state', 'action'])}:{dice.pick([0.012, -0.005])}",
    ]
    if any(dataset.format.startswith("ros") for dataset in timed):
        settings.append(f"clock={dice.pick(['log', 'log', 'header'])}")
    return list(dice.subset(settings, 0.6))


def _cameras_of_all(inputs):
    return [key for key in inputs[0].cameras if all(key in dataset.cameras for dataset in inputs)]


def _built_feature(dice):
    """Three columns of the state and action, changed in one way, under names that every source then shares."""
    operations = dice.pick(_VALUE_OPERATIONS)
    names = "abcde"[: 5 if "pad" in operations else 3]
    return f"observation.built=from({STATE}[0:2]+{ACTION}[0:1]),{operations},names({','.join(names)})"


def _changes(dice, inputs):
    """Transforms that keep the features' names and shapes, and so may be given to one source alone."""
    texts = [f"{STATE}[0:1]=offset(1)"]
    if all(dataset.actions == "targets" for dataset in inputs):
        texts.append(f"{ACTION}=shift(1)")
    for key in dice.sample(_cameras_of_all(inputs), 1):
        operations = ["flip(horizontal)", "rotate(180)", "resize({},{})".format(*dice.pick(SIZES))]
        if all(dataset.cameras[key].size[0] == 64 for dataset in inputs):
            operations.append("half(left)")
        texts.append(f"{key}={dice.pick(operations)}")
    return list(dice.subset(texts, 0.6))


def _transforms(dice, inputs, options):
    texts = [_built_feature(dice)] if dice.chance(0.7) else []
    if not any(dataset.has_streams for dataset in inputs) and dice.chance(0.3):
        texts += (f"{CAMERA_PREFIX}mirror=from({key}),flip(horizontal)" for key in _cameras_of_all(inputs)[:1])
    return texts + _changes(dice, inputs)


def _per_source(dice, inputs, options):
    """Transforms and a task for one source, and perhaps its two cameras exchanged."""
    dataset = dice.pick(inputs)
    own = [f"transform={text}" for text in _changes(dice, [dataset])]
    own += ["task=wipe the table"] if dice.chance(0.5) else []
    if len(cameras := list(dataset.cameras)) == 2 and not dataset.has_streams and dice.chance(0.4):
        own += (f"rename={old}={new}" for old, new in (cameras, cameras[::-1]))
    return [f"{dataset.name}:{option}" for option in own]


# In the order in which they are drawn.
OPTIONS = {
    "--to": Option(0.6, _one_of(*WRITERS, "lerobot-v2.1", "npz")),
    "--to-option": Option(10, lambda dice, inputs, options: _TO_OPTIONS.get(options.get("--to"))),
    "--src-fps": Option(0.03, _one_of(*RATES)),
    "--src-option": Option(0.9, _src_options),
    "--robot": Option(0.03, _one_of("lab_arm")),
    "--task": Option(0.1, _one_of("tidy up")),
    "--tasks": Option(0.2, _task_table),
    "--split": Option(0.1, _one_of(("train",), ("test",), ("test", "train"))),
    "--episodes": Option(0.2, _episode_list(0.7)),
    "--exclude": Option(0.2, _episode_list(0.2)),
    "--max-episodes": Option(0.12, _one_of(3, 4, 6)),
    "--min-frames": Option(0.15, _min_frames),
    "--cameras": Option(0.1, _cameras),
    "--drop": Option(0.1, _drop),
    "--rename": Option(0.12, _rename),
    "--common-features": Option(0.05, _SWITCH),
    "--transform": Option(0.3, _transforms),
    "--per-source": Option(0.25, _per_source),
    "--fps": Option(0.3, _fps),
    "--arm": Option(0.4, _arm),
    "--edits": Option(0.3, draw_edits),
    "--only-success": Option(0.08, _SWITCH),
    "--val": Option(0.15, draw_val),
    "--actions": Option(0.45, _actions),
    "--no-blend": Option(0.25, _no_blend),
    "--size": Option(0.12, _size),
    "--codec": Option(0.15, _one_of("h264", "h264", "h264", "hevc", "av1")),
    "--images": Option(0.12, _SWITCH),
    "--gop": Option(0.12, _one_of(1, 4, 30)),
    "--workers": Option(0.2, _one_of(1, 2, 3)),
    "--shard": Option(0.12, _one_of(2, 3)),  # the number of shards; all are run, and then finalize
    "--video-file-mb": Option(0.3, _one_of(0.002, 0.01)),
    "--data-file-mb": Option(0.3, _one_of(0.001, 0.005)),
}


def draw_options(dice, inputs, required):
    """Return options by flag, with those in `required` wherever they apply."""
    options, eagerness = {}, dice.pick([0.2, 1, 1.4])  # with few options, more is copied
    for flag, option in OPTIONS.items():
        if (flag in required or dice.chance(eagerness * option.chance)) and (
            value := option.draw(dice, inputs, options)
        ):
            options[flag] = value
    return options
