"""Outputs in buckets: the order of the upload, resuming it, and shards that share no disk."""

import itertools
from pathlib import Path

import pytest
from combination.small_units import small_units
from support import h2r, robodata
from support.inline import inline_workers
from support.jobs import FAST, LABELLED, content, convert
from support.plain import Plain, numbered
from support.stores import on_both

import robodata as api

LENGTHS = [2, 3, 2, 1]


@pytest.fixture
def raw():
    return h2r.write_h2r("raw", LENGTHS)


def uploaded(store):
    return [key.removeprefix("lab/out/") for key in store.seen("put") if "/.robodata/" not in key]


def local_files():
    return [path for path in Path("cache").rglob("*") if path.is_file()]


@on_both
def test_the_metadata_goes_last(store, raw):
    result = convert(raw, f"{store}/lab/out/")
    convert(raw, "local")
    assert content(store.copy_out("lab/out", "copy")) == content("local")
    is_metadata = [name.startswith("meta/") for name in uploaded(store)]
    assert is_metadata == sorted(is_metadata) and uploaded(store)[-1] == "meta/info.json"
    assert result.address == result.to_json()["output"] == f"{store}/lab/out" and result.episodes == 4
    assert local_files() == [] and sorted(path.name for path in Path().iterdir()) == ["cache", "copy", "local", "raw"]


def test_the_command_from_bucket_to_bucket(store, raw):
    address, flags = store.add("raw", raw), ("--task", "t", "--codec", "h264", "--workers", 1)
    assert robodata("convert", address, "-o", f"{address}/out", *flags).stdout.endswith(f" to {address}/out\n")
    assert Plain(store.copy_out("raw/out", "copy")).stamps(h2r.ROBOT) == numbered(LENGTHS, 1)
    assert api.validate(f"{address}/out", against=[address]).ok


@pytest.mark.parametrize("failing", ["put:.mp4", "delete:upload.json"])
def test_an_interrupted_upload_is_no_dataset_and_resumes(store, raw, failing, monkeypatch):
    (kind, ending), output = failing.split(":"), f"{store}/lab/out"
    store.disturb = lambda request: 403 if request.kind == kind and request.key.endswith(ending) else None
    with pytest.raises(api.RobodataError, match="access is refused") as raised:
        convert(raw, output)
    assert "the same command resumes the upload" in raised.value.__notes__[0]
    assert ("lab/out/meta/info.json" in store.objects()) == (kind == "delete")
    with pytest.raises(api.RobodataError, match=f"^{output}: its upload has not finished"):
        api.open(output)

    store.disturb = lambda request: None
    monkeypatch.setattr("robodata.run.work.run_task", None)  # nothing is converted again
    convert(raw, output)
    assert sorted(uploaded(store)) == [key.removeprefix("lab/out/") for key in store.objects()]
    assert Plain(store.copy_out("lab/out", "copy")).stamps(h2r.ROBOT) == numbered(LENGTHS, 1)


def test_an_interrupted_upload_of_other_data_is_not_mixed_in(store, raw):
    store.disturb = lambda request: 403 if request.key.endswith("info.json") else None
    with pytest.raises(api.RobodataError):
        convert(raw, f"{store}/lab/out")
    store.disturb = lambda request: None
    convert(h2r.write_h2r("raw", LENGTHS, first=7), f"{store}/lab/out", choose=api.Choose(cameras="robot"))
    assert Plain(store.copy_out("lab/out", "copy")).stamps(h2r.ROBOT) == numbered(LENGTHS, 1, range(7, 11))
    assert not any(h2r.HUMAN in key for key in store.objects())


def test_files_put_beside_an_interrupted_upload_are_never_deleted(store, raw):
    store.disturb = lambda request: 403 if request.kind == "put" and request.key.endswith("info.json") else None
    with pytest.raises(api.RobodataError, match="access is refused"):
        convert(raw, f"{store}/lab")
    store.disturb = lambda request: None
    store.put("lab/tuesday/episode_0.hdf5", b"a colleague's")
    before = store.objects()
    for overwrite in (False, True):
        with pytest.raises(api.RobodataError, match=r"holds other files .*tuesday/episode_0.hdf5"):
            convert(raw, f"{store}/lab", choose=api.Choose(cameras="robot"), overwrite=overwrite)
    assert store.objects() == before


def test_only_a_dataset_is_replaced_and_only_on_request(store, raw):
    output, source = f"{store}/lab/out", store.add("lab/raw", raw)
    store.put("lab/out_2/notes.txt", b"mine")
    convert(raw, output)
    before = store.objects()
    for name, place, message in (
        (raw, f"{store}/lab/out_2", "exists and is not a dataset"),
        (source, f"{store}/lab", "the output is or holds the source"),
        (output, f"{store}//lab/out/", "the output is or holds the source"),
        (f"{store}//lab/out", output, "the output is or holds the source"),
        (raw, f"{store}/lab/out_2/notes.txt", "is a file"),
        (raw, f"{output}/videos/small", f"lies inside the dataset {output}"),
        (raw, "s3://no-such-bucket/out", "the bucket does not exist"),
        (raw, "hf://datasets/lab/out", "robodata push"),
    ):
        with pytest.raises(api.RobodataError, match=message):
            convert(name, place, overwrite=True)
    with pytest.raises(api.RobodataError, match=f"^{output}: the output exists"):
        convert(raw, output)
    with pytest.raises(api.UsageError, match="--into adds to a local dataset"):
        api.convert(raw, into=output)
    store.requests.clear()
    assert output in convert(raw, output, dry_run=True, overwrite=True).message
    assert store.objects() == before and {request.kind for request in store.requests} == {"list"}

    convert(raw, output, choose=api.Choose(cameras="robot"), overwrite=True)
    assert store.objects() == [key for key in before if h2r.HUMAN not in key]
    assert next(key for key in store.seen("delete") if ".robodata" not in key) == "lab/out/meta/info.json"


def test_a_bucket_that_takes_no_files_is_found_before_the_work(store, raw, monkeypatch):
    store.disturb = lambda request: 403 if request.kind == "put" else None
    monkeypatch.setattr("robodata.run.work.run_task", None)
    with pytest.raises(api.RobodataError, match=f"^{store}/out: cannot be written: access is refused"):
        convert(raw, f"{store}/out")


def test_each_arm_gets_a_folder_and_finished_ones_are_kept(store, raw):
    options = {"arms": api.Arms(arm=("stride_2", "stride_3")), "change": FAST, "describe": LABELLED}
    store.disturb = lambda request: 403 if request.kind == "put" and "stride_3" in request.key else None
    with inline_workers():
        with pytest.raises(api.RobodataError):
            api.resample(raw, f"{store}/arms", **options)
        store.disturb, store.requests = (lambda request: None), []
        results = api.resample(raw, f"{store}/arms", **options)
    assert not any("stride_2" in key for key in store.seen("put"))
    for result, arm in zip(results, options["arms"].arm):
        assert (result.address, result.episodes) == (f"{store}/arms/{arm}", 4)
        assert sum(Plain(store.copy_out(f"arms/{arm}", arm)).lengths) == result.frames


@on_both
def test_shards_with_no_shared_disk_meet_in_the_bucket(store, raw, monkeypatch):
    source, output, machines = store.add("raw", raw), f"{store}/lab/out", itertools.count()

    def on_another_machine():
        (folder := Path(raw.resolve().parent, f"machine_{next(machines)}")).mkdir()
        monkeypatch.setenv("ROBODATA_CACHE_DIR", str(folder))

    with small_units(4):
        convert(raw, "local")
        on_another_machine()
        assert f"robodata finalize {output}" in convert(source, output, shard="0/2").message
        on_another_machine()
        with pytest.raises(api.RobodataError, match="shard 1 of 2 is missing"):
            api.finalize(output)
        convert(source, output, shard="1/2")
        assert uploaded(store) == []

        on_another_machine()
        store.disturb = lambda request: 403 if request.key.endswith("meta/info.json") else None
        with pytest.raises(api.RobodataError, match="access is refused"):
            api.finalize(output)
        store.disturb = lambda request: None
        assert api.finalize(output).episodes == 4
    assert content(store.copy_out("lab/out", "copy")) == content("local")
    assert not list(Path().glob("machine_*/**/*.*"))
    with pytest.raises(api.RobodataError, match="is finished already"):
        api.finalize(output)


def test_a_bucket_source_adds_its_new_episodes_to_a_local_dataset(store, raw):
    address = store.add("raw", h2r.write_h2r("first", LENGTHS[:2]))
    convert(address)
    for name in ("episode_2.hdf5", "episode_3.hdf5"):
        store.put(f"raw/{name}", (raw / name).read_bytes())
    with inline_workers():
        assert api.convert(address, into="out").episodes == 2
    assert Plain("out").stamps(h2r.ROBOT) == numbered(LENGTHS, 1)
