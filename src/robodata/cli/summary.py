"""The closing summary of a command that writes: what was written, and what to run next."""

from __future__ import annotations

import json
import logging
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from robodata.errors import count, log, tally
from robodata.result import Result

_SKIPPED_SHOWN = 50
_SOURCES_NAMED = 3


def print_results(results: Sequence[Result], as_json: bool) -> None:
    """Print a summary of each output, or with --json one line of JSON."""
    for result in results:
        _log_timings(result)
        print(json.dumps(result.to_json()) if as_json else summary(result), flush=True)
    if results and not as_json and log.isEnabledFor(logging.INFO) and (command := next_command(results[-1])):
        print(f"next: {shlex.join(command)}", file=sys.stderr)


def summary(result: Result) -> str:
    lines = _skipped_lines(result.skipped)
    if not result.published:
        return "\n".join([*lines, result.message])
    amount = f"{count(result.episodes, 'episode')}, {count(result.frames, 'frame')}"
    speed = f"{result.seconds:.1f} s ({result.frames / result.seconds:,.0f} frames/s)"
    if result.existing_episodes:
        total = count(result.existing_episodes + result.episodes, "episode")
        return "\n".join([*lines, f"Added {amount} in {speed} to {result.output}, which now has {total}"])
    return "\n".join([*lines, f"Wrote {amount} in {speed} to {result.address or result.output}"])


def next_command(result: Result) -> list[str]:
    """Return the command that checks an output, or that shows one which is checked already."""
    record_file, instructions = result.output / "meta/robodata.json", result.output / "TRAINING.md"
    has_checks = instructions.is_file() or (result.output / "meta/info.json").is_file()
    if not (result.published and has_checks and record_file.is_file()) or result.address:
        return []
    if "verify" not in result.stage_seconds:
        return ["robodata", "validate", str(result.output), *_against(record_file, result.output)]
    if instructions.is_file():
        return ["cat", str(instructions)]
    return ["robodata", "inspect", str(result.output), "--html", "report.html"]


def _against(record_file: Path, output: Path) -> list[str]:
    """Return the flags that name an output's sources, if they are few and can be found from this folder."""
    names = dict.fromkeys(source["name"] for source in json.loads(record_file.read_bytes())["sources"])
    found = [name for name in names if Path(name).exists() and not output.samefile(name)]
    return [word for name in found for word in ("--against", name)] if len(found) <= _SOURCES_NAMED else []


def _skipped_lines(skipped: Sequence[str]) -> list[str]:
    if not skipped:
        return []
    causes = tally(skipped)
    if len(causes) > _SKIPPED_SHOWN and not log.isEnabledFor(logging.DEBUG):
        causes[_SKIPPED_SHOWN:] = [f"... and {len(causes) - _SKIPPED_SHOWN:,} more; meta/robodata.json lists all"]
    return [f"Skipped {count(len(skipped), 'episode')}:", *(f"  {cause}" for cause in causes)]


def _log_timings(result: Result) -> None:
    if result.stage_seconds:
        stages = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in result.stage_seconds.items())
        log.debug(f"{result.output}: {count(result.units, 'unit')} on {count(result.workers, 'worker')}; {stages}")
