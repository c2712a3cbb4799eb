"""lerobot's own loader. Only tests marked `lerobot` may call this."""

from pathlib import Path

BACKENDS = ("pyav", "torchcodec")


def load(root, backend="pyav", **options):
    """`LeRobotDataset` on a local folder, with no network and a cache that ends with the test."""
    import datasets
    import huggingface_hub.constants
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    offline = huggingface_hub.constants.HF_HUB_OFFLINE
    huggingface_hub.constants.HF_HUB_OFFLINE = True
    datasets.config.HF_DATASETS_CACHE = Path.cwd() / ".datasets-cache"
    try:
        return LeRobotDataset("local/test", root=Path(root).resolve(), video_backend=backend, **options)
    finally:
        huggingface_hub.constants.HF_HUB_OFFLINE = offline


def picture(item, key):
    """An item's picture as (H, W, 3) uint8."""
    return (item[key].permute(1, 2, 0) * 255).round().byte().numpy()
