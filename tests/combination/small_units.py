"""Makes work units so small that a job of a few frames has several.

As a program, it runs the installed command in that way: `python -m combination.small_units UNITS convert ...`
"""

import runpy
import sys
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

from support import COMMAND

from robodata.plan import build, units
from robodata.run import parts
from robodata.writers.lerobot import ranges


@contextmanager
def small_units(count):
    """In this context a job has `count` units or more, if it has as many episodes, and encodes in short ranges."""

    def divide(sources, writer):
        frames = sum(ref.length for source in sources for ref in source.episodes)
        sizing = writer.sizing()
        # With an odd count, units that encode fill whole files too, as in a large job. One full file would be one unit.
        if sizing.copies or count % 2 or sizing.file_frames == frames:
            sizing = replace(sizing, file_frames=min(sizing.file_frames, max(1, frames // count)))
        with mock.patch.multiple(units, _WANTED_UNITS=count, _LEAST_SECONDS=0):
            return units.divide(sources, SimpleNamespace(sizing=lambda: sizing))

    with (
        mock.patch.object(build, "divide", divide),
        mock.patch.multiple(ranges, _RANGE_SECONDS=0, _LEAST_FRAMES=6),
        mock.patch.multiple(parts, _LEAST_GAIN_SECONDS=0, _LEAST_EPISODE_SECONDS=0),
    ):
        yield


if __name__ == "__main__":
    with small_units(int(sys.argv.pop(1))):
        runpy.run_path(COMMAND, run_name="__main__")
