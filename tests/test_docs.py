"""The commands, code and links in the README and the docs.

A guide's blocks are run in order, as a reader would type them:

- In an `sh` block, a command whose comment starts with "fails" must exit with status 1.
- A block whose first line is a comment that starts with "Needs", such as "# Needs a SLURM cluster", is only parsed.
- A block in another language whose first line is a comment with a file name is saved as that file.
"""

import ast
import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from support import REPOSITORY, robodata, viewing
from support.inline import inline_workers

from robodata import RobodataError
from robodata.cli import app

README = REPOSITORY / "README.md"
GUIDES = sorted((REPOSITORY / "docs/guides").glob("*.md"))
REFERENCE = sorted((REPOSITORY / "docs").glob("*.md"))
PROGRAM = typer.main.get_command(app)


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(REPOSITORY)))


def blocks(page):
    """Each code block as (language, text)."""
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def lines(block):
    return [line for line in block.replace("\\\n", " ").splitlines() if shlex.split(line, comments=True)]


def commands(page):
    """The arguments of each robodata command in a page's shell blocks."""
    shell = [text for language, text in blocks(page) if language in ("sh", "bash", "console")]
    script = "".join(shell).replace("\\\n", " ")
    found = re.findall(r"^\s*(?:\$ )?(?:srun )?robodata (.*)", script, re.MULTILINE)
    found += re.findall(r"""--wrap +['"]robodata ([^'"]*)""", script)  # of sbatch
    return [shlex.split(arguments, comments=True) for arguments in found]


def run_here(arguments):
    """Run a command in this process, which saves most of a small job's time. Returns its exit status and any error."""
    try:
        with inline_workers():
            return PROGRAM.main(arguments, "robodata", standalone_mode=False) or 0, ""
    except RobodataError as error:
        return error.exit_status, str(error)


def run_line(line):
    program, *arguments = shlex.split(line, comments=True)
    if program == "cd":
        os.chdir(*arguments)
    elif arguments[:1] == ["view"]:
        with viewing.serving(*arguments[1:]) as server:
            assert server.json("api/dataset")
    elif program == "robodata":
        status, error = run_here(arguments)
        assert status == (1 if "# fails" in line else 0), f"{line}\n{error}"
    else:
        subprocess.run([sys.executable if program == "python" else program, *arguments], check=True)


def follow(found):
    for language, text in found:
        if text.startswith("# Needs "):
            continue
        if language == "sh":
            for line in lines(text):
                run_line(line)
        elif language != "text":
            name = re.match(r"# (\S+\.\w+)\n", text)
            assert name, f"this block is neither run nor saved:\n{text}"
            Path(name[1]).write_text(text)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder / "robodata-demo", robodata("demo", cwd=folder).stdout


@each(GUIDES)
def test_a_guide_can_be_followed(page):
    follow(blocks(page))
    assert page.name in README.read_text("utf-8")


def test_the_readme_can_be_followed(demo):
    """Its first block installs and tests robodata. The packaging tests run the one, and CI the other."""
    for name, sample in (("h2r", "h2r"), ("a", "h2r_lerobot"), ("b", "h2r_lerobot")):
        shutil.copytree(demo[0] / sample, name)
    shutil.copytree(demo[0], "robodata-demo")
    follow(blocks(README)[1:])


@each([README, *GUIDES, *REFERENCE])
def test_commands_parse(page):
    for language, text in blocks(page):  # --config reads its recipe while the command is parsed
        if language == "toml" and (file := re.match(r"# (\S+\.toml)\n", text)):
            Path(file[1]).write_text(text, "utf-8")
    for name, *arguments in commands(page):
        with contextlib.suppress(typer.Exit):  # after printing the help
            PROGRAM.commands[name].make_context(name, arguments)


@each([README, *GUIDES, *REFERENCE])
def test_python_and_toml_blocks_parse(page):
    parsers = {"python": ast.parse, "toml": pytest.importorskip("tomllib").loads}
    for language, text in blocks(page):
        if language in parsers:
            parsers[language](text)


@each([page for page in REFERENCE if "robodata-demo" in str(commands(page))])
def test_the_reference_commands_on_the_demo_run(page, demo):
    shutil.copytree(demo[0], "robodata-demo")
    for arguments in commands(page):
        if any(argument.startswith("robodata-demo") for argument in arguments):
            robodata(*arguments)


def test_what_the_demo_suggests_runs(demo):
    shutil.copytree(demo[0], "robodata-demo")
    suggested = re.findall(r"^  robodata (.*)", demo[1], re.MULTILINE)
    assert len(suggested) == 4
    for line in suggested:
        robodata(*shlex.split(line))
    assert Path("report.html").exists() and Path("kept.png").exists()


def test_the_api_example_runs(demo):
    shutil.copytree(demo[0], "robodata-demo")
    code = next(text for language, text in blocks(REPOSITORY / "docs/api.md") if language == "python")
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.endswith("(180, 320, 3)\n" * 2), result.stderr


@each([README, *GUIDES, *REFERENCE])
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"(?<!\\)\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_links_every_page():
    assert [page.name for page in REFERENCE if f"(docs/{page.name}" not in README.read_text("utf-8")] == []


@each([README, *GUIDES, *REFERENCE])
def test_every_block_names_its_language(page):
    """Only then are the commands in it found."""
    assert all(re.findall(r"^ *```(.*)", page.read_text("utf-8"), re.MULTILINE)[::2])
