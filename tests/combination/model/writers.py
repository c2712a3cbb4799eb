"""Rules for what each output format makes of the episodes (docs/lerobot.md, docs/npz.md, docs/trainers.md)."""

from dataclasses import replace

from .data import ACTION, STATE, SUBTASKS, Camera, Refusal
from .selection import long_enough

ENCODER_FLAGS = ("--codec", "--gop")
ARRAY_FORMATS = ("npz", "rlds", "robomimic", "aloha", "zarr")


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
    if SUBTASKS in joined.features and joined.format != "lerobot":
        raise Refusal("only LeRobot v3 holds subtasks", remedies=["--drop"])
    return WRITERS[joined.format](joined, datasets, command)


def conflict_of_flags(command):
    """Return the refusal that the flags earn whatever the sources hold, if any."""
    given = [flag for flag in ("--images", *ENCODER_FLAGS) if command.get(flag)]
    if given and command.get("--to") in ARRAY_FORMATS:
        return Refusal("the format holds no video", given[0])
    if "--images" in given and command.get("--to") == "gr00t":
        return Refusal("GR00T reads only video", "--images")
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


def _as_arrays(joined, command):
    cameras = {key: Camera(command.get("--size", camera.size), "raw") for key, camera in joined.cameras.items()}
    return replace(joined, cameras=cameras)


def _npz(joined, sources, command):
    """The episodes of a single source keep their numbers."""
    joined = _as_arrays(joined, command)
    has_parts = len({episode.number for episode in sources[0].episodes}) < len(sources[0].episodes)
    return joined if len(sources) == 1 and not has_parts else _renumbered(joined)


def _with_cameras(joined):
    if not joined.cameras:
        raise Refusal("the trainer needs a camera")
    return joined


def _gr00t(joined, sources, command):
    return _openpi(joined, sources, replace(command, options={"--codec": "h264", **command.options}))


def _openpi(joined, sources, command):
    return _lerobot(_with_cameras(joined), sources, command)


def _arrays(joined, sources, command):
    return _renumbered(_as_arrays(joined, command))


def _aloha(joined, sources, command):
    """Chains pass length=any, so the episodes keep their lengths."""
    joined = _arrays(_with_cameras(joined), sources, command)
    if len({camera.size for camera in joined.cameras.values()}) > 1:
        raise Refusal("ACT needs cameras of one size", remedies=["--size"])
    return joined


def _rlds(joined, sources, command):
    def in_float32(episode):
        vectors = {key: episode.columns[key].astype("float32") for key in (STATE, ACTION)}
        return replace(episode, columns={**episode.columns, **vectors})

    return _arrays(joined.map(in_float32), sources, command)


WRITERS = {
    "lerobot": _lerobot,
    "lerobot-v2.1": _lerobot,
    "npz": _npz,
    "gr00t": _gr00t,
    "openpi": _openpi,
    "rlds": _rlds,
    "robomimic": _arrays,
    "aloha": _aloha,
    "zarr": _arrays,
}
