"""How well the work is divided: one long episode against four short ones, and a simulation of many cores."""

import heapq
import itertools
import time
from dataclasses import replace

import harness
import numpy as np
from harness import ROBODATA, measure, ratio, show

from robodata.options import Describe, Job
from robodata.plan.build import make_plan
from robodata.plan.units import divide
from robodata.run.parts import PartTask, schedule
from robodata.run.work import UnitTask

SEEDS = 5


def timed(task):
    started = time.process_time()
    task.run(lambda where, frames: None)
    return time.process_time() - started


def unit_tasks(plan, units, scratch):
    sources = dict(enumerate(plan.sources))
    tasks = [UnitTask(u, sources, plan.writer, scratch, scratch / f"{u.number}", 1, False, False) for u in units]
    return sorted(tasks, key=lambda task: -task.seconds)


class Costs:
    """CPU times of the real tasks of one long episode, from which those of other episodes are drawn."""

    def __init__(self, plan, scratch):
        (unit,) = unit_tasks(plan, plan.units, scratch)
        parts = unit.sizing.divider.parts(unit.frames)
        tasks = [PartTask(-1, unit, 0, (part,)) for part in parts]
        timed(tasks[0])  # pays for imports
        self.frame_seconds = np.array([timed(task) / (task.parts[0].share * unit.frames) for task in tasks])
        self.join_seconds = timed(replace(unit, has_parts=True)) / unit.frames
        started = time.process_time()
        unit.read(0)
        self.load_seconds = (time.process_time() - started) / unit.frames

    def of(self, task, pace):
        """Each episode has one of the measured paces, so that estimates are as wrong as scenes differ."""
        if isinstance(task, PartTask):
            ref = task.owner.unit.episodes[task.position][1]
            return ref.length * (self.load_seconds + sum(part.share for part in task.parts) * pace[ref.number])
        encoding = sum(ref.length * pace[ref.number] for _, ref in task.unit.episodes)
        return task.frames * self.join_seconds + (0 if task.has_parts else encoding)


def elapsed(seconds, workers):
    """How long tasks take when each goes, in order, to the first free worker."""
    busy_until = [0.0] * workers
    for own in seconds:
        heapq.heapreplace(busy_until, busy_until[0] + own)
    return max(busy_until)


def busy_shares(plan, costs, episodes, workers, seed, scratch):
    """The share of the cores' time that does what one worker would have to do: as scheduled, and with whole units."""
    random, (source,) = np.random.default_rng(seed), plan.sources
    lengths, pace = random.integers(600, 3000, episodes), random.choice(costs.frame_seconds, episodes)
    refs = [replace(source.episodes[0], number=at, length=int(length)) for at, length in enumerate(lengths)]
    units = unit_tasks(plan, divide([replace(source, episodes=refs)], plan.writer), scratch)
    whole = [costs.of(task, pace) for task in units]
    taken = sum(elapsed([costs.of(task, pace) for task in tasks], workers) for tasks in schedule(units, workers))
    return sum(whole) / workers / taken, sum(whole) / workers / elapsed(whole, workers)


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument("--only", choices=("long", "simulation"), help="run one part")
    options = parser.parse_args()
    with harness.workspace() as folder:
        images, out = harness.footage(options.footage), folder / "out"
        long = harness.write_h2r(folder / "long", images, 1, 800)
        if options.only != "simulation":
            sources = {
                "one episode of 800 frames": long,
                "four of 200": harness.write_h2r(folder / "4", images, 4, 200),
            }
            one, four = (
                show(name, measure([*ROBODATA, "convert", path, "-o", out, "--task", "t"], out, options.repeat)).seconds
                for name, path in sources.items()
            )
            ratio("one long episode against four short ones", one / four, at_most=1.15)
        if options.only != "long":
            plan = make_plan(Job("convert", (str(long),), out, describe=Describe(task="t")))
            costs = Costs(plan, folder)
            least, most = costs.frame_seconds.min() * 1e3, costs.frame_seconds.max() * 1e3
            print(f"simulated, at {least:.0f} to {most:.0f} ms a frame; episodes of 600 to 3,000 frames")
            for workers, episodes in itertools.product((24, 96), (10, 50, 1000)):
                shares = [busy_shares(plan, costs, episodes, workers, seed, folder) for seed in range(SEEDS)]
                divided, whole = 100 * np.min(shares, axis=0)
                ratio(
                    f"{workers} cores, {episodes} episodes (whole units: {whole:.0f}%)", divided, at_least=90, unit="%"
                )


if __name__ == "__main__":
    main()
