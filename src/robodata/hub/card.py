"""The dataset card of a LeRobot dataset."""

from __future__ import annotations

import re
import zlib

from robodata.episode import Source, rate_number

_TASKS_SHOWN = 20
_SIGNATURE = "\n<!-- robodata "
# The Hub's viewer shows the files named here, and its search finds LeRobot datasets by the tag.
_HEADER = """---
task_categories:
- robotics
tags:
- LeRobot
- robodata
configs:
- config_name: default
  data_files: data/*/*.parquet
---
"""


def _text(value: object) -> str:
    """Text from the dataset, with every mark that Markdown or HTML could act on written as an entity."""
    return re.sub(r"[^\w ,.]|(?<![^\W_])_|_(?![^\W_])", lambda mark: f"&#{ord(mark[0])};", str(value))


def dataset_card(source: Source, repo: str, version: str) -> str:
    schema, frames = source.schema, sum(ref.length for ref in source.episodes)
    assert schema.fps is not None
    tasks = list(dict.fromkeys(ref.task for ref in source.episodes if ref.task))
    facts = {
        "format": f"LeRobot {version}",
        "robot": schema.robot or "not stated",
        "episodes": f"{len(source.episodes):,}",
        "frames": f"{frames:,}",
        "rate": f"{rate_number(schema.fps):g} fps",
        "duration": f"{float(frames / schema.fps / 60):,.1f} minutes",
    }
    lines = [_HEADER, f"# {_text(repo)}", "", "| | |", "|---|---|"]
    lines += [f"| {name} | {_text(value)} |" for name, value in facts.items()]
    lines += ["", "## Features", "", "| key | content |", "|---|---|"]
    lines += [f"| {_text(key)} | {_text(entry)} |" for key, entry in schema.entries.items()]
    lines += ["", "## Tasks", "", *(f"- {_text(task)}" for task in tasks[:_TASKS_SHOWN])]
    if len(tasks) > _TASKS_SHOWN:
        lines.append(f"- and {len(tasks) - _TASKS_SHOWN:,} more")
    lines += ["", "## Use", "", "```python", "from lerobot.datasets.lerobot_dataset import LeRobotDataset", ""]
    lines += [f'dataset = LeRobotDataset("{repo}")', "```", ""]
    return _signed("\n".join(lines))


def _signed(text: str) -> str:
    return f"{text}{_SIGNATURE}{zlib.crc32(text.encode()):08x} -->\n"


def is_generated(card: str) -> bool:
    """Whether a card is one of ours that nobody has edited, and so may be replaced."""
    return card == _signed(card.rpartition(_SIGNATURE)[0])
