"""The built package, installed into clean environments outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import REPOSITORY

pytestmark = pytest.mark.packaging

UV = [sys.executable, "-m", "uv"]


def run(*command, status=0):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, env=environment)
    assert result.returncode == status and "Traceback" not in result.stderr, result.stdout + result.stderr
    return result.stdout + result.stderr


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


@pytest.mark.parametrize("version", ["3.10", "3.13"])
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_a_clean_install_runs_the_headline_commands(wheel, origin, version, monkeypatch):
    scripts = installed(find_python(version), wheel if origin == "wheel" else f"git+{REPOSITORY.as_uri()}")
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


USES = {
    "lerobot": ["validate", "demo/h2r_lerobot", "--lerobot"],
    "ray": ["convert", "demo/h2r", "-o", "out", "--executor", "ray"],
    "robometer": ["convert", "demo/h2r", "--to", "robometer"],
}
SCRIPTS = {
    "train": "from robodata.train import WindowDataset as W; next(iter(W('demo/h2r_lerobot', view_mode='single')))",
    "arrayrecord": "from array_record.python.array_record_module import ArrayRecordReader",
    "ros": "import robodata.readers.ros.listing, mcap_protobuf.decoder, rosbags.rosbag1, ruamel.yaml, zstandard",
    "hub": "import robodata.hub; robodata.hub.client().HfApi()",
    "tokens": (
        "import diffusers, robodata as r;"
        "diffusers.AutoencoderKLTemporalDecoder("
        "down_block_types=('DownEncoderBlock2D',) * 4, block_out_channels=(32,) * 4).save_pretrained('vae');"
        "r.convert('demo/h2r', to='tokens', export=r.Export(encoder='temporalvae', weights='vae'),"
        "choose=r.Choose(max_episodes=1), arms=r.Arms(arm='stride_40'))"
    ),
}


@pytest.mark.optin
@pytest.mark.parametrize("extra", [*USES, *SCRIPTS])
def test_each_extra_works_on_its_own(wheel, extra):
    scripts = installed(sys.executable, f"robodata[{extra}] @ {wheel.as_uri()}")
    run(scripts / "robodata", "demo", "demo")
    if extra in USES:
        run(scripts / "robodata", *USES[extra])
    else:
        run(scripts / "python", "-c", SCRIPTS[extra])
