"""Imports point one way, a few jobs have one home, and the public API is what the docs say."""

import ast
import functools
import re
from pathlib import Path

from radon.complexity import cc_visit_ast
from support import REPOSITORY

import robodata

# From the bottom up. A module may import its own part and those of lower layers.
LAYERS = [
    ["mirrored"],
    ["_version", "errors", "machine"],
    ["inventory", "result"],
    ["options", "format_options", "episode", "parallel"],
    ["video", "stats", "selectors", "hub"],
    ["formats", "transforms", "storage"],
    ["readers", "writers", "resampling"],
    ["plan", "extend"],
    ["checks", "train"],
    ["run", "hub.push", "view"],
    ["api"],
    ["demo"],
    ["cli"],
    ["__init__", "__main__"],
]
LEVELS = {part: level for level, parts in enumerate(LAYERS) for part in parts}


def part_of(module):
    return module if module in LEVELS else module.partition(".")[0]


@functools.cache
def modules():
    package = Path(robodata.__file__).parent
    return [(path.relative_to(package), ast.parse(path.read_text("utf-8"))) for path in package.rglob("*.py")]


def test_imports_point_down():
    wrong = []
    for path, tree in modules():
        own = part_of(".".join(path.with_suffix("").parts))
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "robodata":
                inner = node.module.partition(".")[2]
                for other in map(part_of, [inner] if inner else [name.name for name in node.names]):
                    if other != own and LEVELS.get(other, len(LAYERS)) >= LEVELS[own]:
                        wrong.append(f"{path} imports {other}")
    assert wrong == []


def test_no_module_changes_the_current_folder():
    assert [path for path, tree in modules() for node in ast.walk(tree) if getattr(node, "attr", "") == "chdir"] == []


def test_only_storage_parses_addresses():
    def parses(node):
        is_scheme = isinstance(node, ast.Constant) and re.fullmatch(r"\w*://(datasets/)?", str(node.value))
        return is_scheme or (isinstance(node, ast.ImportFrom) and node.module == "urllib.parse")

    found = {path.parts[0] for path, tree in modules() if any(map(parses, ast.walk(tree)))}
    assert found == {"storage", "mirrored.py"}  # which only spells the address of a mirrored path, for messages


def test_no_function_has_a_complexity_of_20():
    def functions(blocks):
        for block in blocks:
            yield from functions(getattr(block, "closures", []))
            if not hasattr(block, "methods"):  # a class's figure is the mean of its methods
                yield block

    found = [
        (f"{path}: {block.name}", block.complexity)
        for path, tree in modules()
        for block in functions(cc_visit_ast(tree))
    ]
    assert len(found) > 1000 and [pair for pair in found if pair[1] >= 20] == []


def test_every_public_name_is_documented():
    page = (REPOSITORY / "docs/api.md").read_text("utf-8")
    assert [name for name in robodata.__all__ if f"`{name}" not in page] == ["__version__"]
