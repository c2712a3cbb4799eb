"""One of two ranks that read a dataset through two workers each. It writes what it saw to RANK.json."""

import json
import pickle
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from robodata.train import WindowDataset
from support.stamps import read_stamp
from support.training import keys


def main(root, store, rank):
    datasets = {
        name: WindowDataset(root, full_sequence=True, equal_ranks=name == "equal") for name in ("whole", "equal")
    }
    torch.distributed.init_process_group("gloo", Path(store).as_uri(), world_size=2, rank=int(rank))
    seen = {}
    for name, dataset in datasets.items():
        dataset.set_epoch(3)
        seen[name] = []
        for batch in DataLoader(dataset, 5, num_workers=2):
            seen[name].append([read_stamp(picture)[:2] for picture in batch["image"].numpy()])
            if name == "equal":
                torch.distributed.all_reduce(batch["future_actions"].sum())  # as DDP does, once a batch
    # What a spawned worker is handed, in a process that belongs to no group.
    pickled = pickle.dumps(datasets["whole"])
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    seen["pickled"] = keys(pickle.loads(pickled))
    Path(f"{rank}.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
