"""Divides a vector's columns into the named groups of GR00T's modality file."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from robodata.errors import UsageError, some
from robodata.options import comma_list
from robodata.writers.trainers.columns import parse_range, spell_ranges
from robodata.writers.trainers.guide import distinct

Groups = dict[str, range]

# The first part that a column's name fits is its own. "waist" alone is not here: it is the first joint of ALOHA's arms.
_PARTS = {
    "gripper": r"grip|jaw",
    "hand": r"hand|finger|thumb|pinky|\b(index|middle|ring)\b",
    "leg": r"\b(leg|hip|knee|ankle)\b",
    "head": r"\b(head|neck)\b",
    "waist": r"torso|\bwaist (yaw|roll|pitch|lift)\b",
    "base": r"wheel|\bbase (linear|angular|vel\w*|[xy]|theta)\b|^(x|y|theta) vel$",
}


def parse_groups(text: str, option: str) -> Groups:
    """Read NAME:START-END,... Whether the groups fit a feature is left to `why_unfit`."""
    groups: Groups = {}
    for item in comma_list(text) or [text]:
        name, _, span = (part.strip() for part in item.partition(":"))
        if not re.fullmatch(r"[A-Za-z0-9_]+", name) or (columns := parse_range(span)) is None:
            raise UsageError(
                f"the option {option} takes NAME:START-END, such as arm:0-5,gripper:5-6, not {item!r}. "
                "END is exclusive, and a name has letters, digits and _"
            )
        if name in groups:
            raise UsageError(f"the option {option} names {name} twice")
        groups[name] = columns
    return groups


def why_unfit(groups: Groups, width: int) -> str:
    """Return what keeps the groups from holding each column exactly once; empty if nothing does."""
    if beyond := [name for name, columns in groups.items() if columns.stop > width]:
        return f"{some(beyond)} would reach past its {width} columns"
    uses = Counter(itertools.chain(*groups.values()))
    if twice := sorted(column for column, times in uses.items() if times > 1):
        names = [name for name, columns in groups.items() if not set(columns).isdisjoint(twice)]
        return f"{some(names)} overlap in the columns {spell_ranges(twice)}"
    if missing := [column for column in range(width) if column not in uses]:
        return f"no group holds the columns {spell_ranges(missing)} of its {width}"
    return ""


def spell_groups(groups: Groups) -> str:
    return ",".join(f"{name}:{columns.start}-{columns.stop}" for name, columns in groups.items())


def groups_from_names(names: Sequence[str]) -> Groups:
    """Return a group for each run of columns of one side and body part. Empty if the names show no parts."""
    runs = [(label, len(list(run))) for label, run in itertools.groupby(map(_label, names))]
    if len(runs) < 2:
        return {}
    ends = list(itertools.accumulate(size for _, size in runs))
    return dict(zip(distinct(label for label, _ in runs), map(range, [0, *ends], ends)))


def _label(name: str) -> str:
    words = " ".join(re.findall(r"[a-z]+|[0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    part = next((part for part, pattern in _PARTS.items() if re.search(pattern, words)), "arm")
    side = re.search(r"\b(left|right)\b", words)
    # The two fingers of one gripper are not two grippers.
    if side is None or (
        part == "gripper" and side.start() > 0 and re.search(r"grip\w* (left|right)|(left|right) (finger|jaw)", words)
    ):
        return "single_arm" if part == "arm" else part  # as in GR00T's own config for the SO-100
    return f"{side[1]}_{part}"
