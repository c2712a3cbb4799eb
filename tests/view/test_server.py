"""What the server of `robodata view` refuses, and how it treats the edits file."""

import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from support import digests, robodata
from support.recordings import record
from support.stamps import stamps
from support.viewing import serving

import robodata as api
from robodata.episode import Camera
from robodata.video.sources import array_frames
from robodata.view.images import BATCH_FRAMES, ImageCache
from robodata.view.scanning import scan

DROPPED = {"drop": True, "parts": [{"start": 0}], "subtasks": []}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("view")
    record(folder / "data", [30] * 3)
    (folder / "secret.txt").write_text("secret")
    before = digests(folder / "data")
    with serving("data", cwd=folder) as server:
        server.edits, server.key = folder / "data_edits.csv", server.json("api/dataset")["dataset"]
        yield server
    assert digests(folder / "data") == before


@pytest.fixture
def server(running):
    running.edits.unlink(missing_ok=True)
    return running


def save(server, number, marks, headers=None):
    return server.request(f"api/episodes/{number}/marks?dataset={server.key}", marks, headers)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "lab.example"},
        {"Host": "127.0.0.1.lab.example"},
        {"Origin": "http://lab.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
    ],
)
def test_other_sites_and_names_are_refused(server, headers):
    assert server.request("api/dataset", headers=headers)[0] == save(server, 0, DROPPED, headers)[0] == 403
    assert not server.edits.exists()


def test_a_tunnel_may_use_another_port(server):
    headers = {"Host": "localhost:9000", "Origin": "http://localhost:9000", "Sec-Fetch-Site": "same-origin"}
    assert save(server, 0, DROPPED, headers)[0] == 200


def test_only_the_page_and_the_source_are_served(server):
    episode = "api/episodes/0"
    paths = ["secret.txt", "../routes.py", "%2e%2e/routes.py", "api/episodes/3", f"{episode}/values?key=timestamp"]
    for path in [*paths, f"{episode}/cameras/1/video", f"{episode}/cameras/0/images/4"]:
        assert server.request(path)[0] == 404, path
    video = next(server.edits.parent.rglob("episode_000000.mp4")).read_bytes()
    assert server.request(f"{episode}/cameras/0/video", headers={"Range": "bytes=10-99"}) == (206, video[10:100])


def test_rows_that_were_typed_meanwhile_are_kept(server):
    save(server, 0, DROPPED)
    server.edits.write_text("Episode;Start;End;Split;Remark\n2;0.5s;;val;shaky\n1;;20;;too fast\n")
    marks = server.json("api/dataset")["marks"]
    assert {number: [(p["start"], p["end"]) for p in own["parts"]] for number, own in marks.items()} == {
        "1": [(0, 20)],
        "2": [(15, None)],
    }
    assert save(server, 1, DROPPED)[0] == 200
    assert server.edits.read_text().splitlines()[1:] == ["episode 1,,,,,,true,,too fast", "2,0.5s,,,,val,,,shaky"]


def test_marks_that_the_page_has_not_seen_are_not_overwritten(server):
    def change(version, marks):
        return server.request(f"api/episodes/0/marks?dataset={server.key}&version={version}", marks)[0]

    kept, unmarked = {**DROPPED, "drop": False}, {**DROPPED, "drop": None}
    assert change("", DROPPED) == change("", DROPPED) == 200  # as when the first answer is lost
    before = server.edits.read_bytes()
    assert change("", kept) == 422 and server.edits.read_bytes() == before
    assert change(server.json("api/dataset")["versions"]["0"], unmarked) == change("", kept) == 200


def test_a_dropped_episode_has_one_row_that_holds_its_parts(server):
    def parts():
        return [(p["start"], p["end"], p["task"]) for p in server.json("api/dataset")["marks"]["1"]["parts"]]

    marks = {**DROPPED, "parts": [{"start": 2, "end": 9, "task": "a"}, {"start": 20, "task": 'b, "c"'}]}
    assert save(server, 1, marks)[0] == 200
    dropped = server.edits.read_text()
    server.edits.write_text(dropped.replace(",a,", ",typed,"))
    assert parts() == [(2, 9, "typed"), (20, None, 'b, "c"')]
    server.edits.write_text(dropped.replace(",true,", ",,"))  # --edits now keeps all of it
    assert parts() == [(0, None, "a")]
    for wrong in ("[[", '[{""start"": 30}, '):
        server.edits.write_text(dropped.replace("[", wrong))
        assert b"line 2" in server.request("api/dataset")[1]
    server.edits.write_text(dropped)
    assert save(server, 1, {**marks, "drop": False})[0] == 200
    assert "parts_if_kept" not in server.edits.read_text() and len(parts()) == 2


def test_the_scan_reports_what_the_listing_lacks():
    record("data", [8, 9])
    source = api.open("data")
    listed = [source.episodes[0], replace(source.episodes[1], length=5, task=None, exact=False)]
    real = {ref.id: ref for ref in source.episodes}
    *_, last = scan([replace(source, episodes=listed, load=lambda ref: source.load(real[ref.id]))])
    assert last.corrections == {1: (9, "pick")}


def test_bad_marks_and_bad_files_change_nothing(server):
    save(server, 0, DROPPED)
    before = server.edits.read_bytes()
    for parts in ([], [{"start": "1"}], [{"start": -1}], [{"start": 0, "end": 31}], [{"start": 0}, {"start": 5}], 7):
        assert save(server, 1, {**DROPPED, "drop": None, "parts": parts})[0] == 422, parts
    assert b"reload" in server.request("api/episodes/1/marks?dataset=other", DROPPED)[1]
    assert server.edits.read_bytes() == before
    server.edits.write_text(half_typed := "episode,start\n0,1x\n")
    status, answer = save(server, 1, DROPPED)
    assert status == 422 and b"line 2" in answer and server.edits.read_text() == half_typed


def test_the_command_works_from_inside_the_source(monkeypatch):
    record("data", [8, 8])
    monkeypatch.chdir("data")
    with serving(".") as server:
        dataset = server.json("api/dataset")
        server.json(f"api/episodes/0/marks?dataset={dataset['dataset']}", DROPPED)
    robodata(*shlex.split(dataset["command"])[1:])
    assert len(api.open("../data_clean").episodes) == 1


def test_what_is_refused_at_the_start(server):
    record("data")
    Path("old.csv").write_text("episode,drop\n7,true\n")
    for flags, status, message in [
        (["--edits", "data/meta/edits.csv"], 2, "lies in data"),
        (["--edits", "absent/edits.csv"], 2, "cannot be saved in absent"),
        (["--edits", "old.csv", "--port", 0], 1, "old.csv, line 2: there is no episode 7"),
        (["--port", server.port], 1, "it is in use"),
    ]:
        assert message in robodata("view", "data", "--no-browser", *flags, status=status).stderr


def test_the_cache_of_images_is_bounded_and_reads_on_without_seeking():
    class Counted:
        reads, frames = 0, array_frames(stamps(0, 20 * BATCH_FRAMES - 3), "top")

        def __len__(self):
            return len(self.frames)

        def read(self, rows):
            self.reads += 1
            return self.frames.read(rows)

    cache, frames, camera = ImageCache(limit=40_000), Counted(), Camera(64, 48)
    batches = [cache.batch("top", frames, camera, number) for number in range(20)]
    assert frames.reads == 1 and 0 < cache.size <= 40_000 < sum(map(len, batches))
    assert cache.batch("top", frames, camera, 19) is batches[19] and frames.reads == 1
    assert cache.batch("top", frames, camera, 0) == batches[0] and frames.reads == 2
