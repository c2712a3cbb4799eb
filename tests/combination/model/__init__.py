"""What a command must write, by the rules of the manual. It uses NumPy alone, and nothing of robodata."""

from .data import Refusal
from .merging import reconcile
from .resampling import resample
from .selection import choose_episodes, choose_features, describe, drop_short_episodes
from .synchronising import synchronise
from .transforms import label_own_tasks, transform
from .writers import write

# In the order in which they apply. Each takes the datasets and the command, and returns the changed datasets.
RULES = (
    describe,
    synchronise,
    label_own_tasks,
    transform,
    choose_episodes,
    choose_features,
    reconcile,
    resample,
    drop_short_episodes,
)


def predict(command, datasets):
    """Return the dataset that the command writes, or its `Refusal`. `datasets` holds its sources by name."""
    inputs = [datasets[name].as_source() for name in command.sources]
    try:
        for rule in RULES:
            inputs = [dataset for dataset in rule(inputs, command) if dataset.episodes]
            if not inputs:
                raise Refusal("no episode is left")
        return write(inputs, command)
    except Refusal as refusal:
        return refusal
