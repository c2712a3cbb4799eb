"""Every row is the right one, for each container and method. The expected rows are worked out here, in plain code."""

import numpy as np
import pytest
from support import bags, digests, official, robodata
from support.inline import inline_workers
from support.plain import Plain
from support.stamps import read_stamp, stamp

import robodata as rd

MS = 10**6
JOINTS = ["elbow", "shoulder", "wrist"]
CAMERAS = {"top": 0, "wrist": 1}
FPS = 20


class Recording:
    """One second of jittered streams. Images are logged 60 to 90 ms late, and joints come in any order."""

    def __init__(self, seed=0):
        random = np.random.default_rng(seed)

        def times(first_ms, step_ms):
            steps = random.uniform(0.7, 1.3, 1000 // step_ms) * step_ms * MS
            return (bags.START + first_ms * MS + np.cumsum(steps).astype(np.int64)).tolist()

        self.seed, self.messages = seed, []
        self.times = {"state": times(0, 10), "action": times(7, 20), "top": times(20, 33), "wrist": times(3, 40)}
        self.values = {key: random.normal(size=(len(self.times[key]), 3)) for key in ("state", "action")}
        for key, topic in (("state", "/joint_states"), ("action", "/leader/joint_states")):
            for time, row in zip(self.times[key], self.values[key]):
                order = random.permutation(3)
                self.messages.append((topic, time + MS, *bags.joint_state(time, np.take(JOINTS, order), row[order])))
        for camera, form in (("top", bags.compressed), ("wrist", bags.raw)):
            delays = random.integers(60 * MS, 85 * MS, len(self.times[camera])).tolist()
            for number, (time, delay) in enumerate(zip(self.times[camera], delays)):
                self.messages.append(
                    (f"/{camera}/image", time + delay, *form(time, stamp(seed, number, CAMERAS[camera])))
                )

    def ticks(self):
        start, end = max(own[0] for own in self.times.values()), min(own[-1] for own in self.times.values())
        return range(start, end + 1, 10**9 // FPS)

    def sample(self, key, tick, method):
        times = self.times[key]
        if method == "hold":
            return max(number for number, time in enumerate(times) if time <= tick)
        return min(range(len(times)), key=lambda number: abs(times[number] - tick))

    def numbers(self, key, method):
        if method != "linear":
            return np.array([self.values[key][self.sample(key, tick, method)] for tick in self.ticks()])
        times, ticks = np.subtract(self.times[key], bags.START), np.subtract(self.ticks(), bags.START)
        return np.stack([np.interp(ticks, times, column) for column in self.values[key].T], axis=1)

    def stamps(self, camera, method):
        return [(self.seed, self.sample(camera, tick, method), CAMERAS[camera]) for tick in self.ticks()]


def convert(source, output, *options):
    with inline_workers():
        describe = rd.Describe(task="wave", src_option=options)
        return rd.convert(source, output, describe=describe, change=rd.Change(fps=FPS, codec="h264"))


@pytest.mark.parametrize("method", ["hold", "nearest", "linear"])
@pytest.mark.parametrize("container", [*bags.CONTAINERS, "mcap-lz4", "mcap-none", "mcap-unindexed"])
def test_each_row_is_the_right_one(container, method):
    recording = Recording()
    path = bags.write_bag("take", recording.messages, container, chunk_size=50_000)
    source = rd.open(path, rd.Describe(src_option=(f"fps={FPS}", f"sync={method}")))
    episode = source.read(source.episodes[0])
    assert source.schema.features["action"].names == source.schema.features["observation.state"].names == tuple(JOINTS)
    np.testing.assert_allclose(episode.columns["observation.state"], recording.numbers("state", method), atol=1e-6)
    np.testing.assert_allclose(episode.columns["action"], recording.numbers("action", method), atol=1e-6)
    for camera in CAMERAS:
        frames = episode.cameras[f"observation.images.{camera}"].read(range(episode.length))
        assert [read_stamp(f.to_ndarray(format="rgb24")) for f in frames] == recording.stamps(camera, method)


@pytest.mark.lerobot
@pytest.mark.parametrize(("container", "method"), [("bag-lz4", "hold"), ("db3", "nearest"), ("mcap", "linear")])
def test_lerobot_loads_the_right_rows(container, method):
    recording = Recording(1)
    convert(bags.write_bag("take", recording.messages, container), "out", f"sync={method}")
    items = list(official.load("out"))
    for feature, key in (("observation.state", "state"), ("action", "action")):
        np.testing.assert_allclose([item[feature].numpy() for item in items], recording.numbers(key, method), atol=1e-6)
    for camera in CAMERAS:
        found = [read_stamp(official.picture(item, f"observation.images.{camera}")) for item in items]
        assert found == recording.stamps(camera, method)


def test_a_folder_of_bags_converts_in_shards_and_validates():
    recordings = [Recording(seed) for seed in range(3)]
    for recording, container in zip(recordings, ("bag", "db3", "mcap")):
        bags.write_bag(f"takes/take_{recording.seed}", recording.messages, container)
    flags = ["--task", "wave", "--fps", FPS, "--codec", "h264", "--map", "state=joint_states.position[wrist,elbow]"]
    robodata("convert", "takes", "-o", "whole", *flags)
    output = Plain("whole")
    by_number = [recordings[origin["source_episode"]] for origin in output.origins]
    assert output.stamps("observation.images.top") == [s for one in by_number for s in one.stamps("top", "hold")]
    expected = np.concatenate([one.numbers("state", "hold")[:, [2, 0]] for one in by_number])
    np.testing.assert_allclose(output.column("observation.state"), expected, atol=1e-6)
    assert rd.validate("whole", against=["takes"], deep=True).ok

    describe = rd.Describe(task="wave", map=(flags[-1],))
    with inline_workers():
        for shard in ("0/2", "0/2", "1/2"):  # one is run again, as after an interruption
            change = rd.Change(fps=FPS, codec="h264")
            rd.convert("takes", "parts", describe=describe, change=change, run=rd.Run(shard=shard))
    rd.finalize("parts")
    assert digests("parts/data") == digests("whole/data")
    assert Plain("parts").stamps("observation.images.wrist") == output.stamps("observation.images.wrist")


def test_validation_sees_that_a_bag_holds_other_values():
    recording = Recording()
    convert(bags.write_bag("take", recording.messages), "out")
    for topic, _, _, fields in recording.messages:
        if topic == "/joint_states":
            fields["position"] += 1
    bags.write_bag("take", recording.messages)
    assert not rd.validate("out", against=["take.mcap"]).ok


@pytest.mark.parametrize("container", ["bag", "db3", "mcap"])
def test_evenly_stamped_rows_come_back_as_they_were(container):
    state = np.arange(24.0).reshape(8, 3)
    images = np.array([stamp(0, number) for number in range(8)])
    source = rd.open(bags.write_arrays("take", state, -state, {"top": images}, 30, container, task="wave"))
    episode = source.read(source.episodes[0])
    assert (source.schema.fps, list(episode.tasks)) == (30, ["wave"] * 8)
    assert episode.columns["observation.state"].tolist() == (-episode.columns["action"]).tolist() == state.tolist()


def test_planning_reads_few_chunks_and_a_short_episode_unpacks_each_once(monkeypatch):
    from robodata.readers.ros.containers.mcap import Mcap

    messages = [
        ("/top", time, *bags.raw(time, stamp(0, 0))) for time in range(bags.START, bags.START + 10**10, 50 * MS)
    ]
    path = bags.write_bag("take", messages)
    unpacked, unpack = [], Mcap._unpack
    monkeypatch.setattr(Mcap, "_unpack", lambda self, at: unpacked.append(at) or unpack(self, at))
    source = rd.open(path)
    assert len(unpacked) == 6
    episode = source.read(source.episodes[0])
    assert len(list(episode.cameras["observation.images.top"].read(range(200)))) == 200
    assert len(unpacked) == len(set(unpacked)) == 200
