"""H2R to Robometer against loading whole files and piping them to ffmpeg, and the memory of a token export.

Both Robometer exports run in the Python that has sentence-transformers, use every core, and embed the task with it.
"""

import re
import shutil
import subprocess

from harness import BASELINES, ROBODATA, arguments, footage, measure, ratio, show, workspace, write_h2r

TASK = "pick up the cube"
SIZE = (426, 240)  # H2R's
_DOWNLOAD = "import sentence_transformers as s; s.SentenceTransformer('sentence-transformers/all-MiniLM-L6-v2')"


def repeated(folder, episodes):
    """Repeat a recording's episodes up to that number: compressing each anew would take longer than the benchmark."""
    files = sorted(folder.iterdir())
    for episode in range(len(files), episodes):
        (folder / f"episode_{episode}.hdf5").hardlink_to(files[episode % len(files)])
    return folder


def clips(folder):
    """How many clips there are, their bytes, and the settings that x264 says it used, but for its threads."""
    files = sorted(folder.rglob("*.mp4"))
    settings = re.search(rb"options: ([^\0]*)", files[0].read_bytes())[1].decode().split()
    return len(files), sum(file.stat().st_size for file in files), {s for s in settings if "threads" not in s}


def robometer(options, pictures, work):
    print(f"robometer: {options.episodes} H2R files of {options.frames} frames, gzip as released")
    source = repeated(write_h2r(work / "h2r", pictures, 1, options.frames, gzip=True), options.episodes)
    python, ours, theirs = options.lerobot_python, work / "ours", work / "theirs"
    subprocess.run([python, "-c", _DOWNLOAD], check=True, capture_output=True)  # the timed runs are offline
    command = [python, BASELINES / "exports_ffmpeg.py", source, theirs, TASK]
    baseline = show("whole files piped to ffmpeg", measure(command, theirs, options.repeat))
    command = [python, "-m", "robodata", "convert", source, "--to", "robometer", "--task", TASK, "-o", ours]
    run = show("robodata", measure(command, ours, options.repeat))
    (count, size, settings), (their_count, their_size, their_settings) = clips(ours), clips(theirs)
    assert count == their_count == 2 * options.episodes
    assert settings == their_settings, settings ^ their_settings
    ratio("faster than the baseline", baseline.seconds / run.seconds, at_least=2)
    ratio("bytes of the clips, against the baseline's", size / their_size)
    shutil.rmtree(source)


def tokens(options, pictures, work):
    few = options.token_episodes
    print(f"tokens: --encoder raw, {few} and {10 * few} episodes of 100 frames")
    source, out, runs = write_h2r(work / "short", pictures, 1, 100), work / "tokens", []
    for episodes in (few, 10 * few):
        command = [*ROBODATA, "convert", repeated(source, episodes), "--to", "tokens", "--encoder", "raw", "-o", out]
        runs.append(show(f"{episodes} episodes", measure([*command, "--workers", 2], out, options.repeat)))
    ratio("peak memory at ten times the episodes", runs[1].total_mb / runs[0].total_mb, at_most=1.2)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--episodes", type=int, default=24)
    parser.add_argument("--frames", type=int, default=300)
    parser.add_argument("--token-episodes", type=int, default=4)
    options = parser.parse_args()
    pictures = footage(options.footage, SIZE)
    with workspace() as work:
        robometer(options, pictures, work)
        tokens(options, pictures, work)


if __name__ == "__main__":
    main()
