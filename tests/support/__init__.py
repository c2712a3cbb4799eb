"""What tests share: numbered pictures, sample sources, the installed command, and two independent loaders."""

import hashlib
import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

from support import advice

COMMAND = str(Path(sysconfig.get_path("scripts"), "robodata"))
REPOSITORY = Path(__file__).resolve().parents[2]
_SAMPLES = Path(os.environ.get("ROBODATA_SAMPLES", REPOSITORY.parent / "shared" / "data"))


def robodata(*arguments, status=0, env=None, cwd=None):
    """Run the installed command and check its exit status. No run may end in a traceback, and its advice must work."""

    def run(words):
        result = subprocess.run([COMMAND, *words], capture_output=True, text=True, env=environment, cwd=cwd)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def status_and_errors(words):
        result = run(words)
        return result.returncode, result.stderr

    words, environment = [*map(str, arguments)], {**os.environ, **(env or {})}
    result = run(words)
    assert result.returncode == status, result.stdout + result.stderr
    advice.follow(words, result.stderr, status_and_errors if env or cwd else None)
    return result


def sample(path):
    """A real file by other people. They are not part of the project, so the test skips where they are absent."""
    if not (_SAMPLES / path).exists():
        pytest.skip(f"the sample {path} is absent")
    return _SAMPLES / path


def digests(folder):
    """The content of every file under a folder, by its relative path."""
    files = (path for path in sorted(Path(folder).rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
