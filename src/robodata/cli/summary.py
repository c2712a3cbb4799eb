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
    """Return the command that checks a LeRobot output, or shows one that is checked already."""
    if not result.published or not (result.output / "meta/info.json").is_file():
        return []
    if "verify" in result.stage_seconds:
        return ["robodata", "inspect", str(result.output), "--html", "report.html"]
    record = json.loads((result.output / "meta/robodata.json").read_bytes())
    # Shards may have run in another folder, from which the sources' names count.
    sources = [name for name in dict.fromkeys(source["name"] for source in record["sources"]) if Path(name).exists()]
    against = [word for name in sources for word in ("--against", name)] if len(sources) <= _SOURCES_NAMED else []
    return ["robodata", "validate", str(result.output), *against]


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
