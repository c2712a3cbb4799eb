"""Divides the arrays of a file into episodes: numbered arrays, rows laid end to end, or all of them as one."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from robodata.episode import ACTION, STATE
from robodata.errors import WarningText, some
from robodata.readers.layout import naming, roles
from robodata.readers.layout.arrays import WHOLE, Arrays, Part, Read
from robodata.readers.layout.boundaries import EPISODE_WORD, Boundaries, find_boundaries, misfit
from robodata.readers.layout.mapping import KeyMap, find_key

# Where a key may hold its episode's number. The key without the match is the array's name within the episode.
_NAMED_NUMBER = re.compile(rf"^{EPISODE_WORD}[_-]?(\d{{1,9}})[/._-]|[/._-]{EPISODE_WORD}[_-]?(\d{{1,9}})(?=/|$)", re.I)
_BARE_NUMBERS = (
    re.compile(r"^(\d{1,9})[/._-]|/(\d{1,9})(?=/|$)"),
    re.compile(r"[._-]?(?<!\d)(\d{1,9})$"),
    re.compile(r"[._-]?(?<!\d)(\d{1,9})(?=/|$)"),
)
_LEAST_TRANSPOSED = 50  # columns; few robots take this many values an action
_MATRICES = ((3, 3), (3, 4), (4, 4))
_CALIBRATION = re.compile(r"matrix|intrinsic|extrinsic|transform|(\b|_)k$", re.I)
_NAME_LIST = re.compile(r"(joint|motor|action|state|camera|column)_?names$", re.I)
_NO_EPISODE = "as they have a row neither for each frame nor for each episode"


@dataclass(frozen=True)
class Split:
    """The episodes of a file, each with its arrays as if it were stored alone. They can be iterated once."""

    episodes: Iterable[tuple[Part, Arrays]]
    per_episode: Collection[str] = ()  # keys with one row for the whole episode
    left_out: dict[str, str] = field(default_factory=dict)  # keys, each with the reason
    notices: tuple[str, ...] = ()


def split_episodes(arrays: Arrays, read: Read, keymap: KeyMap, may_guess: bool = True) -> Split:
    """Find the episodes. `may_guess` also allows a cut at done flags. A mapped array is never a boundary."""
    mapped = {found for entry in keymap.features for key in entry.keys if (found := find_key(key, arrays))}
    if numbered := _numbered(arrays, mapped, keymap):
        return numbered
    leading = _leading_key(arrays, keymap)
    if leading is None:
        return Split([(WHOLE, arrays)])
    boundaries = find_boundaries(arrays, read, leading, mapped, may_guess)
    if len(boundaries.edges) > 2 or boundaries.used:
        return _end_to_end(arrays, boundaries, mapped)
    return Split([(WHOLE, arrays)], notices=boundaries.notices)


def _leading_key(arrays: Arrays, keymap: KeyMap) -> str | None:
    """Return the key whose rows are the frames: the action's, or else one with the most common number of rows."""
    actions = [find_key(entry.keys[0], arrays) for entry in keymap.features if entry.feature == ACTION]
    actions += [key for key in arrays if roles.is_action_name(key)]
    if action := next((key for key in actions if key and arrays[key].rows), None):
        return action
    counts = Counter(array.rows for array in arrays.values() if array.rows)
    rows = max(counts, key=lambda rows: (counts[rows], rows), default=None)
    return next((key for key, array in arrays.items() if array.rows == rows), None)


def _end_to_end(arrays: Arrays, boundaries: Boundaries, mapped: Collection[str]) -> Split:
    edges = boundaries.edges.tolist()
    rows, number = edges[-1], len(edges) - 1
    kept = {key: array for key, array in arrays.items() if key not in boundaries.used}
    stored = _without_data_folder(kept, boundaries, mapped)
    kept = {own: kept[key] for own, key in stored.items()}
    renamed = {own: key for own, key in stored.items() if own != key}
    if number == 1:
        return Split([(Part(keys=renamed), kept)], notices=boundaries.notices)

    ids = {own for own, key in stored.items() if key in boundaries.ids}
    shared = {key for key, array in kept.items() if array.is_single}
    per_episode = _per_episode(kept, number) if number != rows else set()
    longer = {key for key, array in kept.items() if array.rows == rows + number}  # each has a final observation
    per_frame = _per_frame(kept, rows) - ids
    fitting = ids | shared | per_episode | longer | per_frame
    others = [key for key in kept if key not in fitting]
    if key := _first_essential(others, kept, mapped, number):
        raise misfit(f"{boundaries.keys[0]} covers {rows:,} rows, but {stored[key]} has {kept[key].rows:,}")

    def episodes() -> Iterator[tuple[Part, Arrays]]:
        for at, (start, stop) in enumerate(itertools.pairwise(edges)):
            lengths = dict.fromkeys(ids | per_episode, 1) | dict.fromkeys(longer, stop - start + 1)
            lengths |= {key: (kept[key].rows if stop == rows else stop) - start for key in per_frame}
            own = {key: a if key in shared else a.with_rows(lengths[key]) for key, a in kept.items() if key in fitting}
            starts = dict.fromkeys(shared, 0) | dict.fromkeys(per_episode, at) | dict.fromkeys(longer, start + at)
            yield Part(f"episode {at}", start, starts, renamed), own

    notices = (f"cut into episodes by {some(boundaries.keys)}", *boundaries.notices)
    return Split(episodes(), ids | per_episode, {stored[key]: _NO_EPISODE for key in others}, notices)


def _per_episode(arrays: Arrays, episodes: int) -> set[str]:
    """Return the keys with a row for each episode. A matrix or a list of joints has that many only by chance."""
    keys = (key for key, array in arrays.items() if array.rows == episodes and not _NAME_LIST.search(key))
    return {key for key in keys if not (arrays[key].shape in _MATRICES and _CALIBRATION.search(key))}


def _first_essential(keys: list[str], arrays: Arrays, mapped: Collection[str], episodes: int) -> str | None:
    """Return the first of the keys that is mapped, or holds the state, the action or a camera."""
    needed = {*mapped, *itertools.chain(*roles.guess_roles(arrays).values())}
    cameras = {key for key in keys if naming.picture_kind(key, arrays[key]) and arrays[key].rows > episodes}
    return next((key for key in keys if key in needed or key in cameras), None)


def _per_frame(arrays: Arrays, rows: int) -> set[str]:
    """An observation may have one more row at the very end. A reward's extra row could be at either end."""
    return {
        key
        for key, array in arrays.items()
        if array.rows == rows or (array.rows == rows + 1 and not naming.column_name(key).startswith("next."))
    }


def _without_data_folder(arrays: Arrays, boundaries: Boundaries, mapped: Collection[str]) -> dict[str, str]:
    """Return each stored key by its name in an episode. Beside meta/episode_ends, data/action is just action."""
    short = {key.removeprefix("data/"): key for key in arrays}
    has_meta = boundaries.keys[0].startswith("meta/")
    if has_meta and len(short) == len(arrays) and not any(key.startswith("data/") for key in mapped):
        return short
    return {key: key for key in arrays}


def _numbered(arrays: Arrays, mapped: Collection[str], keymap: KeyMap) -> Split | None:
    """Return the episodes of arrays such as actions_0 and actions_1, unless the numbers count joints or robots."""
    if any(roles.is_action_name(key) and not re.search(r"\d", key) for key in arrays):
        return None
    readings = (_numbered_by(pattern, arrays, mapped, keymap) for pattern in (_NAMED_NUMBER, *_BARE_NUMBERS))
    return min(filter(None, readings), key=lambda split: len(split.left_out), default=None)


def _numbered_by(pattern: re.Pattern[str], arrays: Arrays, mapped: Collection[str], keymap: KeyMap) -> Split | None:
    groups = _by_number(arrays, pattern)
    leading = _leading_name(dict.fromkeys(name for keys in groups.values() for name in keys), keymap)
    if leading is None:
        return None
    groups = {number: keys for number, keys in sorted(groups.items()) if leading in keys}
    taken = {key for keys in groups.values() for key in keys.values()}
    rest = {key: array for key, array in arrays.items() if key not in taken}
    if taken.isdisjoint(mapped) and (pattern is _NAMED_NUMBER or _are_episodes(arrays, groups, leading, rest)):
        return _numbered_split(arrays, groups, leading, rest)
    return None


def _leading_name(names: Collection[str], keymap: KeyMap) -> str | None:
    """Return the name of the action or the state, which every episode must have."""
    mapped = (key for entry in keymap.features if entry.feature in (STATE, ACTION) for key in entry.keys)
    found = [find_key(key, names) for key in mapped]
    found += [*filter(roles.is_action_name, names), *filter(roles.is_state_name, names)]
    return next(filter(None, found), None)


def _by_number(arrays: Arrays, pattern: re.Pattern[str]) -> dict[int, dict[str, str]]:
    """Return, for each number, the stored keys by their names without it."""
    groups: dict[int, dict[str, str]] = {}
    for key in arrays:
        if match := pattern.search(key):
            name = key[: match.start()] + key[match.end() :]
            groups.setdefault(int(match[match.lastindex or 0]), {}).setdefault(name, key)
    return groups


def _are_episodes(arrays: Arrays, groups: dict[int, dict[str, str]], leading: str, rest: Arrays) -> bool:
    """Whether bare numbers count episodes, and not joints or robots."""
    firsts = [arrays[keys[leading]] for keys in groups.values()]
    if len(groups) < 2 or len({array.shape[1:] for array in firsts}) > 1:
        return False
    if len({array.rows for array in firsts}) > 1:
        return True
    # Joints hold one value a row. Robots share arrays, such as a camera or a clock, or have groups such as arm_0.
    has_vectors = any(arrays[key].width > 1 for keys in groups.values() for key in keys.values())
    is_shared = any(abs(array.rows - firsts[0].rows) <= 1 and array.rows != len(groups) for array in rest.values())
    return has_vectors and not is_shared and not _has_named_group(next(iter(groups.values()))[leading], leading)


def _has_named_group(key: str, name: str) -> bool:
    """Whether the number that turns `name` into `key` follows a group's own name, as in arm_0/action."""
    numbered = (folder for folder in key.split("/")[:-1] if folder not in name.split("/"))
    return any(not folder.isdigit() and not roles.is_state_name(folder.rstrip("0123456789_-")) for folder in numbered)


def _numbered_split(arrays: Arrays, groups: dict[int, dict[str, str]], leading: str, rest: Arrays) -> Split:
    shared = {key: array for key, array in rest.items() if array.is_single}
    own_rows = _per_episode(rest, len(groups)) - shared.keys()
    per_episode = {key: array.with_rows(1) for key, array in rest.items() if key in own_rows}
    episodes = (
        (
            Part(f"episode {number}", 0, {key: at for key in per_episode if key not in keys}, keys),
            {**shared, **per_episode, **{name: arrays[key] for name, key in keys.items()}},
        )
        for at, (number, keys) in enumerate(groups.items())
    )
    example = next(iter(groups.values()))[leading]
    notice = WarningText(
        f"numbered arrays such as {example} are read as one episode for each number; "
        "if the numbers count robots, join them with --map action=KEY+KEY"
    )
    left_out = {key: _NO_EPISODE for key in rest if key not in shared and key not in per_episode}
    return Split(episodes, set(per_episode), left_out, (notice,))


def axes_notice(arrays: Arrays, state_keys: Sequence[str], action_keys: Sequence[str]) -> list[str]:
    """Return a notice if the state and the action, or arrays named so, may not have time as their first axis."""
    state = next((arrays[key].shape for key in state_keys or filter(roles.is_state_name, arrays)), ())
    action = next((arrays[key].shape for key in action_keys or filter(roles.is_action_name, arrays)), ())
    if len(state) > 2 and len(action) > 2 and abs(state[1] - action[1]) <= 1:
        return [
            WarningText(
                "state and action have three axes, and the first is read as time; "
                "if it counts episodes, save one file for each"
            )
        ]
    if len(state) == len(action) == 2 and state[1] == action[1] >= max(_LEAST_TRANSPOSED, 2 * action[0]):
        return [
            WarningText(
                "state and action have far more columns than rows, and the rows are read as time; "
                "if the columns are the frames, as MATLAB saves them, transpose the arrays"
            )
        ]
    return []
