import os
import re
import struct
import threading

import pytest
from support.runs import LENGTHS, ended, until

ALMOST = sum(LENGTHS) - 2 * LENGTHS[0]  # episodes 0 and 7 are the shortest, and so the last


def collected(descriptor):
    """All that arrives, gathered by a thread."""
    data = bytearray()

    def read():
        try:
            while chunk := os.read(descriptor, 4096):
                data.extend(chunk)
        except OSError:  # how a terminal ends
            pass

    thread = threading.Thread(target=read, daemon=True)
    thread.start()
    return data, thread


@pytest.mark.parametrize("columns", [70, 0])
def test_a_terminal_gets_one_bar_that_notices_do_not_garble(site, columns):
    fcntl, termios = pytest.importorskip("fcntl"), pytest.importorskip("termios")
    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24 if columns else 0, columns, 0, 0))
    site.order("wait-0")
    if columns:
        site.order("die-once-3")
    run = site.start("--workers", 1, "--task", "wave", stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    data, thread = collected(screen)
    until(lambda: f"{ALMOST}/{sum(LENGTHS)} frames".encode() in data)
    site.revoke("wait-0")
    assert run.wait() == 0
    thread.join()
    os.close(screen)

    text = data.decode()
    assert max(len(bar) for bar in re.findall(r"[^\r\n]*% \|[^\r\n]*", text)) <= (columns or 80)
    left_on_screen = [line.rstrip("\r").rpartition("\r")[2].strip() for line in text.split("\n")]
    notices = [
        line for line in left_on_screen if line and not line.startswith(("listing", "finalizing", "writing", "next: "))
    ]
    assert [line[:41] for line in notices] == (["note: a worker died on h2r/episode_3.hdf5"] if columns else [])


def test_any_note_gets_a_line_of_its_own_beside_the_bar(site):
    screen, terminal = os.openpty()
    run = site.start("--workers", 9999, "--task", "wave", "--episodes", 0, stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    data, thread = collected(screen)
    assert run.wait() == 0
    thread.join()
    os.close(screen)
    assert re.search(r"(^|[\r\n])note: using \d+ workers? instead of 9999: [^\r|]*\r\n", data.decode())


def test_a_batch_job_gets_timed_lines(site):
    site.order("wait-0")
    run = site.start("--workers", 1, env={"ROBODATA_LOG_SECONDS": "0.05"})
    figures = rf"89%, {ALMOST} of 97 frames, 10 of 12 units, \d+ frames/s, about \d:\d\d:\d\d left"
    assert any(
        re.fullmatch(rf"\d{{4}}-\d\d-\d\d \d\d:\d\d:\d\d {figures}\n", line) for line in until_seen(run, "10 of 12")
    )
    site.revoke("wait-0")
    assert "\x1b" not in ended(run, 0)


def until_seen(run, text):
    for line in run.stderr:
        yield line
        if text in line:
            return
