"""Draws a chain of commands from its seed, asking the model whether each is worth running."""

from dataclasses import dataclass, field, replace

import numpy as np

from combination.appending import draw_runs
from combination.dice import Dice
from combination.model import predict
from combination.model.data import ACTION, STATE, Command, Dataset, Refusal
from combination.options import OPTIONS, draw_options
from combination.robots import ROBOTS
from combination.sources import Setup, Source, draw_source

_LEAST_EPISODES, _MOST_FRAMES = 2, 160
_STAMPS_A_SOURCE = 8
_REFUSALS_RUN = 0.2  # the share of the refused commands that stay in the chain
_APPENDS = 0.4  # the share of the commands that are tried as two runs with --into
_RECIPES = ("written", "written", "printed", *[None] * 5)  # by the test, by --print-config, or none


@dataclass
class Chain:
    seed: int
    installed: bool  # it runs through the installed command, with real workers
    units: int  # each job is divided into about this many work units, or more
    validation: str | None  # what `validate --against` compares the result with: "inputs" or "recordings"
    sources: list[Source] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)  # those that must be refused too
    datasets: dict[str, Dataset] = field(default_factory=dict)  # sources and outputs, as if ISR kept every frame
    appends: dict[str, tuple[Command, Command]] = field(default_factory=dict)  # the outputs that take two runs
    recipes: dict[str, str] = field(default_factory=dict)  # the outputs whose options go through a recipe, and its kind


@dataclass(frozen=True)
class _Step:
    """A command that writes a dataset, after any attempts at it that must be refused."""

    sources: list[Source]
    commands: list[Command]
    result: Dataset


def draw_chain(seed):
    dice = Dice(seed)
    chain = Chain(seed, seed % 20 == 0, dice.pick([2, 3, 8]), dice.pick([None, None, "inputs", "recordings"]))
    setup, length = Setup.draw(dice, dice.pick(ROBOTS)), dice.between(2, 3)
    for number in range(1, length + 1):
        step = None
        while step is None:
            step = _try_step(dice, setup, chain, f"out{number}", is_last=number == length)
        chain.sources += step.sources
        chain.commands += step.commands
        for dataset in (*(source.dataset for source in step.sources), step.result):
            chain.datasets[dataset.name] = dataset
        own_dice = Dice(1_000_000 * number + seed)
        # Two runs name episodes by number, and the order after --val is known only once it has run.
        may_append = own_dice.chance(_APPENDS) and not any(command.get("--val") for command in chain.commands)
        if may_append and (runs := draw_runs(own_dice, step.commands[-1], chain.datasets)):
            chain.appends[step.result.name] = runs
        if recipe := own_dice.pick(_RECIPES):
            chain.recipes[step.result.name] = recipe
    return chain


def _try_step(dice, setup, chain, output, is_last):
    """Draw a command, and add the flags that its conflicts ask for. Return None if it is of no use."""
    verb = dice.pick(["convert", "resample", "resample", *["merge"] * (7 if chain.commands else 3)])
    names, sources = _draw_inputs(dice, setup, verb, list(chain.datasets), len(chain.sources))
    datasets = {**chain.datasets, **{source.dataset.name: source.dataset for source in sources}}
    inputs = [datasets[name] for name in names]
    options = draw_options(dice, inputs, _required_flags(dice, verb, inputs, chain))
    if is_last:
        options.pop("--to", None)  # lerobot reads the result
        options.pop("--to-option", None)
    command, commands = Command(verb, names, output, options), []
    while isinstance(result := predict(command, datasets), Refusal):
        if dice.chance(_REFUSALS_RUN):
            commands.append(command)
        if (options := _corrected(dice, inputs, command.options, result)) is None:
            return None
        command = replace(command, options=options)
    commands.append(command)
    if all(map(_is_judgeable, commands)) and _is_worth_running(dice, result):
        return _Step(sources, commands, result)
    return None


def _corrected(dice, inputs, options, refusal):
    """Return the options with a flag that the refusal asks for, or without one that it blames. None if neither is."""
    if flag := dice.pick(flag for flag in refusal.remedies if flag not in options):
        value = OPTIONS[flag].draw(dice, inputs, options)
        return {**options, flag: value} if value else None
    return {flag: value for flag, value in options.items() if flag != refusal.culprit} if refusal.culprit else None


def _draw_inputs(dice, setup, verb, known, source_count):
    """Return the names of a command's inputs, and the new sources among them. The last output is always one."""
    names, sources = known[-1:], []
    wanted = dice.pick([2, 2, 3]) if verb == "merge" else 1
    if len(names) < wanted and known and dice.chance(0.35):
        names.append(dice.pick(known[:-1]))
    while len(names) < wanted:
        number = source_count + len(sources)
        names.append(f"take{'ABCDEFGH'[number]}")
        sources.append(draw_source(dice, setup, names[-1], number * _STAMPS_A_SOURCE))
    return tuple(dice.sample(names, len(names))), sources


def _required_flags(dice, verb, inputs, chain):
    flags = [dice.pick(["--arm", "--arm", "--fps"])] if verb == "resample" else []
    if any(dataset.fps is None for dataset in inputs):
        flags.append("--src-fps")
    if chain.installed:
        flags.append("--workers")
    return flags


def _is_judgeable(command):
    arm, fps = command.get("--arm", ""), command.get("--fps")
    if command.verb == "resample" and not (arm or fps):
        return False
    return not (arm.startswith("isr") and fps)


def _is_worth_running(dice, result):
    """It must be large enough for several work units, and cheap. Few have no camera, or AV1, whose encoder is slow."""
    if any(camera.storage == "av1" for camera in result.cameras.values()) and dice.chance(0.85):
        return False
    if not result.cameras and dice.chance(0.8):
        return False
    if any(map(_has_only_two_poses, result.episodes)):
        return False
    return len(result.episodes) >= _LEAST_EPISODES and sum(map(len, result.episodes)) <= _MOST_FRAMES


def _has_only_two_poses(episode):
    """Such columns count as switches unless they are known as rotations, which the model does not keep track of."""
    return len(episode) > 3 and any(len(np.unique(episode.columns[key], axis=0)) == 2 for key in (STATE, ACTION))
