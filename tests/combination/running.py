"""Runs a chain's commands, in this process or through the installed command, and keeps a script of them."""

import contextlib
import csv
import functools
import io
import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import typer
from support import REPOSITORY, advice
from support.inline import inline_workers

from combination.edits import Edits, write_edits
from combination.recipes import write_recipe
from combination.small_units import small_units
from robodata import RobodataError
from robodata.cli import app


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    error: str


class Runner:
    def __init__(self, chain):
        self._chain, self._lines, self._outputs = chain, [], set()
        self._launcher = [sys.executable, "-m", "combination.small_units", str(chain.units)]
        self._path = os.pathsep.join(filter(None, [str(REPOSITORY / "tests"), os.environ.get("PYTHONPATH")]))

    def write(self, command):
        """Run a writing command, or all of its shards and then finalize. Return the last outcome."""
        self._outputs.add(command.output)
        is_final = not any(other.output == command.output for other in self._later(command))
        if is_final and (runs := self._chain.appends.get(command.output)):
            return self._write_in_turn(runs)
        return self._write(command, "--output")

    def _later(self, command):
        """The commands that follow one in the chain, if it is there. Attempts that are refused share an output."""
        places = [at for at, other in enumerate(self._chain.commands) if other is command]
        return self._chain.commands[places[0] + 1 :] if places else []

    def _write_in_turn(self, runs):
        """Return an outcome that sums up the runs. Repeating the last one must add nothing."""
        summaries = []
        for run in (*runs, replace(runs[-1], options={})):
            if (outcome := self._write(run, "--into")).status:
                return outcome
            summaries.append(json.loads(outcome.stdout))
        assert [summary["published"] for summary in summaries] == [True, True, False]
        totals = {name: sum(summary[name] for summary in summaries) for name in ("episodes", "frames", "units")}
        return Outcome(0, json.dumps(totals), "")

    def _write(self, command, output_flag):
        label, recipe = f"{len(self._lines)}", self._chain.recipes.get(command.output)
        options = {output_flag: command.output, "--json": True, **command.options}
        words = {flag: spell(flag, value, label) for flag, value in options.items() if flag != "--shard"}
        arguments = [command.verb, *command.sources, *(word for own in words.values() for word in own)]
        if recipe == "written":
            seed = 1000 * self._chain.seed + len(self._lines)
            arguments[1:] = write_recipe(seed, words, command.sources, options, f"job{label}")
        elif recipe == "printed":
            if (outcome := self.run(*arguments, "--print-config")).status:
                return outcome
            Path(f"job{label}.toml").write_text(outcome.stdout, encoding="utf-8")
            arguments[1:] = ["--config", f"job{label}.toml"]
        if not (shards := command.get("--shard")):
            return self.run(*arguments)
        for shard in reversed(range(shards)):
            if (outcome := self.run(*arguments, "--shard", f"{shard}/{shards}")).status:
                return outcome
        return self.run("finalize", command.output, "--json")

    def run(self, *arguments):
        self._lines.append(shlex.join(["robodata", *arguments]))
        if self._chain.installed:
            environment = {**os.environ, "PYTHONPATH": self._path}
            process = subprocess.run([*self._launcher, *arguments], capture_output=True, text=True, env=environment)
            assert "Traceback" not in process.stderr, process.stderr
            return Outcome(process.returncode, process.stdout, process.stderr)
        # Each suggestion is followed once in a test run, which would make a chain depend on earlier tests.
        with small_units(self._chain.units), advice.paused():
            return _run_here(arguments)

    def script(self):
        """Return shell commands that repeat what has been run, on the sources that the test leaves in its folder."""
        outputs = " ".join(f"{name} .{name}.robodata" for name in sorted(self._outputs))
        launcher = f'robodata() {{ PYTHONPATH={shlex.quote(self._path)} {shlex.join(self._launcher)} "$@"; }}'
        return "\n".join([f"cd {shlex.quote(str(Path.cwd()))} && rm -rf {outputs}", launcher, *self._lines])


def spell(flag, value, label):
    """Return an option's arguments, which its value's type decides. A table goes into a file named by `label`."""
    match value:
        case True:
            return [flag]
        case list():
            return [word for item in value for word in (flag, item)]
        case Edits():
            return [flag, write_edits(value, f"edits{label}")]
        case dict():
            return [flag, _write_task_table(value, f"tasks{label}")]
        case range():
            return [flag, f"{value[0]}-{value[-1]}"]
        case tuple():
            return [flag, ("x" if flag == "--size" else ",").join(map(str, value))]
    return [flag, str(value)]


def _write_task_table(table, stem):
    if not all(isinstance(key, int) for key in table):
        Path(f"{stem}.json").write_text(json.dumps(table))
        return f"{stem}.json"
    with Path(f"{stem}.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("episode", "task"), *table.items()])
    return f"{stem}.csv"


@functools.cache
def _command_line():
    return typer.main.get_command(app)


def _run_here(arguments):
    """Starting workers, and waiting for the disk, would cost more than the rest of a chain."""
    with inline_workers(), mock.patch("os.fsync"), contextlib.redirect_stdout(io.StringIO()) as stdout:
        try:
            status = _command_line().main(list(arguments), "robodata", standalone_mode=False)
        except RobodataError as error:
            return Outcome(error.exit_status, stdout.getvalue(), str(error))
    return Outcome(status or 0, stdout.getvalue(), "")
