"""Rules for arms, rates and actions (docs/resampling.md)."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from .data import ACTION, DONE, STATE, gripper_columns

IDLE_EPS = 0.01
GRIPPER_CHANGE = 0.05


def resample(datasets, command):
    if not any(map(command.get, ("--arm", "--fps", "--actions"))):
        return datasets
    if command.isr_frames is not None:
        _check_isr(datasets, command.isr_frames)
    return [_resampled(dataset, command) for dataset in datasets]


def _resampled(dataset, command):
    fps = command.get("--fps", dataset.fps)
    arm, _, setting = command.get("--arm", "stride_1").partition("_")

    def resampled_episode(episode):
        kept = ARMS[arm](episode, dataset, setting, command)
        rows = _every(Fraction(dataset.fps) / Fraction(fps), len(kept))
        positions = np.interp(rows, np.arange(len(kept)), kept).round(9)
        if command.get("--no-blend"):
            positions = _nearest(positions).astype(float)
        episode = replace(episode, may_be_shorter=True) if arm == "isr" and command.isr_frames is None else episode
        return _episode_at(episode, positions, dataset, command.get("--actions"))

    result = dataset.map(resampled_episode, fps=fps)
    if command.get("--actions") == "next-state":
        return replace(result, features={**result.features, ACTION: result.features[STATE]}, actions="targets")
    return result


# Arms: each returns the positions that it keeps of an episode.


def _every(step, length):
    """Return the positions 0, step, 2 step and so on, to no later than the last frame."""
    return np.array([float(step * count) for count in range(int((length - 1) / step) + 1)])


def _evenly(episode, dataset, setting, command):
    return _every(Fraction(setting), len(episode))


def _velocities(dataset):
    """The columns of the action that are named as velocities, such as a mobile base's."""
    return [at for at, name in enumerate(dataset.features[ACTION] or ()) if "velocity" in name]


def _not_idle(episode, dataset, setting, command):
    actions = episode.columns[ACTION].astype(float)
    is_target = np.full(actions.shape[1], dataset.actions == "targets")
    is_target[_grippers(dataset, ACTION)] = True
    is_target[_velocities(dataset)] = False
    kept = [0] if is_target.all() else []
    for frame, action in enumerate(actions):
        at_rest = np.where(is_target, actions[kept[-1] if kept else 0], 0)
        if np.abs(action - at_rest).max() > IDLE_EPS:
            kept.append(frame)
    return np.array(kept or [0])


def _trimmed(episode, dataset, setting, command):
    """With targets, the motion starts from the last frame at rest."""
    busy = _not_idle(episode, dataset, setting, command)
    start = busy[1] - 1 if dataset.actions == "targets" and not _velocities(dataset) and len(busy) > 1 else busy[0]
    return np.arange(start, busy[-1] + 1)


def _isr(episode, dataset, setting, command):
    """Keep the frames that robodata kept. Until they are known, keep all."""
    return np.arange(len(episode)) if command.isr_frames is None else command.isr_frames[episode.origin]


def _check_isr(datasets, isr_frames):
    """ISR keeps whole frames in order, both ends, and each change of a gripper, scaled over all chosen episodes."""
    columns = gripper_columns(datasets[0].features[STATE]) or [-1]
    grippers = {e.origin: e.columns[STATE][:, columns].astype(float) for d in datasets for e in d.episodes}
    ranges = np.ptp(np.concatenate(list(grippers.values())), axis=0)
    for origin, values in grippers.items():
        kept = isr_frames[origin]
        assert (kept % 1 == 0).all() and (np.diff(kept) > 0).all(), f"ISR kept {kept} of {origin}"
        changes = np.flatnonzero((np.abs(np.diff(values, axis=0)) > GRIPPER_CHANGE * ranges + 1e-9).any(axis=1))
        needed = {0, len(values) - 1, *changes.tolist(), *(changes + 1).tolist()}
        assert needed <= set(kept), f"ISR kept {kept} of {origin}, but must keep {sorted(needed)}"


ARMS = {"stride": _evenly, "speed": _evenly, "idle": _not_idle, "trim": _trimmed, "isr": _isr}


# Values at the kept positions.


def _episode_at(episode, positions, dataset, actions):
    columns = {key: _values_at(values, positions, _grippers(dataset, key)) for key, values in episode.columns.items()}
    if DONE in columns:
        columns[DONE] = np.arange(len(positions))[:, None] == len(positions) - 1
    columns[ACTION] = _actions_at(episode.columns[ACTION], positions, _grippers(dataset, ACTION), actions == "sum")
    if actions == "next-state":
        columns[ACTION] = np.concatenate([columns[STATE][1:], columns[STATE][-1:]])
    images = {key: _linear(cells, positions) for key, cells in episode.images.items()}
    tasks, in_source = episode.tasks[_nearest(positions)], episode.positions[0] + positions  # it may have been cut
    return replace(episode, columns=columns, images=images, tasks=tasks, positions=in_source)


def _grippers(dataset, key):
    return gripper_columns(dataset.features[key]) or ([-1] if key == ACTION else [])


def _nearest(positions):
    return np.floor(positions + 0.5).astype(int)


def _neighbours(values, positions):
    """Return the rows before and after each position, and the weight of the later one."""
    weights = (positions % 1).reshape(-1, *[1] * (values.ndim - 1))
    return values[np.floor(positions).astype(int)].astype(float), values[np.ceil(positions).astype(int)], weights


def _linear(values, positions):
    before, after, weights = _neighbours(values, positions)
    return before + weights * (after - before)


def _on_sphere(quaternions, positions):
    """The sources' quaternions lie close together, so the way between two is never the long one."""
    before, after, weights = _neighbours(quaternions, positions)
    angles = np.maximum(np.linalg.norm(after - before, axis=1, keepdims=True), 1e-9)
    angles = 2 * np.arcsin(angles / 2)
    return (np.sin((1 - weights) * angles) * before + np.sin(weights * angles) * after) / np.sin(angles)


def _values_at(values, positions, grippers):
    nearest = values[_nearest(positions)]
    if values.dtype.kind != "f":
        return nearest
    switches = np.array([_is_switch(column, len(values) > 3) for column in values.T])
    for at in grippers:
        switches[at] = _is_switch(values[:, at], True) or np.isin(values[:, at], (-1, 0, 1)).all()
    between = np.where(switches, nearest, _linear(values, positions))
    for start in range(values.shape[1] - 3):
        four = slice(start, start + 4)
        if np.allclose(np.linalg.norm(values[:, four], axis=1), 1, atol=1e-4) and np.abs(values[:, four]).max() < 1:
            between[:, four] = _on_sphere(values[:, four], positions)
    return np.where(positions[:, None] % 1 == 0, nearest, between).astype(values.dtype)


def _is_switch(column, is_long_enough):
    return is_long_enough and len(np.unique(column)) <= 2


# Actions. An output frame's step runs from its position to the next one's, or to the episode's end.


def _actions_at(actions, positions, grippers, summed):
    if summed:
        ends, frames = np.append(positions[1:], len(actions)), np.arange(len(actions))
        overlaps = np.minimum(ends[:, None], frames + 1) - np.maximum(positions[:, None], frames)
        result = (overlaps.clip(0) @ actions).astype(actions.dtype)
        shown = np.maximum(np.ceil(ends) - 1, np.floor(positions)).astype(int)  # a gripper takes the last command
        result[:, grippers] = actions[shown][:, grippers]
    else:
        result, shown = _values_at(actions, positions, grippers), _nearest(positions)
    for at in grippers:
        if _holds_pulses(actions[:, at]):
            result[:, at] = _pulses_at(actions[:, at], positions, shown)
    return result


def _pulses(commands):
    """Return the frames of each run of commands of one sign."""
    runs = np.split(np.arange(len(commands)), np.flatnonzero(np.diff(np.sign(commands))) + 1)
    return [frames for frames in runs if commands[frames[0]]]


def _holds_pulses(commands):
    """A relative gripper is 0 in most frames, and has both signs or only short runs."""
    is_brief = all(len(frames) <= 3 for frames in _pulses(commands))
    return np.mean(commands == 0) > 0.5 and (is_brief or commands.min() < 0 < commands.max())


def _pulses_at(commands, positions, shown):
    """A pulse that would be lost goes to the output frame before it, or the next if that holds an earlier pulse."""
    shown = shown.copy()
    for frames in _pulses(commands):
        row = np.searchsorted(positions, frames[0], "right") - 1
        if row < 0:  # no frame is kept before it
            continue
        if commands[shown[row]] and shown[row] < frames[0]:
            row += 1
        if not np.isin(frames, shown).any() and row < len(shown) and not commands[shown[row]]:
            shown[row] = frames[0]
    return commands[shown]
