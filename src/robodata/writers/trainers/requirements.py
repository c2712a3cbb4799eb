"""Checks, before the work, that the sources hold what a trainer needs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from robodata.episode import Episode, Feature, Source
from robodata.errors import DataError, Report, WarningText, count, some
from robodata.options import Job
from robodata.transforms.roles import column_names, named_changes

_LABEL_ALL = "pass --task TEXT or --tasks FILE"
_LABEL_SOME = "pass --tasks FILE to label them, or --exclude LIST"


def has_vectors(source: Source, keys: Sequence[str], job: Job, report: Report) -> bool:
    """Whether each of these features is a vector of numbers. Those that are not go into the report."""
    features = source.schema.features
    vectors = [key for key, feature in features.items() if feature.numeric and len(feature.shape) == 1]
    missing = [key for key in keys if key not in vectors]
    for key in missing:
        found = f"{key} is {features[key]}" if key in features else f"has no {key}"
        cause = f"{found}, and --to {job.to} needs a vector of numbers there. Its vectors: {some(vectors) or 'none'}"
        report.fault(source.name, cause, f"pass --rename KEY={key}, or --map {key}=KEY for a raw source")
    return not missing


def check_widths(source: Source, widths: Mapping[str, int], preset: str, report: Report) -> None:
    for key, width in widths.items():
        if (own := source.schema.features[key].shape[0]) != width:
            cause = f"{key} has {count(own, 'column')}, and the {preset} preset takes {width}"
            report.fault(source.name, cause, "pass --to-option preset=none for a config with this dataset's widths")


def warn_of_pooled_splits(sources: Sequence[Source], trainer: str, report: Report) -> None:
    splits = list(dict.fromkeys(ref.split for source in sources for ref in source.episodes))
    if len(splits) > 1:
        kept = "train" if "train" in splits else splits[0]
        report.warn(f"{trainer} knows no splits, and would train on {', '.join(splits)} alike; pass --split {kept}")


def with_tasks_checked(sources: Sequence[Source], job: Job, report: Report, skipper: str = "") -> list[Source]:
    """Name the episodes without task text: the listed ones now, and the others as they load.

    They are errors if a trainer, named as `skipper`, would leave them out. Otherwise they get a warning.
    """
    checked = []
    for source in sources:
        # A table of tasks may replace a listed text when the episode loads.
        listed = [ref for ref in source.episodes if ref.task_from == "user" or not job.describe.tasks]
        empty = [source.number_of(ref) for ref in listed if ref.task is not None and not ref.task.strip()]
        what = f"{count(len(empty), 'episode')} without task text ({some(empty)})"
        remedy = _LABEL_ALL if len(empty) == len(source.episodes) else _LABEL_SOME
        if empty and skipper and job.run.on_error != "skip":
            report.fault(source.name, f"has {what}, which {skipper} would skip", remedy)
        elif empty and not skipper:
            report.warn(f"{source.name}: {what} would be trained on with an empty prompt; {remedy}")
        checked.append(source if empty and not skipper else source.then(_CheckTasks(skipper)))
    return checked


@dataclass(frozen=True)
class _CheckTasks:
    skipper: str

    def __call__(self, episode: Episode) -> Episode:
        has_text = [bool(text.strip()) for text in set(episode.tasks)]
        if all(has_text):
            return episode
        if self.skipper and not any(has_text):
            raise DataError.at(episode.where, f"has no task text, so {self.skipper} would skip it", _LABEL_ALL)
        warning = WarningText("frames without task text would be trained on with an empty prompt")
        return replace(episode, notices=(*episode.notices, warning))


def warn_of_named_changes(key: str, action: Feature, relative: Collection[int], option: str, report: Report) -> None:
    """Warn if the trainer would subtract the state from columns whose names say that they are changes already."""
    changes = [column_names(key, action)[at] for at in named_changes(key, action) if at in relative]
    if changes and action.delta is None:
        report.warn(
            f"the state would be subtracted from {some(changes)}, which by name hold changes or velocities. "
            f"If they do, leave them out of --to-option {option}"
        )
