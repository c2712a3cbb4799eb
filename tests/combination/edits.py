"""Draws edits files and validation splits, and writes the files."""

import csv
from dataclasses import astuple, fields
from pathlib import Path

from combination.model.edits import Edits, Row
from combination.model.selection import numbered

_SUBTASKS = ("reach", "grasp, firmly", "heb es höher", "let go")


def draw_edits(dice, inputs, options):
    """Rows for up to three episodes. With ISR, which is judged on whole episodes, they cut nothing."""
    may_cut = not options.get("--arm", "").startswith("isr")
    rates = {dataset.name: options.get("--src-fps", dataset.fps) for dataset in inputs}
    rate_of = [rates[dataset.name] for dataset in inputs for _ in dataset.episodes]
    rows, labels_subtasks = [], dice.chance(0.6)
    for (number, episode), fps in dice.sample(zip(numbered(inputs).items(), rate_of), 3):
        if may_cut and len(episode) > 5 and not episode.may_be_shorter and dice.chance(0.75):
            in_seconds = fps and dice.chance(0.4)
            frames = sorted(dice.sample(range(2, len(episode) - 1, 2), 2))
            rows += _cutting_rows(dice, number, [(frame + 0.1) / fps if in_seconds else frame for frame in frames])
        else:
            rows.append(Row(number, drop=True) if dice.chance(0.4) else Row(number, **_labels(dice)))
        if labels_subtasks and len(episode) > 3 and not episode.may_be_shorter:
            rows += _subtask_rows(dice, number, len(episode), fps)
    return Edits(tuple(dice.sample(rows, len(rows))))


def _cutting_rows(dice, number, positions):
    """Keep one, two or all of the three spans between the positions, or drop one."""
    spans = list(zip([None, *positions], [*positions, None]))
    if dice.chance(0.25):
        return [Row(number, *dice.pick(spans), drop=True)]
    return [Row(number, *span, **_labels(dice)) for span in dice.sample(spans, dice.between(1, 3))]


def _subtask_rows(dice, number, length, fps):
    """Label some of three spans, which need not end where the cuts do."""
    frames = sorted(dice.sample(range(1, length - 1), 2))
    positions = [(frame + 0.1) / fps for frame in frames] if fps and dice.chance(0.4) else frames
    spans = dice.sample(zip([None, *positions], [*positions, None]), dice.between(1, 3))
    return [Row(number, *span, subtask=text) for span, text in zip(spans, dice.sample(_SUBTASKS, 3))]


def _labels(dice):
    labels = {"task": dice.pick(["open it", "close it"]), "success": dice.chance(0.7), "split": "test"}
    return {name: labels[name] for name in dice.subset(labels, 0.4)}


def draw_val(dice, inputs, options):
    """Only where the output shows the whole draw, and each recording is one episode."""
    return dice.pick([0.3, 0.5, 1]) if {"--edits", "--split", "--min-frames"}.isdisjoint(options) else None


def write_edits(edits, stem):
    cells = ([f"{cell:.6f}s" if isinstance(cell, float) else cell for cell in astuple(row)] for row in edits.rows)
    with Path(f"{stem}.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([[field.name for field in fields(Row)], *cells])
    return f"{stem}.csv"
