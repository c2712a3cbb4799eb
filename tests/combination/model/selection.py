"""Rules for describing sources and for choosing episodes and features (docs/commands.md, docs/merging.md)."""

from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from .data import CAMERA_PREFIX, SUBTASKS, Refusal
from .edits import has_subtask_rows, parts_of, validation_origins, with_subtask_column


def describe(datasets, command):
    return [replace(d, fps=command.get("--src-fps", d.fps), robot=command.get("--robot", d.robot)) for d in datasets]


def numbered(datasets):
    """Return each episode by the number that the user calls it. The numbers run on from one source to the next."""
    episodes, offset = {}, 0
    for dataset in datasets:
        episodes.update({offset + episode.number: episode for episode in dataset.episodes})
        offset = max(episodes) + 1
    return episodes


def _renew(datasets, episodes):
    """Return the datasets with the episodes that a changed copy of `numbered(datasets)` still holds."""
    numbers = iter(numbered(datasets))
    by_dataset = [[next(numbers) for _ in dataset.episodes] for dataset in datasets]
    return [
        replace(dataset, episodes=tuple(episodes[number] for number in own if number in episodes))
        for dataset, own in zip(datasets, by_dataset)
    ]


def label_tasks(datasets, command):
    """An entry of --tasks for the episode wins over one for its old text, and --task covers the rest."""
    table = command.get("--tasks", {})

    def labelled(number, episode):
        tasks = [table.get(number) or table.get(old) or command.get("--task", old) for old in episode.tasks.tolist()]
        return replace(episode, tasks=np.array(tasks))

    episodes = numbered(datasets)
    return _renew(datasets, {number: labelled(number, episode) for number, episode in episodes.items()})


def choose_episodes(datasets, command):
    """Edits come first, and the parts of an episode share its number. --val draws from what is left."""
    datasets = list(map(with_subtask_column, datasets)) if has_subtask_rows(command) else datasets
    episodes = numbered(datasets)
    places = [at for at, dataset in enumerate(datasets) for _ in dataset.episodes]
    chosen = [
        (at, number, part)
        for at, (number, episode) in zip(places, episodes.items())
        for part in parts_of(episode, number, datasets[at].fps, command)
    ]
    if splits := command.get("--split"):
        if not set(splits) <= {episode.split for episode in (*episodes.values(), *(part for _, _, part in chosen))}:
            raise Refusal("a split does not exist", "--split")
        chosen = [item for item in chosen if item[2].split in splits]
    for flag, keeps in (("--episodes", True), ("--exclude", False)):
        if listed := command.get(flag):
            named = {listed[0], listed[-1]} if isinstance(listed, range) else set(listed)
            if not named <= set(episodes):
                raise Refusal("an episode does not exist", flag)
            chosen = [item for item in chosen if (item[1] in listed) == keeps]
    if command.get("--only-success"):
        chosen = [item for item in chosen if item[2].fields.get("success")]
    return _with_new_splits(datasets, chosen[: command.get("--max-episodes")], command)


def _with_new_splits(datasets, chosen, command):
    """Where splits may have changed, each source's training episodes come first."""
    drawn = validation_origins([part for _, _, part in chosen], command) if command.get("--val") and chosen else ()
    parts = [(at, replace(part, split="val") if part.origin in drawn else part) for at, _, part in chosen]
    if command.get("--val") or command.get("--edits"):
        parts.sort(key=lambda item: item[1].split != "train")
    return [replace(d, episodes=tuple(part for own, part in parts if own == at)) for at, d in enumerate(datasets)]


def drop_short_episodes(datasets, command):
    """Those whose length is not known before the work are left to the writer. An arm reads them all beforehand."""
    return [d if d.estimates_lengths and not command.get("--arm") else long_enough(d, command) for d in datasets]


def long_enough(dataset, command):
    return dataset.filter(lambda episode: len(episode) >= command.get("--min-frames", 1))


def _renames(command):
    return dict(pair.split("=") for pair in command.get("--rename", []))


def is_chosen(key, command):
    """Whether --drop and --cameras keep a feature or camera."""
    if any(fnmatchcase(key, pattern) for pattern in command.get("--drop", [])):
        return False
    cameras = command.get("--cameras")
    if cameras is None or not key.startswith(CAMERA_PREFIX):
        return True
    return any(name.removeprefix(CAMERA_PREFIX) in cameras for name in (key, _renames(command).get(key, key)))


def choose_features(datasets, command):
    """--drop goes by the names before --rename, and --common-features by those after it."""
    renames = _renames(command)
    datasets = [_keep(d, {key: renames.get(key, key) for key in d.keys if is_chosen(key, command)}) for d in datasets]
    if command.get("--common-features"):
        common = set.intersection(*(set(dataset.keys) for dataset in datasets))
        datasets = [_keep(dataset, {key: key for key in common}) for dataset in datasets]
    has_subtasks = any(SUBTASKS in dataset.features for dataset in datasets)
    return list(map(with_subtask_column, datasets)) if has_subtasks else datasets


def _keep(dataset, new_keys):
    """Return the dataset with only the features and cameras in `new_keys`, under their new keys."""
    if len(set(new_keys.values())) < len(new_keys):
        raise Refusal("two features would have one name", "--rename")

    def kept(entries):
        return {new_keys[key]: value for key, value in entries.items() if key in new_keys}

    return dataset.map(
        lambda episode: replace(episode, columns=kept(episode.columns), images=kept(episode.images)),
        features=kept(dataset.features),
        cameras=kept(dataset.cameras),
    )
