"""Runs the flags that robodata suggests, whenever a test provokes a suggestion.

A refusal or a notice suggests flags in the form "pass --drop top or --common-features". Each alternative is added to
the command that provoked it. If that is refused for another reason, the next suggestion is added too, as a user would.
The advice is wrong if it is refused as usage, comes back, leaves no episode, or gives an output that fails `--verify`.
"""

import contextlib
import functools
import io
import logging
import re
import shlex
import shutil
import tempfile
from pathlib import Path

import typer

from support.inline import inline_workers

_WRITING_COMMANDS = ("convert", "merge", "resample")
_SUGGESTION = re.compile(r"\b(?:[Pp]ass|Try):? (--[^;]*)")
_WORD = re.compile(r"(?:'[^']*'|\"'\"|\S)+")
_PLACEHOLDER = re.compile(r"\b(N|KEY|KEYS|TEXT|FILE|DIR|NAME|NEW|PATH|WxH|COLUMNS?|FEATURE|LIST|FPS)\b")
_ANY_VALUE = {("--src-fps", "N"): "10", ("--task", "TEXT"): "pick"}  # placeholders for which any value will do
_MOST_ROUNDS = 8

followed = set()  # each distinct suggestion is run once in a test run
failures = []
_paused = False


@functools.cache
def _command():
    from robodata.cli import app

    return typer.main.get_command(app)


@functools.cache
def _takes_value():
    parameters = _command().commands["resample"].params
    return {name: not getattr(p, "is_flag", False) for p in parameters for name in p.opts if name.startswith("--")}


def suggestions(text):
    """Each (line, flags) that can be run as it stands. Flags that follow each other belong together."""
    found = []
    for line in text.splitlines():
        for clause in _SUGGESTION.findall(line):
            found += [
                (line.strip(), flags) for flags in _alternatives(_WORD.findall(clause.partition(" instead of ")[0]))
            ]
    return found


def _alternatives(words):
    groups, flags, words = [], [], iter(words)
    for word in words:
        name = word.rstrip(".,;")
        if name in _takes_value():
            flags.append(name)
            if _takes_value()[name]:
                word = next(words, "N") if word == name else "N"
                flags.append(_value(name, word.rstrip(".,;")))
        if name not in _takes_value() or word.endswith((".", ",", ";")):
            groups.append(flags)
            flags = []
    return [tuple(group) for group in (*groups, flags) if group and None not in group]


def _value(flag, word):
    """None where the user has to choose: for a placeholder, or where the sentence simply goes on."""
    if (flag, word) in _ANY_VALUE:
        return _ANY_VALUE[flag, word]
    if _PLACEHOLDER.search(word) or word in ("if", "or", "and", "with", "to", "again", "for"):
        return None
    return shlex.split(word)[0] if word.count("'") % 2 == 0 else word


@contextlib.contextmanager
def paused():
    """For tests that count or disturb runs, where one more run would be noticed."""
    global _paused
    before, _paused = _paused, True
    try:
        yield
    finally:
        _paused = before


def follow(arguments, said, run=None):
    """Try each suggestion in `said`, which the command `arguments` printed. Wrong advice is added to `failures`."""
    if _paused or not arguments or arguments[0] not in _WRITING_COMMANDS:
        return
    for line, flags in suggestions(said):
        if (kind := (_without_numbers(_context(said, line)), _without_numbers(" ".join(flags)))) in followed:
            continue
        followed.add(kind)
        with paused(), tempfile.TemporaryDirectory() as folder:
            if wrong := _judge(_trial_command(arguments, flags, folder), flags, run or _run_here):
                failures.append(f"robodata {shlex.join(arguments)}\nsaid:\n{said}\nbut {shlex.join(flags)} {wrong}")


def _context(said, line):
    """A remedy with the cause above it, or a notice; without the place that they start with."""
    lines = [text.strip() for text in said.splitlines()]
    cause = line if not _SUGGESTION.match(line) else lines[max(0, lines.index(line) - 1)]
    return re.sub("^(note|warning): ", "", cause).split(": ", 1)[-1]


def _without_numbers(text):
    return re.sub(r"\d+", "0", text)


def _trial_command(arguments, flags, folder):
    """The command as a whole run that writes into `folder`. The last of a repeated flag counts."""
    words, rest = [], iter(arguments)
    for word in rest:
        if word in ("--shard", "--executor", "--ray-address", "--plot") or (word == "--arm" and word in flags):
            next(rest)
        elif word != "--dry-run":
            words.append(word)
    target = words[words.index("--to") + 1] if "--to" in words else "lerobot"
    checks = ["--verify"] if target.startswith("lerobot") and "--plan-only" not in words else []
    if "--into" not in words:
        return [*words, *flags, *checks, "-o", str(Path(folder, "out"))]
    if Path(dataset := words[words.index("--into") + 1]).is_dir():
        shutil.copytree(dataset, Path(folder, "out"))
    return [*words, *flags, *checks, "--into", str(Path(folder, "out"))]


def _judge(command, flags, run):
    """Why the advice is wrong, or None."""
    tried = [flags]
    for _ in range(_MOST_ROUNDS):
        status, said = run(command)
        if status == 0:
            return None
        offered = [flags for _, flags in suggestions(said)]
        if status == 2 or "no episode is left" in said or "--verify found" in said or set(offered) & set(tried):
            return f"(then {tried[1:]}) ends with status {status}:\n{said}"
        if not offered:
            return None  # another fault, of which the user is told next
        tried.append(offered[0])
        command = [*command, *offered[0]]
    return f"never ends, after {tried}"


def _run_here(command):
    from robodata import RobodataError

    logging.disable(logging.CRITICAL)
    try:
        with inline_workers(), contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            _command().main(command, "robodata", standalone_mode=False)
    except RobodataError as error:
        return error.exit_status, str(error)
    finally:
        logging.disable(logging.NOTSET)
    return 0, ""


def command_of(job):
    """The command line of a job that a test gave through Python."""
    from robodata.options import GROUPS, flag_name

    words = ["convert", *job.sources, "--to", job.to]  # it takes all the options of the other two
    words += ["--into", str(job.output)] if job.into else []
    for name, group in GROUPS.items():
        for field, value in vars(getattr(job, name)).items():
            if value != getattr(group(), field):
                values = value if isinstance(value, tuple) else [value]
                words += (
                    [flag_name(field)] if value is True else [w for v in values for w in (flag_name(field), str(v))]
                )
    return words


def watching(function, notices_of):
    """`function`, which takes a job, with its errors and notices followed."""
    from robodata import RobodataError

    @functools.wraps(function)
    def watched(job, *arguments, **options):
        try:
            with paused():
                result = function(job, *arguments, **options)
        except RobodataError as error:
            follow(command_of(job), str(error))
            raise
        follow(command_of(job), "\n".join(notices_of(result)))
        return result

    return watched
