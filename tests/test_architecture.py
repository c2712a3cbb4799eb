"""Imports point one way, and the public API is what the docs say."""

import ast
from pathlib import Path

from support import REPOSITORY

import robodata

# From the bottom up. A module may import its own part and those of lower layers.
LAYERS = [
    ["_version", "errors", "machine", "result"],
    ["inventory"],
    ["options", "episode", "parallel"],
    ["video", "stats", "selectors", "hub"],
    ["formats", "transforms", "storage"],
    ["readers", "writers", "resampling"],
    ["plan", "extend", "demo"],
    ["checks", "train"],
    ["run", "hub.push"],
    ["api"],
    ["cli"],
    ["__init__", "__main__"],
]
LEVELS = {part: level for level, parts in enumerate(LAYERS) for part in parts}


def part_of(module):
    return module if module in LEVELS else module.partition(".")[0]


def test_imports_point_down():
    package, wrong = Path(robodata.__file__).parent, []
    for path in package.rglob("*.py"):
        own = part_of(".".join(path.relative_to(package).with_suffix("").parts))
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "robodata":
                inner = node.module.partition(".")[2]
                for other in map(part_of, [inner] if inner else [name.name for name in node.names]):
                    if other != own and LEVELS[other] >= LEVELS[own]:
                        wrong.append(f"{path.relative_to(package)} imports {other}")
    assert wrong == []


def test_every_public_name_is_documented():
    page = (REPOSITORY / "docs/api.md").read_text("utf-8")
    assert [name for name in robodata.__all__ if f"`{name}" not in page] == ["__version__"]
