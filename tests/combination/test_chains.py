import ast
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support.official import BACKENDS

from combination import model
from combination.chains import draw_chain
from combination.judging import check_through_lerobot, check_validate, judge
from combination.model.data import SUBTASKS, Refusal
from combination.model.edits import Edits
from combination.model.resampling import ARMS
from combination.model.synchronising import METHODS
from combination.model.writers import WRITERS
from combination.options import OPTIONS
from combination.running import Runner
from combination.sources import CODECS, KINDS

CI_SEEDS = (14, 39, 62, 74, 89, 91, 94, 107, 126, 149, 153, 160, 161)


def chosen_seeds():
    """ROBODATA_SEEDS holds seeds and ranges, such as 7,100-199."""
    spans = [span.split("-") for span in os.environ.get("ROBODATA_SEEDS", "").split(",") if span]
    return [seed for span in spans for seed in range(int(span[0]), int(span[-1]) + 1)] or CI_SEEDS


def play(chain, runner):
    datasets = {source.dataset.name: source.dataset for source in chain.sources}
    for source in chain.sources:
        source.write()
    for command in chain.commands:
        if written := judge(command, runner.write(command), datasets):
            datasets[written.name] = result = written
        elif not isinstance(model.predict(command, chain.datasets), Refusal):
            return  # rightly refused, for what an earlier --val or ISR chose; the drawn chain could not know that
    check_through_lerobot(runner, chain.commands[-1], datasets, BACKENDS[chain.seed % 2])
    if chain.validation:
        check_validate(runner, result, chain.validation)


@pytest.mark.lerobot
@pytest.mark.parametrize("seed", chosen_seeds())
def test_chain(seed):
    chain = draw_chain(seed)
    runner = Runner(chain)
    try:
        play(chain, runner)
    except Exception as error:
        kinds = ", ".join(f"{source.dataset.name} is {source.kind}" for source in chain.sources)
        report = f"Chain {seed} failed ({kinds}). Run it with ROBODATA_SEEDS={seed}, or in a shell:\n{runner.script()}"
        raise AssertionError(f"{type(error).__name__}: {error}\n\n{report}") from error
    for folder in filter(Path.is_dir, Path.cwd().iterdir()):
        shutil.rmtree(folder)


def traits(chain):
    """Yield the names of what a chain exercises."""
    yield from (source.kind for source in chain.sources)
    yield from (camera.storage for source in chain.sources for camera in source.dataset.cameras.values())
    yield "installed" if chain.installed else "in process"
    yield "--into" if chain.appends else "-o"
    yield from (f"{kind} recipe" for kind in chain.recipes.values())
    yield f"validate against {chain.validation}"
    for command in chain.commands:
        if isinstance(model.predict(command, chain.datasets), Refusal):
            yield "refusal"
            continue
        yield from (command.verb, *command.options, command.get("--to", "lerobot"), command.get("--actions"))
        yield from command.get("--src-option", [])
        yield command.get("--arm", "").partition("_")[0]
        if mixes_copied_and_encoded_video(command, chain.datasets):
            yield "copied and encoded"
        yield from subtask_traits(command, chain.datasets)


def subtask_traits(command, datasets):
    """Subtasks must follow cuts, new rates and merges."""
    labelled = [
        e for e in datasets[command.output].episodes if SUBTASKS in e.columns and any(e.columns[SUBTASKS][:, 0])
    ]
    if labelled and any(row.subtask for row in command.get("--edits", Edits(())).rows):
        yield "subtask rows"
    if any(episode.positions[0] for episode in labelled):
        yield "subtasks cut"
    if any((np.diff(episode.positions) != 1).any() for episode in labelled):
        yield "subtasks resampled"
    if labelled and len({SUBTASKS in datasets[name].features for name in command.sources}) > 1:
        yield "subtasks merged"


def mixes_copied_and_encoded_video(command, datasets):
    """An earlier output is copied with its image statistics, while another source gets a new rate."""
    result = datasets[command.output]
    inputs = [datasets[name] for name in {episode.origin[0] for episode in result.episodes}]
    copied = [d for d in inputs if d.name.startswith("out") and (d.fps, d.cameras) == (result.fps, result.cameras)]
    is_plain = result.format == "lerobot" and {"--arm", "--gop", "--src-fps"}.isdisjoint(command.options)
    return is_plain and result.cameras and copied and any(dataset.fps != result.fps for dataset in inputs)


def test_the_ci_seeds_cover_every_source_and_option():
    wanted = {*KINDS, *CODECS, *OPTIONS, *ARMS, *WRITERS, "convert", "merge", "resample", "sum", "next-state"}
    wanted |= {"installed", "refusal", "copied and encoded", "validate against inputs", "validate against recordings"}
    wanted |= {"--into", "clock=log", *(f"sync={method}" for method in METHODS)}
    wanted |= {"written recipe", "printed recipe"}
    wanted |= {"subtask rows", "subtasks cut", "subtasks resampled", "subtasks merged"}
    missing = wanted - {trait for seed in CI_SEEDS for trait in traits(draw_chain(seed))}
    assert not missing, f"CI_SEEDS lacks {missing}; add the seeds {seeds_with(missing)}"


def seeds_with(missing):
    """Return a few seeds that together have these traits."""
    found, chosen = {seed: missing.intersection(traits(draw_chain(seed))) for seed in range(200)}, []
    while any(found.values()):
        chosen.append(max(found, key=lambda seed: len(found[seed])))
        found = {seed: own - found[chosen[-1]] for seed, own in found.items()}
    return chosen


def test_the_model_imports_only_numpy_and_the_standard_library():
    imported = set()
    for path in Path(model.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level != 1:
                imported.add(node.module)
    assert imported - sys.stdlib_module_names == {"numpy"}
