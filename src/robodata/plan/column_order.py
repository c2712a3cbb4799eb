"""Works out which column of one source is which column of another, from their names and modality.json groups."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

# lerobot has called one joint main_shoulder_pan, shoulder_pan and shoulder_pan.pos.
_SPELLING = re.compile(r"^main_|\.pos$|[\W_]")
_GENERIC_WORDS = "motor|joint|servo|axis|dof|dim|col|column|value|val|feature|index|idx|observation|obs|state|action"
_PLACEHOLDER = re.compile(rf"({_GENERIC_WORDS}|pos|qpos)*[a-z]?\d+|unknown|unnamed|none|")

UNNAMED, PLACEHOLDERS, PARTLY_NAMED, NAMED = range(4)
Order = list[int]  # the source's column for each column of the output


@dataclass(frozen=True)
class Columns:
    """What a source says of the columns of one feature."""

    width: int
    names: tuple[str, ...] = ()
    groups: tuple[tuple[str, tuple[int, ...]], ...] = ()  # the name and the columns of each, sorted by name

    @property
    def naming(self) -> int:
        """How much the names tell, from `UNNAMED` to `NAMED`."""
        real = [not _PLACEHOLDER.fullmatch(name) for name in plain(self.names)]
        return UNNAMED if not real else NAMED if all(real) else PARTLY_NAMED if any(real) else PLACEHOLDERS

    def reordered(self, order: Order) -> Columns:
        place = {column: at for at, column in enumerate(order)}
        names = tuple(self.names[column] for column in order) if self.names else ()
        return Columns(self.width, names, tuple((name, tuple(place[c] for c in own)) for name, own in self.groups))

    def group_summary(self) -> list[str]:
        by_place = sorted(self.groups, key=lambda group: min(group[1]))
        return [f"{name} {min(columns)}:{max(columns) + 1}" for name, columns in by_place]


def plain(names: Sequence[str]) -> list[str]:
    return [_SPELLING.sub("", name.lower()) for name in names]


def order_by_names(own: Columns, other: Columns) -> Order | None:
    """The order that gives `own` the names of `other`, if the names tell all columns apart."""
    if not (own.names and other.names):
        return None
    if own.names == other.names:
        return list(range(own.width))
    return _matched(own.names, other.names) or _matched(plain(own.names), plain(other.names))


def order_by_groups(own: Columns, other: Columns) -> Order | None:
    """The order that puts each group of `own` where `other` has it, if both have the same groups."""
    return _matched(_group_labels(own), _group_labels(other)) if own.groups and other.groups else None


def groups_in_names(own: Columns, other: Columns) -> Columns:
    """`other`, with those groups of `own` that its names spell out, as base_x and base_y do for a base of two columns.

    If that leaves one group and as many columns, they are that group's.
    """
    names, found = plain(other.names), {}
    for group, columns in own.groups:
        word = plain([group])[0]
        places = tuple(at for at, name in enumerate(names) if word and word in name)
        if len(places) == len(columns):
            found[group] = places
    unfound = [(group, columns) for group, columns in own.groups if group not in found]
    rest = tuple(sorted(set(range(other.width)).difference(*found.values())))
    if found and len(unfound) == 1 and len(unfound[0][1]) == len(rest):
        found[unfound[0][0]] = rest
    return Columns(other.width, other.names, tuple(sorted(found.items())))


def groups_clash(own: Columns, other: Columns) -> bool:
    """Whether a group lies in other columns. One that is only wider, as an arm with its gripper is, does not."""
    theirs = {plain([name])[0]: set(columns) for name, columns in other.groups}
    pairs = ((set(columns), theirs.get(plain([name])[0])) for name, columns in own.groups)
    return any(same and not (columns <= same or same <= columns) for columns, same in pairs)


def names_clash(own: Columns, other: Columns) -> bool:
    """Whether matching by position would put a column under the name of another of its own."""
    names, wanted = plain(own.names), plain(other.names)
    if _counted(names) and _counted(wanted):
        return False
    return any(name != theirs and name in wanted for name, theirs in zip(names, wanted))


def _matched(labels: Sequence[Hashable], wanted: Sequence[Hashable]) -> Order | None:
    place: Mapping[Hashable, int] = {label: at for at, label in enumerate(labels)}
    if len(place) == len(labels) == len(wanted) and place.keys() == set(wanted):
        return [place[label] for label in wanted]
    return None


def _group_labels(columns: Columns) -> list[Hashable]:
    """Each column's groups and its place in them. Columns outside all groups are counted."""
    labels: list[set[tuple[str, int]]] = [set() for _ in range(columns.width)]
    for name, members in columns.groups:
        for offset, column in enumerate(members):
            labels[column].add((plain([name])[0], offset))
    ungrouped = iter(range(columns.width))
    return [frozenset(label) if label else next(ungrouped) for label in labels]


def _counted(names: Sequence[str]) -> bool:
    """Whether names only count the columns, from 0 or from 1, as joint_0, joint_1, gripper do."""
    numbers = [int(match[0]) for name in names if (match := re.search(r"\d{1,9}$", name, re.ASCII))]
    in_place = numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))
    return bool(numbers) and in_place and all(name[-1:].isdigit() for name in names[: len(numbers)])
