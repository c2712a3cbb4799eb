"""lerobot's own tools, with their defaults: `merge OUT SOURCE...` or `delete OUT SOURCE EPISODE`."""

import sys
from pathlib import Path

command, out, *rest = sys.argv[1:]
if command == "merge":
    from lerobot.datasets.aggregate import aggregate_datasets

    aggregate_datasets([f"local/{Path(root).name}" for root in rest], "local/out", list(map(Path, rest)), Path(out))
else:
    from lerobot.datasets.dataset_tools import delete_episodes
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    delete_episodes(LeRobotDataset("local/source", root=rest[0]), [int(rest[1])], out, "local/out")
