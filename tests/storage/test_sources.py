"""Sources in buckets: what is fetched, the cache's limit, credentials, and stores that fail."""

import gc
import itertools
import os
import signal
import subprocess
import threading
from pathlib import Path

import h5py
import pytest
from support import COMMAND, advice, digests, h2r, hdf5, rlds, robodata
from support.hub import running_hub
from support.jobs import LENGTHS, convert, write_lerobot
from support.plain import Plain, numbered
from support.stamps import stamps
from support.stores import KEY_ID, SECRET, on_both

import robodata as api
from robodata.mirrored import whole
from robodata.readers.opening import METADATA_ONLY, open_source
from robodata.storage import Location, mirror
from robodata.storage.cache import Cache

LARGE = (320, 240)  # images beside which a file's headers are small


def listed(address):
    with mirror.opened(mirror.Session()):
        return open_source(address, api.Describe(), METADATA_ONLY)


def files_of(address):
    with mirror.opened(mirror.Session()):
        store = Location.parse(address).open()
        return [path.relative_to(store.path).as_posix() for path in store.files]


def on_disk():
    """The bytes that the cache takes up now."""
    total = 0
    for folder, _, names in os.walk("cache"):
        for name in names:
            try:
                total += Path(folder, name).stat().st_blocks * 512
            except FileNotFoundError:
                continue
    return total


def times(count, trouble, is_chosen=lambda request: True):
    """Disturb the first few of the chosen requests."""
    left = itertools.count(count, -1)
    return lambda request: trouble if is_chosen(request) and next(left) > 0 else None


@on_both
def test_only_headers_and_the_chosen_episodes_are_fetched(store):
    address = store.add("raw", h2r.write_h2r("raw", LENGTHS, LARGE))
    sizes = [path.stat().st_size for path in sorted(Path("raw").iterdir())]
    assert [ref.length for ref in listed(address).episodes] == LENGTHS
    assert convert(address, dry_run=True).frames == sum(LENGTHS)
    assert store.bytes_read() < sum(sizes) / 5

    store.requests.clear()
    convert(address, choose=api.Choose(episodes="1,3"))
    assert Plain("out").stamps(h2r.ROBOT) == numbered([6, 5], 1, [1, 3])
    assert [store.bytes_read(f"episode_{n}") // size for n, size in enumerate(sizes)] == [0, 1, 0, 1]
    assert Plain("out").record["sources"][0]["root"] == address


def test_of_lerobot_only_the_chosen_files_are_touched(store):
    address = store.add("set", write_lerobot("set"))
    assert len(listed(address).episodes) == 4 and all(key.startswith("set/meta/") for key in store.seen("get"))
    convert(address, choose=api.Choose(episodes="2", cameras="robot"))
    touched = {key for key in store.seen("get") if "/meta/" not in key}
    assert touched == {"set/data/chunk-000/file-002.parquet", f"set/videos/{h2r.ROBOT}/chunk-000/file-002.mp4"}
    assert Plain("out").stamps(h2r.ROBOT) == numbered([3], 1, [2])
    assert api.validate(address, deep=True).ok and api.validate("out", against=[address]).ok


def test_of_many_episode_files_only_the_chosen_are_looked_into(store, monkeypatch):
    monkeypatch.setattr("robodata.readers.remote._MOST_HEADERS", 3)
    convert(store.add("raw", h2r.write_h2r("raw", LENGTHS)), choose=api.Choose(episodes="2"))
    assert set(store.seen("get")) == {"raw/episode_0.hdf5", "raw/episode_2.hdf5"}
    assert Plain("out").stamps(h2r.ROBOT) == numbered([3], 1, [2])


def test_a_folder_of_datasets_and_a_single_file(store):
    write_lerobot("set", lengths=[2, 3])
    store.add("sets/a", "set")
    store.add("sets/b", "set")
    store.put("sets/notes.txt", b"tuesday")
    assert f"{store}/sets/notes.txt" in " ".join(convert(f"{store}/sets/").notices)
    assert Plain("out").lengths == [2, 3, 2, 3]

    folder = rlds.write("bridge", {"train": [[rlds.episode(0, 2)], [rlds.episode(1, 5)]]})
    shard = f"{store.add('bridge', folder)}/{rlds.shards(folder)[1].name}"  # its schema lies beside it
    assert convert(shard, "one", describe=api.Describe(src_fps=10)).frames == 5


def watch_the_disk(peaks):
    """Return a function for a server to call at each request."""

    def watch(*request):
        peaks.append(on_disk())

    return watch


def test_a_source_ten_times_the_cache_converts_on_workers(store):
    address = store.add("raw", h2r.write_h2r("raw", [2] * 50, (160, 120)))
    size, peaks = sum(path.stat().st_size for path in Path("raw").iterdir()), []
    store.disturb = watch_the_disk(peaks)
    flags = ("--task", "t", "--codec", "h264", "--preset", "ultrafast", "--workers", 2)
    said = robodata("convert", address, "-o", "out", *flags, env={"ROBODATA_CACHE_GB": str(size / 10 / 1e9)}).stderr
    assert Plain("out").stamps(h2r.ROBOT) == numbered([2] * 50, 1)
    assert size / 50 < max(peaks) < 1.05 * size / 10 and "limit" not in said  # whole blocks count on the disk
    assert store.bytes_read() < 2 * size and list(Path("cache").iterdir()) == []


def test_one_file_ten_times_the_cache_is_read_in_parts(store, monkeypatch):
    hdf5.robomimic("lift/demo.hdf5", {number: stamps(number, 4, 0, (160, 120)) for number in range(3)})
    monkeypatch.setenv("ROBODATA_CACHE_GB", str((size := Path("lift/demo.hdf5").stat().st_size) / 10 / 1e9))
    store.disturb = watch_the_disk(peaks := [])
    convert(f"{store.add('lift', 'lift')}/demo.hdf5")
    (camera,) = (key for key, entry in Plain("out").info["features"].items() if entry["dtype"] == "video")
    assert Plain("out").stamps(camera) == numbered([4, 4, 4]) and max(peaks) < size / 10


def test_the_hub_streams_what_its_cache_may_not_hold(store):
    """The bucket is not used; its fixture sets the cache's folder."""
    for number in range(30):
        hdf5.lab(f"raw/take_{number}.h5", stamps(number, 2, 0, (160, 120)))
    size, peaks = sum(path.stat().st_size for path in Path("raw").iterdir()), []
    with running_hub() as hub:
        hub.add("lab/raw", "raw")
        hub.refuse = watch_the_disk(peaks)
        environment = {**hub.environment(), "ROBODATA_CACHE_GB": str(size / 10 / 1e9)}
        flags = ("--task", "t", "--src-fps", 10, "--codec", "h264", "--preset", "ultrafast", "--workers", 1)
        with advice.paused():
            robodata("convert", "hf://datasets/lab/raw", "-o", "out", *flags, env=environment)
    assert Plain("out").stamps("observation.images.top") == numbered([2] * 30)
    assert 0 < max(peaks) < 1.1 * size / 10 and not list(Path("hf-home").rglob("*.h5"))


def test_a_file_that_is_about_to_be_opened_is_never_removed(store, monkeypatch):
    """Another thread fills the cache between the moment a library is given the path and the moment it opens it."""
    monkeypatch.setenv("ROBODATA_CACHE_GB", "1e-9")
    for name in "abc":
        store.put(f"set/{name}", name.encode() * 100)

    def elsewhere(action):
        (thread := threading.Thread(target=action)).start()
        thread.join()

    def in_c(path):
        return subprocess.run(["cat", path], capture_output=True).stdout

    with mirror.opened(mirror.Session()):
        first, second, third = sorted(Location.parse(f"{store}/set").local_path().iterdir())
        whole(first)
        elsewhere(lambda: (second.read_bytes(), third.read_bytes()))
        assert in_c(first) == b"a" * 100 and b"b" not in in_c(second)
        assert second.read_bytes() == b"b" * 100
    assert store.seen("get") == ["set/a", "set/b", "set/c", "set/b"]


@on_both
def test_a_listing_of_several_pages_is_whole_or_an_error(store):
    names = [f"{number:04}.txt" for number in range(store.page_size + 10)]
    for name in names:
        store.put(f"set/{name}", b"1")
    store.put("set_other/0.txt", b"1")
    for marker in ("set/", "set/logs_$folder$") if store.scheme == "s3" else ():
        store.put(marker, b"")
    troubles = iter(["garble", 503])
    store.disturb = lambda request: next(troubles, None) if request.is_later_page else None
    assert files_of(f"{store}/set") == names and next(troubles, None) is None

    store.disturb = lambda request: "garble" if request.is_later_page else None
    with pytest.raises(api.RobodataError, match=rf"^{store}/set: cannot be listed, in \d+ attempts"):
        files_of(f"{store}/set")


@on_both
def test_failures_that_pass_are_retried(store, monkeypatch):
    monkeypatch.setenv("ROBODATA_RETRY_SECONDS", "600")
    address, troubles = store.add("raw", h2r.write_h2r("raw", LENGTHS)), [500, 503, "drop", "cut", "garble"]
    seen = set()

    def disturb(request):
        if request.key not in seen and troubles:
            seen.add(request.key)
            return troubles.pop(0)

    store.disturb = disturb
    convert(address, on_error="skip")
    assert Plain("out").stamps(h2r.ROBOT) == numbered(LENGTHS, 1) and not troubles


def test_garbage_in_another_thread_cannot_hang_a_read_of_hdf5(store):
    address = store.add("raw", h2r.write_h2r("raw", [3], LARGE))
    unused, waited = [h5py.h5p.create(h5py.h5p.FILE_ACCESS) for _ in range(100)], []

    def make_garbage():
        cycle = [unused.pop()]
        cycle.append(cycle)
        del cycle
        return [[] for _ in range(2 * gc.get_threshold()[0])]  # enough to start a collection

    def during_a_request(request):
        if request.kind == "get" and not any(waited):
            (thread := threading.Thread(target=make_garbage)).start()
            thread.join(10)
            waited.append(thread.is_alive())

    store.disturb = during_a_request
    try:
        assert [ref.length for ref in listed(address).episodes] == [3]
    finally:
        unused.clear()  # h5py can crash if it frees these as Python exits
        gc.collect()
    assert waited and not any(waited) and gc.isenabled()


@pytest.mark.parametrize("stage", ["listing", "work"])
def test_a_failure_that_lasts_is_never_skipped(store, stage, monkeypatch):
    address = store.add("raw", h2r.write_h2r("raw", LENGTHS))
    working = threading.Event()
    expect = Cache.expect
    monkeypatch.setattr(Cache, "expect", lambda *arguments: (working.set(), expect(*arguments)))
    store.disturb = lambda request: 503 if "_2" in request.key and (stage == "listing" or working.is_set()) else None
    with pytest.raises(api.RobodataError) as raised:
        convert(address, on_error="skip")
    assert f"{address}/episode_2.hdf5: cannot be read, in 3 attempts: the store limits the rate" in str(raised.value)
    assert not Path("out").exists()
    store.disturb = lambda request: None
    assert convert(address, on_error="skip").episodes == 4


def test_a_worker_does_not_skip_a_file_that_was_replaced(store):
    address = store.add("set", write_lerobot("set", "lerobot-v2.1"))
    video, reads = f"set/videos/chunk-000/{h2r.ROBOT}/episode_000001.mp4", itertools.count(1)
    store.disturb = lambda request: store.put(video, b"new") if request.key == video and next(reads) == 2 else None
    flags = ("--on-error", "skip", "--size", "32x24", "--codec", "h264", "--workers", 1)
    said = robodata("convert", address, "-o", "out", *flags, status=1, env={"ROBODATA_CACHE_GB": "1e-9"}).stderr
    assert f"{store}/{video}: cannot be read: it was deleted or replaced" in said and not Path("out").exists()


def test_a_damaged_file_is_named_by_its_address_and_can_be_skipped(store):
    address = store.add("raw", h2r.write_h2r("raw", LENGTHS))
    store.put("raw/episode_1.hdf5", Path("raw/episode_1.hdf5").read_bytes()[:50_000])
    (skipped,) = convert(address, on_error="skip").skipped
    assert skipped == f"{address}/episode_1.hdf5: the HDF5 file is truncated"
    assert Plain("out").lengths == [4, 3, 5]


@on_both
def test_addresses_that_lead_nowhere(store):
    store.put("set/a.txt", b"1")
    for address, message in {
        f"{store.scheme}://no-such-bucket/set": "cannot be listed: the bucket does not exist",
        f"{store}/se": "no such file or folder in the bucket",
        f"{store}/set/*.txt": "no such file or folder in the bucket\n +patterns are not expanded",
    }.items():
        with pytest.raises(api.RobodataError, match=f"^{address.replace('*', '.')}: {message}"):
            files_of(address)
    store.disturb = lambda request: 403
    with pytest.raises(api.RobodataError, match=f"^{store}/set: cannot be listed: access is refused.*\n +give cred"):
        files_of(f"{store}/set")


def test_a_key_cannot_leave_the_cache(store):
    store.put("set/../../../../../escaped", b"1")
    with pytest.raises(api.RobodataError, match="cannot be the path of a file"):
        files_of(f"{store}/set")


@pytest.mark.parametrize("credentials", ["none", "refused"])
def test_a_public_bucket_needs_no_credentials(store, credentials, monkeypatch):
    address = store.add("raw", h2r.write_h2r("raw", [2]))
    if credentials == "none":
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    store.disturb = lambda request: 403 if request.is_signed else None
    assert convert(address).frames == 2


def test_credentials_reach_no_message_and_no_file(store, caplog):
    address = store.add("raw", h2r.write_h2r("raw", [2]))
    caplog.set_level("DEBUG", "robodata")
    store.disturb = times(1, 500)
    convert(address)
    said = [caplog.text, *(Path("out", name).read_text("latin-1") for name in digests("out"))]
    store.disturb = lambda request: 403
    for name in (
        address,
        f"s3://{KEY_ID}:{SECRET}@bucket/a",
        f"{address}?X-Amz-Signature={SECRET}",
        f"https://{SECRET}",
    ):
        for source, output in ((name, "other"), ("raw", name + "/out")):
            with pytest.raises(api.RobodataError) as raised:
                convert(source, output)
            said.append(str(raised.value))
    assert "trying again" in said[0] and not any(word in text for text in said for word in (KEY_ID, SECRET))


def test_what_a_killed_command_left_is_deleted_by_the_next(store):
    address = store.add("raw", h2r.write_h2r("raw", [2]))
    arrived, release = threading.Event(), threading.Event()
    store.disturb = lambda request: (arrived.set(), release.wait())[0] if request.kind == "get" else None
    with subprocess.Popen([COMMAND, "inspect", address]) as process:
        try:
            assert arrived.wait(120)
            (left,) = Path("cache").iterdir()
            files_of(address)
            assert left.exists()
        finally:
            process.send_signal(signal.SIGKILL)
            release.set()
    files_of(address)
    assert not left.exists()
