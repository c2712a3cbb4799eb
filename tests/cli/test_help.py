import json
import re
import shlex
import subprocess
import sys

import pytest
import typer
from support import REPOSITORY, packages, robodata

from robodata.cli import app
from robodata.cli.help import examples
from robodata.readers import all_readers
from robodata.writers import format_names

COMMANDS = typer.main.get_command(app).commands
each_command = pytest.mark.parametrize("name", COMMANDS)


@pytest.fixture
def printed(capsys, monkeypatch):
    """What a command prints on a terminal of 80 columns."""
    monkeypatch.setenv("COLUMNS", "80")

    def run(*words):
        typer.main.get_command(app).main(list(words), "robodata", standalone_mode=False)
        return capsys.readouterr().out

    return run


@each_command
def test_short_help_fits_on_one_screen(name, printed):
    lines = printed(name, "-h").splitlines()
    assert sum(max(1, -(-len(line) // 80)) for line in lines) <= 24
    assert f"robodata {name} --help" in lines[-1]


@each_command
def test_long_help_has_every_option_and_no_type_names(name, printed):
    text = printed(name, "--help")
    flags = {flag for option in COMMANDS[name].params for flag in option.opts if flag.startswith("-")}
    assert flags <= set(re.findall(r"(?:^  |, )(-[\w-]+)", text, re.MULTILINE))
    assert not re.search(r"<(bool|str|int|float|list|path)|\b(None|False|INTEGER)\b|\\\[", text)


@each_command
def test_the_examples_parse(name):
    assert examples(COMMANDS[name])
    for example in examples(COMMANDS[name]):
        assert shlex.split(example)[:2] == ["robodata", name]
        COMMANDS[name].make_context(name, shlex.split(example)[2:])


def test_the_program_lists_its_commands_on_one_screen(printed):
    lines = printed("-h").splitlines()
    assert len(lines) <= 24 and set(COMMANDS) <= {line.split()[0] for line in lines if line}


def test_shell_completion():
    asked = {"_ROBODATA_COMPLETE": "complete_bash", "COMP_WORDS": "robodata convert --min", "COMP_CWORD": "2"}
    assert robodata(env=asked).stdout.split() == ["--min-frames"]


def test_the_page_of_flags_is_current():
    page = subprocess.check_output([sys.executable, REPOSITORY / "scripts/flags-page"], text=True)
    assert (REPOSITORY / "docs/flags.md").read_text("utf-8") == page, "run: python scripts/flags-page > docs/flags.md"


def test_formats_describes_everything_that_is_registered(printed):
    found = [json.loads(line) for line in printed("formats", "--json").splitlines()]
    assert [info["name"] for info in found] == [*dict(all_readers()), *format_names()]
    assert "spool" not in dict(all_readers())
    assert len({(info["kind"], info["summary"]) for info in found}) == len(found)
    for info in found:
        assert 0 < len(info["summary"]) <= 120 and "Unusable" not in info["summary"], info
        assert all(option["help"] and not option["help"].startswith("Default") for option in info["options"]), info
        assert not info["extra"] or f"\n{info['extra']} = [" in (REPOSITORY / "pyproject.toml").read_text()
    details = printed("formats", "ros")
    assert "clock=auto|header|log" in details and "[ros]" in details
    assert "--max-frames" in printed("formats")


def test_formats_lists_plug_ins_and_survives_a_broken_one(tmp_path):
    code = '''"""Takes of our rig. More."""
import dataclasses
Options = dataclasses.make_dataclass("Options", [("side", str, "left")])
'''
    packages.reader(tmp_path, "takes", code)
    env = packages.reader(tmp_path, "broken", "1 / 0")
    listing = robodata("formats", env=env).stdout
    assert re.search(r"takes +Takes of our rig\.\n +Options: side\n", listing)
    assert re.search(r"broken +Unusable", listing) and "lerobot-v2.1" in listing
    assert "Did you mean takes?" in robodata("formats", "take", status=2, env=env).stderr
