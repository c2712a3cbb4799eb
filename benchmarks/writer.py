"""One recording script on robodata.Writer and on lerobot's streaming writer: two 640x480 cameras, to AV1."""

import sys

import numpy as np
from harness import BASELINES, arguments, encoded_frames, measure, off_grid_footage, ratio, show, workspace


def main():
    parser = arguments(__doc__)
    parser.add_argument("--episodes", type=int, default=4)
    parser.add_argument("--frames", type=int, default=200, help="of each episode")
    parser.add_argument("--quick", action="store_true", help="leave out our run on lerobot's av, and the long episode")
    options = parser.parse_args()
    with workspace() as folder:
        np.save(folder / "images.npy", off_grid_footage(options.footage, frames=min(400, max(2, options.frames))))

        def run(name, python, library, episodes=options.episodes, frames=options.frames, repeat=1):
            script = [python, BASELINES / "writer_script.py", library, folder / "images.npy", folder / "out"]
            measured = show(name, measure([*script, episodes, frames], folder / "out", repeat))
            if (written := encoded_frames(folder / "out")) != 2 * episodes * frames:
                sys.exit(f"{name} wrote {written} of {2 * episodes * frames} images")
            return measured

        print(f"{options.episodes} episodes of {options.frames} frames")
        ours = run("robodata.Writer", sys.executable, "robodata", repeat=options.repeat)
        theirs = run("lerobot's streaming writer", options.lerobot_python, "lerobot")
        ratio("faster than lerobot's streaming writer", theirs.seconds / ours.seconds, at_least=3)
        ratio("cores in use", ours.cpu_seconds / ours.seconds)
        if not options.quick:
            old_av = run("robodata.Writer on av 15", options.lerobot_python, "robodata")
            ratio("on av 15: faster than the streaming writer", theirs.seconds / old_av.seconds)
            long = run("one episode, ten times as long", sys.executable, "robodata", 1, 10 * options.frames)
            ratio("its memory against that of short episodes", long.main_mb / ours.main_mb, at_most=1.25)


if __name__ == "__main__":
    main()
