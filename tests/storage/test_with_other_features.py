"""Where buckets meet folders of datasets, and options that name files."""

import json
from pathlib import Path

import pytest
from support import h2r, robodata
from support.inline import inline_workers
from support.jobs import convert
from support.stores import on_both

import robodata as api

LENGTHS = [2, 3]


@pytest.fixture
def raw():
    return h2r.write_h2r("raw", LENGTHS)


def test_a_merge_in_a_bucket_is_not_counted_beside_its_sources(store, raw):
    for name in "ab":
        convert(raw, f"{store}/sets/{name}")
    with inline_workers():
        api.merge([f"{store}/sets/a", f"{store}/sets/b"], f"{store}/sets/both")
    for number, source in enumerate((f"{store}/sets", store.copy_out("sets", "downloaded"))):
        result = convert(source, f"out_{number}")
        assert result.episodes == 2 * len(LENGTHS) and "left out, as made from other data" in str(result.notices)
    assert json.loads(Path("downloaded/a/meta/robodata.json").read_text())["sources"][0]["root"] == str(raw.resolve())


def test_other_files_are_not_written_to_a_local_folder_named_like_the_bucket(store, raw):
    for words in (("inspect", raw, "--html"), ("view", raw, "--edits"), ("demo",)):
        assert "takes a local path, not s3://" in robodata(*words, f"{store}/file", status=2).stderr
    with pytest.raises(api.UsageError, match="--plot takes a local path"):
        api.resample(raw, "out", arms=api.Arms(arm="stride_2", plot=f"{store}/kept.png"))
    assert not Path("s3:").exists()


@on_both
def test_a_printed_recipe_spells_buckets_as_they_were_typed_and_runs(store, raw):
    convert(raw, f"{store}/in")
    recipe = robodata("merge", f"{store}/in", "-o", f"{store}/out", "--print-config").stdout
    assert f'output = "{store}/out"' in recipe and f'path = "{store}/in"' in recipe
    Path("jobs").mkdir()
    Path("jobs/job.toml").write_text(recipe)
    robodata("merge", "--config", "jobs/job.toml")
    assert [ref.length for ref in api.open(f"{store}/out").episodes] == LENGTHS
