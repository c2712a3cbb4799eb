"""The built package, installed into clean environments outside the checkout."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

import pytest
from support import REPOSITORY, rlds, viewing
from support.hub import running_hub
from support.stores import AMBIENT, running_store

pytestmark = pytest.mark.packaging

UV = [sys.executable, "-m", "uv"]
UNAVAILABLE = {("lerobot", "3.10"): "lerobot needs Python 3.12"}
each_python = pytest.mark.parametrize("version", ["3.10", "3.13"])


def run(*command, status=0, env=None):
    environment = {**os.environ, **(env or {})}
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, env=environment)
    assert result.returncode == status and "Traceback" not in result.stderr, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module", autouse=True)
def clean_environment():
    """Neither the checkout nor the settings of a real cloud account may reach an installed copy."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", *AMBIENT))}
    with mock.patch.dict(os.environ, kept, clear=True):
        yield


def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"), "versions")
    for candidate in (*pyenv.glob(f"{version}.*/bin/python"), shutil.which(f"python{version}")):
        if candidate and subprocess.run([candidate, "-V"], capture_output=True).returncode == 0:
            return candidate
    pytest.skip(f"no Python {version} was found")


def installed(python, requirement, *options):
    """The `bin` folder of a new environment."""
    run(*UV, "venv", "--python", python, "env")
    run(*UV, "pip", "install", "--python", "env", requirement, *options)
    return Path("env/bin").absolute()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--out-dir", folder, REPOSITORY)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_what_it_should(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    tracked = run("git", "-C", REPOSITORY / "src", "ls-files").split()
    assert set(tracked) <= set(names) and "robodata/py.typed" in names
    assert {"LICENSE", "NOTICE"} <= {Path(name).name for name in names}


@pytest.fixture(params=["wheel", "git"])
def origin(request, wheel):
    return wheel.as_uri() if request.param == "wheel" else f"git+{REPOSITORY.as_uri()}"


@each_python
def test_a_clean_install_runs_the_headline_commands(origin, version, monkeypatch):
    scripts = installed(find_python(version), f"robodata @ {origin}")
    packages = {row["name"] for row in json.loads(run(*UV, "pip", "list", "-q", "--python", "env", "--format", "json"))}
    assert "av" in packages and not packages & {"torch", "tensorflow", "pandas"}
    robodata = scripts / "robodata"
    assert run(robodata, "--version") == run(scripts / "python", "-m", "robodata", "--version")

    run(robodata, "demo", "mes données")
    monkeypatch.chdir("mes données")
    run(robodata, "convert", "--src", "h2r", "--workers", 24, "--overwrite", "--codec", "h264")
    shutil.copytree("h2r_lerobot", "a")
    shutil.copytree("h2r_lerobot", "b")
    assert "Wrote 12 episodes" in run(robodata, "merge", "a/", "b/", "-o", "out/")
    monkeypatch.chdir("a")
    run(robodata, "resample", "--arm", "isr_d4")
    run(robodata, "validate", "../a_isr_d4", "--against", "../h2r")
    assert "[hub]" in run(robodata, "push", ".", "lab/set", status=1)


def test_the_readme_installs_and_runs_the_demo():
    run("git", "clone", "-q", REPOSITORY, "clone")
    install = re.search(r"```sh\n(.*)", (REPOSITORY / "README.md").read_text("utf-8"))[1]
    assert "Try next" in run("bash", "-c", f"cd clone && {install}")


SAMPLE = "demo/lerobot"
_TRAIN = f"from robodata.train import WindowDataset; next(iter(WindowDataset({SAMPLE!r}, view_mode='single')))"
_SAVE_VAE = (
    "import diffusers; diffusers.AutoencoderKLTemporalDecoder("
    "down_block_types=('DownEncoderBlock2D',) * 4, block_out_channels=(32,) * 4).save_pretrained('vae')"
)


def commands(*lines):
    def use(scripts):
        for line in lines:
            run(scripts / "robodata", *line.split())

    return use


def use_train(scripts):
    run(scripts / "python", "-c", _TRAIN)


def use_tokens(scripts):
    run(scripts / "python", "-c", _SAVE_VAE)
    commands(f"convert {SAMPLE} --to tokens --encoder temporalvae --weights vae --episodes 0 --arm stride_40")(scripts)


def use_arrayrecord(scripts):
    folder = rlds.write("mine", [rlds.episode()], container="array_record")
    commands(f"convert {folder} -o out --src-fps 10 --task wave --verify")(scripts)


def use_hub(scripts):
    with running_hub() as hub:
        run(scripts / "robodata", "push", SAMPLE, "lab/set", env=hub.environment())
        run(scripts / "robodata", "convert", "hf://datasets/lab/set", "-o", "out", env=hub.environment())


def use_bucket(scheme, scripts):
    with running_store(scheme) as store:
        store.new_bucket()
        env = {**store.environment(), "ROBODATA_CACHE_DIR": str(Path("cache").resolve())}
        run(scripts / "robodata", "convert", store.add("in", SAMPLE), "-o", f"{store}/out", env=env)
        assert "out/meta/info.json" in store.objects("out")


def use_view(scripts):
    with mock.patch.object(viewing, "COMMAND", scripts / "robodata"), viewing.serving(SAMPLE) as server:
        assert server.request("")[0] == 200 and server.json("api/dataset")


USES = {
    "arrayrecord": use_arrayrecord,
    "gcs": functools.partial(use_bucket, "gs"),
    "hub": use_hub,
    "lerobot": commands(f"validate {SAMPLE} --lerobot"),
    "ray": commands(f"convert {SAMPLE} -o out --executor ray --size 80x46"),
    "robometer": commands(f"convert {SAMPLE} --to robometer"),
    "ros": commands("demo demo --sample bags", "convert demo/bags --task wave --codec h264 --verify"),
    "s3": functools.partial(use_bucket, "s3"),
    "tokens": use_tokens,
    "train": use_train,
    "view": use_view,
    "zarr": commands(f"convert {SAMPLE} --to zarr -o buffer.zarr", "convert buffer.zarr -o out --src-fps 30"),
}


def test_every_extra_has_a_use(wheel):
    with zipfile.ZipFile(wheel) as files:
        metadata = files.read(next(name for name in files.namelist() if name.endswith("/METADATA"))).decode()
    assert set(re.findall(r"^Provides-Extra: (\S+)", metadata, re.MULTILINE)) == set(USES)


@pytest.mark.optin
@each_python
@pytest.mark.parametrize("extra", USES)
def test_each_extra_works_on_its_own(extra, origin, version):
    if (extra, version) in UNAVAILABLE:
        pytest.skip(UNAVAILABLE[extra, version])
    scripts = installed(find_python(version), f"robodata[{extra}] @ {origin}")
    run(scripts / "robodata", "demo", "demo", "--sample", "lerobot")
    USES[extra](scripts)
