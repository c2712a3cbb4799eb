"""Opens the sources, and serves the page on this machine until Ctrl-C."""

from __future__ import annotations

import errno
import hashlib
import logging
import os
import socket
import sys
import threading
import webbrowser
from collections.abc import Sequence
from pathlib import Path

import uvicorn

from robodata.checks.findings import printable
from robodata.checks.inspection.page import cleaning_command, title_of
from robodata.episode import Source
from robodata.errors import RobodataError, UsageError, count
from robodata.options import Arms, Describe
from robodata.readers.opening import open_sources
from robodata.storage import is_remote
from robodata.view.arms import ArmPlanner
from robodata.view.library import Library
from robodata.view.marks import MarkFile
from robodata.view.routes import Viewer
from robodata.view.scanning import Scan

DEFAULT_PORT = 8737


def serve(path: str, describe: Describe, arms: Arms, edits: Path | None, port: int | None, browser: bool) -> None:
    edits = _edits_path(path, edits)
    with _listen(port) as listener:
        sources = open_sources(path, describe)
        library, scan = Library(sources), Scan(sources)
        marks = MarkFile(edits, library)
        marks.read()  # a file with errors is reported before anything could be saved over it
        viewer = Viewer(library, marks, ArmPlanner(library, arms), scan, _heading(path, sources, describe, edits))
        config = uvicorn.Config(
            viewer.app(), log_level="error", lifespan="off", ws="none", proxy_headers=False, timeout_graceful_shutdown=1
        )
        server = uvicorn.Server(config)
        # Requests that Ctrl-C cuts short would each print a traceback.
        logging.getLogger("uvicorn.error").addFilter(lambda record: not server.should_exit)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        print(f"Showing {count(len(library.entries), 'episode')} of {printable(path)} at {address}")
        print(f"Marks are saved to {printable(str(edits))}. Press Ctrl-C to stop.", flush=True)
        if browser and _has_screen():
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        try:
            server.run([listener])
        except KeyboardInterrupt:  # the usual way to stop
            pass
        finally:
            scan.stop()
            viewer.arms.stop()
    if edits.exists():
        print(f"\nTo apply the marks:\n  {printable(viewer.heading['command'])}")


def _edits_path(source: str, given: Path | None) -> Path:
    """Return where marks are saved: beside the source, or for a remote one in the current folder."""
    path, default_name = Path(source), f"{title_of(source)}_edits.csv"
    if is_remote(source):
        edits = given or Path(default_name)
    else:
        parent = path.resolve().parent if path.name in ("", "..") else path.parent
        edits = given or parent / default_name
        if edits.resolve().is_relative_to(path.resolve()):
            raise UsageError(f"{edits} lies in {source}, which is never changed; name a file outside it with --edits")
    if edits.is_dir():
        raise UsageError(f"--edits takes a CSV file, but {edits} is a folder")
    if not os.access(edits.resolve().parent, os.W_OK):
        raise UsageError(f"marks cannot be saved in {edits.parent}, which is absent or read-only; pass --edits FILE")
    return edits


def _listen(port: int | None) -> socket.socket:
    """Without --port, take the usual port if it is free, and else any."""
    try:
        listener = socket.create_server(("127.0.0.1", DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        cause = "it is in use" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
        raise RobodataError(f"cannot listen on port {port}: {cause}. Choose another with --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each small answer waits 40 ms for an ACK
    return listener


def _heading(path: str, sources: Sequence[Source], describe: Describe, edits: Path) -> dict[str, str]:
    identity = repr((str(edits.resolve()), [(str(source.root), len(source.episodes)) for source in sources]))
    return {
        "name": title_of(path),
        "edits": str(edits),
        "command": cleaning_command("merge", path, sources, describe, ["--edits", str(edits)]),
        "dataset": hashlib.sha256(identity.encode()).hexdigest()[:16],
    }


def _has_screen() -> bool:
    """Over SSH, Python would otherwise open a text browser in the terminal."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
