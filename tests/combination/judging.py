"""Compares what a command did with what the model predicts."""

import io
import json
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
from support import official
from support.inline import drop_real_time_priority
from support.stamps import cells

from combination.model import predict
from combination.model.data import SUBTASKS, Refusal
from combination.model.writers import conflict_of_flags
from combination.outputs import origins, read_output, read_statistics, subtask_at

# A stamp's bits are 215 levels apart, so a frame that is off by a sixth of a frame differs by more than this.
_BIT_TOLERANCE = 35
_COLOUR_TOLERANCE = 90
_FIGURES = {
    "min": np.min,
    "max": np.max,
    "mean": np.mean,
    "std": np.std,
    **{f"q{q:02}": lambda values, axis, q=q: np.quantile(values, q / 100, axis) for q in (1, 10, 50, 90, 99)},
}


def judge(command, outcome, datasets):
    """Check the outcome of a writing command. Return the model's dataset, or None after a right refusal."""
    expected = predict(command, datasets)
    if isinstance(expected, Refusal):
        _check_refusal(expected, command, outcome)
        return None
    assert outcome.status == 0, f"the command must succeed, but it said: {outcome.error}"
    if command.get("--val"):
        episodes = read_output(expected.name, expected.format).episodes
        command = replace(command, val_origins=frozenset(e.origin for e in episodes if e.split == "val"))
        expected = predict(command, datasets)
    if command.get("--arm", "").startswith("isr"):
        expected = predict(replace(command, isr_frames=dict(origins(command.output))), datasets)
    summary = json.loads(outcome.stdout)
    assert (summary["episodes"], summary["frames"]) == (len(expected.episodes), sum(map(len, expected.episodes)))
    assert summary["units"] > 1 or len(expected.episodes) == 1
    written = read_output(expected.name, expected.format)
    expected = _with_encoder_errors(expected, written, command)
    _check_dataset(written, expected)
    if expected.format.startswith("lerobot"):
        whole, by_episode = read_statistics(expected.name, expected.format)
        _check_statistics(whole, written.episodes, expected.name, has_count=expected.format != "lerobot-v2.1")
        for statistics, episode in zip(by_episode, written.episodes, strict=True):
            _check_statistics(statistics, [episode], f"{expected.name}, episode {episode.number}")
    return expected


def _with_encoder_errors(expected, written, command):
    """PyAV 15's AV1 encoder now and then misplaces a block. Where colours are off, expect just what it alone gives."""

    def corrected(model, episode):
        images = dict(model.images)
        for key, found in episode.images.items():
            is_av1 = key in images and expected.cameras[key].storage == "av1" and found.shape == images[key].shape
            if is_av1 and np.abs(found - images[key])[:, 3].max() >= _COLOUR_TOLERANCE:
                images[key] = _through_av1(images[key], expected.cameras[key].size, command.get("--gop", 2))
        return replace(model, images=images)

    assert len(written.episodes) == len(expected.episodes)
    return replace(expected, episodes=tuple(map(corrected, expected.episodes, written.episodes)))


def _through_av1(frames, size, gop):
    """Return the cells of stamps after PyAV has encoded them with lerobot's settings."""
    width, height = size
    images = frames[:, np.arange(height)[:, None] * 4 // height, np.arange(width) * 8 // width].round().astype(np.uint8)
    with av.open(file := io.BytesIO(), "w", format="mp4") as container:
        options = {"g": str(gop), "crf": "30", "preset": "12", "svtav1-params": "lp=1"}
        stream = container.add_stream("libsvtav1", 30, options, width=width, height=height, pix_fmt="yuv420p")
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")))
        container.mux(stream.encode())
    drop_real_time_priority()
    with av.open(io.BytesIO(file.getvalue())) as container:
        return np.array([cells(frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)])


def _check_refusal(refusal, command, outcome):
    assert outcome.status in (1, 2), f"the command must be refused, because {refusal}"
    assert not Path(command.output).exists()
    if flags := [refusal.culprit] if refusal.culprit else list(refusal.remedies):
        if other := conflict_of_flags(command):  # a command that is wrong in two ways may be refused for either
            flags.append(other.culprit)
        assert any(flag in outcome.error for flag in flags), f"{refusal}, but the command said: {outcome.error}"


def _check_dataset(written, expected):
    assert (written.format, written.fps, written.robot) == (expected.format, expected.fps, expected.robot)
    assert written.cameras == expected.cameras
    assert written.features == expected.features
    assert list(map(_outline, written.episodes)) == list(map(_outline, expected.episodes))
    for episode, model in zip(written.episodes, expected.episodes):
        where = f"{expected.name}, episode {episode.number}"
        np.testing.assert_allclose(episode.positions, model.positions, atol=1e-6, err_msg=f"{where}: source frames")
        assert episode.tasks.tolist() == model.tasks.tolist(), where
        for key, values in model.columns.items():
            assert episode.columns[key].dtype == values.dtype, f"{where}: {key}"
            _check_values(episode.columns[key], values, f"{where}: {key}")
        for key, colours in model.images.items():
            _check_images(episode.images[key], colours, f"{where}: {key}")


def _outline(episode):
    return episode.number, episode.origin, len(episode), episode.split, episode.fields


def _check_values(found, expected, where):
    if expected.dtype == object:
        assert found.tolist() == expected.tolist(), where
        return
    np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=1e-6, atol=1e-6, err_msg=where)


def _check_images(found, expected, where):
    """Both hold the cells of stamps: three rows of bits for the episode, frame and camera, and one of colours."""
    bit_errors = np.abs((found - expected)[:, :3].mean(axis=3)).max(axis=(1, 2))
    assert bit_errors.max() < _BIT_TOLERANCE, f"{where}: the frames' stamps are off by {bit_errors.round()} levels"
    assert np.abs(found - expected)[:, 3].max() < _COLOUR_TOLERANCE, f"{where}: wrong colours"


def _check_statistics(statistics, episodes, where, has_count=True):
    """Statistics describe the data that was written. Those of images come from a sample of pixels."""
    for key in episodes[0].columns.keys() - {SUBTASKS}:
        values = np.concatenate([episode.columns[key] for episode in episodes]).astype(float)
        assert statistics[key].get("count") == ([len(values)] if has_count else None), f"{where}: count of {key}"
        for name, figure in _FIGURES.items():
            _check_values(np.array(statistics[key][name]), figure(values, axis=0), f"{where}: {name} of {key}")
    for key in episodes[0].images:
        mean = np.concatenate([episode.images[key] for episode in episodes]).mean(axis=(0, 1, 2)) / 255
        np.testing.assert_allclose(np.ravel(statistics[key]["mean"]), mean, atol=0.05, err_msg=f"{where}: {key}")


def check_through_lerobot(runner, command, datasets, backend):
    """lerobot may miss a frame only where robodata has warned of open GOPs, and then the remedy must work."""
    from lerobot.datasets.video_utils import FrameTimestampError

    try:
        _read_with_lerobot(datasets[command.output], backend)
    except FrameTimestampError as error:
        if not _warns_of_open_gops(command.output, str(error)):
            raise
        remedy = replace(command, output=f"{command.output}_closed", options={**command.options, "--gop": 2})
        _read_with_lerobot(judge(remedy, runner.write(remedy), datasets), backend)


def _warns_of_open_gops(name, error):
    """The notice must be about the camera that lerobot's error names."""
    record = json.loads(Path(name, "meta/robodata.json").read_text())
    notices = [notice for run in (record, *record.get("appends", ())) for notice in run["episode_notices"]]
    return any(
        "open GOPs" in notice and "--gop 2" in notice and f"/{notice.split()[0]}/" in error for notice in notices
    )


def _read_with_lerobot(expected, backend):
    """Read each episode's first, middle and last frame with `LeRobotDataset`."""
    dataset = official.load(expected.name, backend)
    assert (dataset.num_episodes, len(dataset)) == (len(expected.episodes), sum(map(len, expected.episodes)))
    start = 0
    for episode in expected.episodes:
        for frame in sorted({0, len(episode) // 2, len(episode) - 1}):
            item, where = dataset[start + frame], f"lerobot with {backend}, episode {episode.number}, frame {frame}"
            found = (item["episode_index"].item(), item["frame_index"].item(), item["task"])
            assert found == (episode.number, frame, episode.tasks[frame]), where
            for key, values in episode.columns.items():
                _check_values(_values_of(item, key), values[frame], f"{where}: {key}")
            for key, colours in episode.images.items():
                image = 255 * item[key].numpy().transpose(1, 2, 0)
                _check_images(cells(image)[None], colours[frame][None], f"{where}: {key}")
        start += len(episode)


def _values_of(item, key):
    if key == SUBTASKS:
        return np.array([subtask_at(item[key], item["timestamp"].item())], object)
    return item[key].numpy().reshape(-1)


def check_validate(runner, result, against):
    """`validate --against` must pass on a result that the model has found right."""
    names = {episode.origin[0] if against == "inputs" else episode.recording for episode in result.episodes}
    outcome = runner.run("validate", result.name, *(word for name in sorted(names) for word in ("--against", name)))
    assert outcome.status == 0, outcome.stdout + outcome.error
