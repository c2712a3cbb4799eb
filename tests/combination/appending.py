"""Has a command write its output in two runs with --into, which must give what one run does (docs/appending.md).

The first run takes some of the episodes and all options. The second names the other episodes, and follows the record.
"""

from dataclasses import replace

import numpy as np

from combination.model import predict
from combination.model.data import Refusal
from combination.model.selection import numbered

_CHOOSING = ("--episodes", "--exclude", "--max-episodes")
_NOT_RECORDED = ("--workers", "--shard")


def draw_runs(dice, command, datasets):
    """Return the two commands, or None where the model does not promise the same result."""
    whole = datasets[command.output]
    if not whole.format.startswith("lerobot") or command.get("--arm", "").startswith("isr"):
        return None
    inputs = [datasets[name].as_source() for name in command.sources]
    if command.get("--min-frames") and any(episode.may_be_shorter for episode in numbered(inputs).values()):
        return None
    number_of = {episode.origin: number for number, episode in numbered(inputs).items()}
    numbers = list(dict.fromkeys(number_of[episode.origin] for episode in whole.episodes))
    if len(numbers) < 2:
        return None
    cut = dice.between(1, len(numbers) - 1)
    options = {flag: value for flag, value in command.options.items() if flag not in _CHOOSING}
    first, second = (
        replace(command, options={**options, "--episodes": tuple(own)}) for own in (numbers[:cut], numbers[cut:])
    )
    if not _add_up(predict(first, datasets), predict(second, datasets), whole):
        return None
    given = {flag: value for flag, value in second.options.items() if flag in (*_NOT_RECORDED, "--episodes")}
    return first, replace(second, options=given)


def _add_up(first, second, whole):
    """Each part must have the whole's features by itself, as a dataset cannot change for what is added to it."""
    if isinstance(first, Refusal) or isinstance(second, Refusal):
        return False
    if any(
        (part.features, part.fps, part.robot) != (whole.features, whole.fps, whole.robot) for part in (first, second)
    ):
        return False
    episodes = (*first.episodes, *second.episodes)
    sizes = [{key: camera.size for key, camera in dataset.cameras.items()} for dataset in (second, whole)]
    if first.cameras != whole.cameras or sizes[0] != sizes[1] or len(episodes) != len(whole.episodes):
        return False
    return all(map(_is_same, episodes, whole.episodes))


def _is_same(episode, other):
    return episode.origin == other.origin and all(
        values.dtype == other.columns[key].dtype and np.array_equal(values, other.columns[key])
        for key, values in episode.columns.items()
    )
