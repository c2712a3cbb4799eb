"""Rules for --edits, --only-success and --val (docs/edits.md)."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from .data import DONE, SUBTASKS, Refusal


@dataclass(frozen=True)
class Row:
    """A row of an edits file. In `start` and `end`, an int is a frame and a float is seconds."""

    episode: int
    start: int | float | None = None
    end: int | float | None = None
    task: str | None = None
    success: bool | None = None
    split: str | None = None
    drop: bool | None = None
    subtask: str | None = None


@dataclass(frozen=True)
class Edits:
    rows: tuple[Row, ...]


def counts_frames(command):
    """Frame numbers mean the source's own rate, so streams are then put on that grid before --fps applies."""
    return any(isinstance(cell, int) for row in command.get("--edits", Edits(())).rows for cell in (row.start, row.end))


def has_subtask_rows(command):
    return any(row.subtask for row in command.get("--edits", Edits(())).rows)


def with_subtask_column(dataset):
    """A dataset without subtasks gets an empty column."""
    if SUBTASKS in dataset.features:
        return dataset
    return dataset.map(
        lambda e: replace(e, columns={**e.columns, SUBTASKS: np.full((len(e), 1), "", object)}),
        features={**dataset.features, SUBTASKS: None},
    )


def parts_of(episode, number, fps, command):
    """Return what the edits leave of an episode. The rows that are drawn never overlap."""
    rows = [row for row in command.get("--edits", Edits(())).rows if row.episode == number]
    episode = _with_subtasks(episode, [row for row in rows if row.subtask], fps)
    rows = [row for row in rows if not row.subtask]
    spans = sorted((_span(row, len(episode), fps), at) for at, row in enumerate(rows))
    kept = [(span, rows[at]) for span, at in spans if not rows[at].drop]
    if not kept:
        edges = [0, *(edge for span, _ in spans for edge in span), len(episode)]
        kept = [((start, end), Row(number)) for start, end in zip(edges[::2], edges[1::2]) if start < end]
    return [_labelled(_cut(episode, *span), row) for span, row in kept]


def _with_subtasks(episode, rows, fps):
    """The episode's own subtasks stay outside the rows' spans."""
    for row in rows:
        texts = episode.columns[SUBTASKS].copy()
        texts[slice(*_span(row, len(episode), fps))] = row.subtask
        episode = replace(episode, columns={**episode.columns, SUBTASKS: texts})
    return episode


def _span(row, length, fps):
    def frame(position, default):
        if isinstance(position, float) and fps is None:
            raise Refusal("seconds need a rate", remedies=("--src-fps",))
        return default if position is None else position if isinstance(position, int) else round(position * fps)

    start, end = frame(row.start, 0), frame(row.end, length)
    if not start < end <= length:
        raise Refusal("a row has no frames, or lies past the end", "--edits")
    return start, end


def _cut(episode, start, end):
    columns = {key: values[start:end] for key, values in episode.columns.items()}
    if DONE in columns:
        columns[DONE] = np.arange(start, end)[:, None] == end - 1
    images = {key: cells[start:end] for key, cells in episode.images.items()}
    tasks, positions = episode.tasks[start:end], episode.positions[start:end]
    return replace(episode, columns=columns, images=images, tasks=tasks, positions=positions)


def _labelled(episode, row):
    tasks = episode.tasks if row.task is None else np.repeat(row.task, len(episode))
    fields = episode.fields if row.success is None else {**episode.fields, "success": row.success}
    return replace(episode, tasks=tasks, fields=fields, split=row.split or episode.split)


def validation_origins(episodes, command):
    """The draw is judged by its invariants. Until robodata's own is known, the last episodes stand in for it."""
    sides = Counter(episode.split for episode in episodes)
    total, share = sides["train"] + sides["val"], command.get("--val")
    wanted = int(share) if share >= 1 else max(1, int(share * total + 0.5))
    if wanted >= total and wanted > sides["val"]:
        raise Refusal("no training episode would be left", "--val")
    training = [episode.origin for episode in episodes if episode.split == "train"]
    count = max(0, wanted - sides["val"])
    if command.val_origins is None:
        return set(training[len(training) - count :])
    drawn = command.val_origins.intersection(training)
    assert len(drawn) == count, f"--val drew {sorted(drawn)}, but must draw {count} of {training}"
    return drawn
