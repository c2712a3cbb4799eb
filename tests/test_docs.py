"""The commands, code and links in the README and the docs."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from support import REPOSITORY, robodata

from robodata.cli import app

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(app).commands
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^ *```(?:{language})\n(.*?)^ *```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def commands(page):
    """The arguments of each robodata command in a page's shell blocks."""
    lines = (line for block in blocks(page, "sh|bash|console") for line in block.replace("\\\n", " ").splitlines())
    found = (re.match(r"\s*(?:\$ )?(?:srun )?robodata (.*)", line) for line in lines)
    return [shlex.split(match[1], comments=True) for match in found if match]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder / "robodata-demo", robodata("demo", cwd=folder).stdout


@each_page
def test_commands_parse_and_those_on_the_demo_run(page, demo):
    shutil.copytree(demo[0], "robodata-demo")
    for name, *arguments in commands(page):
        COMMANDS[name].make_context(name, list(arguments))
        if any(argument.startswith("robodata-demo") for argument in arguments):
            robodata(name, *arguments)


def test_what_the_demo_suggests_runs(demo):
    shutil.copytree(demo[0], "robodata-demo")
    suggested = re.findall(r"^  robodata (.*)", demo[1], re.MULTILINE)
    assert len(suggested) == 4
    for line in suggested:
        robodata(*shlex.split(line))
    assert Path("report.html").exists() and Path("kept.png").exists()


def test_the_api_example_runs(demo):
    shutil.copytree(demo[0], "robodata-demo")
    (code,) = blocks(REPOSITORY / "docs/api.md", "python")
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.endswith("(180, 320, 3)\n" * 2), result.stderr


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@each_page
def test_every_block_names_its_language(page):
    """Only then are the commands in it found."""
    assert all(re.findall(r"^ *```(.*)", page.read_text("utf-8"), re.MULTILINE)[::2])
