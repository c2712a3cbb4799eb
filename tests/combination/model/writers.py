"""Rules for what each output format makes of the episodes (docs/lerobot.md, docs/npz.md)."""

from dataclasses import replace

from .data import Camera, Refusal
from .selection import long_enough

ENCODER_FLAGS = ("--codec", "--gop")


def write(datasets, command):
    """Join the datasets in the order given, except that the episodes of one split are brought together."""
    episodes = [episode for dataset in datasets for episode in dataset.episodes]
    splits = list(dict.fromkeys(episode.split for episode in episodes))
    episodes.sort(key=lambda episode: splits.index(episode.split))
    actions = {dataset.actions for dataset in datasets}
    joined = replace(
        datasets[0],
        name=command.output,
        format=command.get("--to", "lerobot"),
        episodes=tuple(episodes),
        actions=actions.pop() if len(actions) == 1 else "unmarked",
    )
    if not (joined := long_enough(joined, command)).episodes:
        raise Refusal("no episode is left")
    if refusal := conflict_of_flags(command):
        raise refusal
    return WRITERS[joined.format](joined, datasets, command)


def conflict_of_flags(command):
    """Return the refusal that the flags earn whatever the sources hold, if any."""
    given = [flag for flag in ("--images", *ENCODER_FLAGS) if command.get(flag)]
    if given and command.get("--to") == "npz":
        return Refusal("npz holds arrays", given[0])
    if "--images" in given and len(given) > 1:
        return Refusal("images have no encoder", "--images")
    return None


def _renumbered(dataset):
    return replace(dataset, episodes=tuple(replace(e, number=at) for at, e in enumerate(dataset.episodes)))


def _lerobot(joined, sources, command):
    cameras = {
        key: Camera(command.get("--size", camera.size), _storage({s.cameras[key].storage for s in sources}, command))
        for key, camera in joined.cameras.items()
    }
    return _renumbered(replace(joined, cameras=cameras))


def _storage(of_sources, command):
    """Unless an option says otherwise, LeRobot video and images stay what they are, and the rest becomes AV1."""
    if command.get("--images"):
        return "images"
    usual = "images" if "images" in of_sources and not command.get("--gop") else "av1"
    return command.get("--codec") or next(iter(of_sources - {"raw", "images"}), usual)


def _npz(joined, sources, command):
    """The episodes of a single source keep their numbers."""
    cameras = {key: Camera(command.get("--size", camera.size), "raw") for key, camera in joined.cameras.items()}
    joined = replace(joined, cameras=cameras)
    has_parts = len({episode.number for episode in sources[0].episodes}) < len(sources[0].episodes)
    return joined if len(sources) == 1 and not has_parts else _renumbered(joined)


WRITERS = {"lerobot": _lerobot, "lerobot-v2.1": _lerobot, "npz": _npz}
