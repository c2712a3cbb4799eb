"""The planning stage of `--transform`, and of the renames that one source has for itself.

It runs before features are chosen, so that one can be built from others that are then left out.
"""

from __future__ import annotations

import fnmatch
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from robodata.episode import CAMERA_PREFIX, Feature, Source, as_rate
from robodata.errors import Problem, Report, UsageError, some, unknown
from robodata.formats.modality import MODALITY, column_groups
from robodata.options import Choose, Job
from robodata.plan.per_source import own_values
from robodata.plan.select import find_renames
from robodata.plan.transformed_columns import check_same_columns
from robodata.transforms import cameras
from robodata.transforms.cameras import change_camera
from robodata.transforms.features import keep_as
from robodata.transforms.near_names import near_name
from robodata.transforms.operations import OPERATIONS
from robodata.transforms.roles import action_keys
from robodata.transforms.syntax import Expression, parse_expression, parse_selection, split
from robodata.transforms.values import ChangeValues, change_values

# After these, the column groups of a GR00T dataset are still true.
_KEEP_GROUPS = {"deg2rad", "rad2deg", "scale", "offset", "clip", "invert", "threshold", "shift", "names"}


def transformed(sources: Sequence[Source], job: Job, report: Report, is_narrowed: bool) -> list[Source]:
    """Apply to each source its own transforms, then the job's, then its own renames.

    `is_narrowed` says that the keys were checked before, and that streams which are left out may be gone since.
    """
    result, used, keys = [], set[str](), list[str]()
    for source in sources:
        if _is_unreadable(source):  # its own errors say more than that of a key which it seems to lack
            result.append(source)
            used.update(job.change.transform)
            continue
        own_texts, own_renames = own_values(source, "transform"), own_values(source, "rename")
        for text in [*own_texts, *job.change.transform]:
            planner = _Planner(source, _new_names(source, [*job.choose.rename, *own_renames]), _warner(text, report))
            with _blaming(text, source if len(sources) > 1 else None):
                changed = planner.apply(parse_expression(text))
                if changed is None and text in own_texts and not is_narrowed:
                    raise _no_such_key(text, source.schema.entries)
            if changed is not None:
                source = _without_untrue_groups(source, changed, report)
                used.add(text)
        keys += source.schema.entries
        if job.arms.trajs and any(isinstance(step, ChangeValues) for step in source.steps):
            raise UsageError("--trajs replaces the values that --transform changes; transform the output instead")
        _warn_of_resampled_rows(source, job, report)
        renames = _new_names(source, own_renames) if is_narrowed else _checked_renames(source, own_renames)
        result.append(_renamed(source, renames) if renames else source)
    for text in (text for text in job.change.transform if text not in used and not is_narrowed):
        with _blaming(text, None):
            raise _no_such_key(text, dict.fromkeys(keys))
    check_same_columns(result, job, report)
    return result


def _is_unreadable(source: Source) -> bool:
    return all(any(f.feature is None and f.kind != "cut_short" for f in ref.faults) for ref in source.episodes)


@contextmanager
def _blaming(text: str, source: Source | None) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        where = f" for {source.name}" if source else ""
        raise UsageError(f"--transform {shlex.quote(text)}{where}: {error}") from None


def _warner(text: str, report: Report) -> Callable[[str], None]:
    return lambda cause: report.warn(f"--transform {shlex.quote(text)}: {cause}")


def _no_such_key(text: str, known: Collection[str]) -> UsageError:
    return unknown("feature or camera", parse_expression(text).target.key, known)


def _warn_of_resampled_rows(source: Source, job: Job, report: Report) -> None:
    changes_rate = job.change.fps is not None and as_rate(job.change.fps) != source.schema.fps
    if not changes_rate and job.arms.arm in ((), ("trim",)):
        return
    for step in (step for step in source.steps if isinstance(step, ChangeValues)):
        # Resampling itself adds up an action that holds only deltas, or warns of it.
        is_delta_action = step.feature.delta and action_keys({step.key: step.feature})
        for name, operation in step.operations:
            if name == "shift" or (name == "delta" and not operation.inputs and not is_delta_action):
                _warner(step.text, report)(
                    f"{name} counts the source's rows, which are resampled afterwards. To count the rows that are "
                    "written, transform the output in a second run"
                )


def _checked_renames(source: Source, pairs: Sequence[str]) -> dict[str, str]:
    try:
        return find_renames([source], Choose(rename=tuple(pairs)))
    except UsageError as error:
        raise UsageError(f"--per-source, for {source.name}: {error}") from None


def _new_names(source: Source, pairs: Sequence[str]) -> dict[str, str]:
    """The keys that renames give to those that the source has now. Some may be for other sources or later keys."""
    new_names: dict[str, str] = {}
    for pair in pairs:
        with suppress(UsageError):
            new_names.update(_checked_renames(source, [pair]))
    return new_names


def _renamed(source: Source, renames: Mapping[str, str]) -> Source:
    names = {key: renames.get(key, key) for key in source.schema.entries}
    if taken := [new for new in names.values() if list(names.values()).count(new) > 1]:
        raise UsageError(f"--per-source would give {source.name} two features called {taken[0]}")
    source = keep_as(source, names)
    return _with_faults(source, lambda fault: replace(fault, feature=names.get(fault.feature or "", fault.feature)))


def _with_faults(source: Source, change: Callable[[Problem], Problem | None]) -> Source:
    """The source with each error of its listing changed, or removed."""

    def changed(faults: Sequence[Problem]) -> tuple[Problem, ...]:
        return tuple(filter(None, map(change, faults)))

    episodes = [replace(ref, faults=changed(ref.faults)) if ref.faults else ref for ref in source.episodes]
    return replace(source, episodes=episodes, faults=changed(source.faults))


def _without_untrue_groups(before: Source, after: Source, report: Report) -> Source:
    """GR00T's column groups would misplace the columns, here and in a merge, once those have moved or changed form."""
    for step in after.steps[len(before.steps) :]:
        if not isinstance(step, ChangeValues) or _KEEP_GROUPS.issuperset(name for name, _ in step.operations):
            continue
        if step.key in before.schema.features and column_groups(before, step.key):
            report.warn(f"{MODALITY} is not carried over, because --transform changes the columns of {step.key}")
            return replace(after, side_files={name: p for name, p in after.side_files.items() if name != MODALITY})
    return after


@dataclass(frozen=True)
class _Planner:
    """Applies one expression to one source."""

    source: Source
    new_names: Mapping[str, str]
    warn: Callable[[str], None]

    def apply(self, expression: Expression) -> Source | None:
        """None if the source has nothing that the expression names."""
        name, first = expression.target.key, expression.calls[0]
        keys, origin = self._matches(name), None
        if first.name == "from":
            first.expect("from(KEY) or from(KEY+KEY)", 1)
            origin = self._origin_camera(first.arguments[0])
            if name in self.new_names and not expression.target.columns:
                self._warn_of_lost_values(name)
            if not keys and not expression.target.columns:
                keys = [self._new_key(name, origin is not None)]
                self._warn_of_near_name(keys[0], origin is not None)
        source = self.source
        for key in keys:
            source = self._applied(source, expression, key, origin)
        return source if keys else None

    def _warn_of_lost_values(self, key: str) -> None:
        copy = shlex.quote(f"{self.new_names[key]}=from({key})")
        self.warn(
            f"{key} is replaced first, and only then renamed to {self.new_names[key]}. To keep what it held under that "
            f"name, leave out the rename and put --transform {copy} first"
        )

    def _warn_of_near_name(self, key: str, is_camera: bool) -> None:
        known = self.source.schema.cameras if is_camera else self.source.schema.features
        if near := near_name(key, [*known, *(new for old, new in self.new_names.items() if old in known)]):
            kind = "camera" if is_camera else "feature"
            self.warn(f"{key} becomes a new {kind}, and {near} stays as it is. Did you mean {near}?")

    def _matches(self, name: str) -> list[str]:
        """The keys that a name stands for: as the source has them, or else as they are renamed."""
        schema = self.source.schema
        for names in ({key: key for key in schema.entries}, self.new_names):
            exact = [key for key, own in names.items() if own == name]
            by_end = [key for key, own in names.items() if key in schema.cameras and own.endswith(f".{name}")]
            if found := exact or by_end or [key for key, own in names.items() if fnmatch.fnmatchcase(own, name)]:
                return found
        return []

    def _one(self, name: str) -> str:
        keys = self._matches(name)
        if len(keys) > 1:
            raise UsageError(f"{name} must be one key, but may be any of {some(keys)}")
        if not keys:
            raise unknown("feature or camera", name, self.source.schema.entries)
        return keys[0]

    def _feature(self, name: str) -> tuple[str, Feature]:
        key = self._one(name)
        feature = self.source.schema.features.get(key)
        if feature is None or not feature.numeric:
            raise UsageError(f"{key} {'is a camera' if feature is None else 'holds text'}, but numbers are needed")
        return key, feature

    def _origin_camera(self, text: str) -> str | None:
        """The camera that `from` names; None if it names features."""
        first, *others = map(parse_selection, split(text, "+"))
        if (key := self._one(first.key)) not in self.source.schema.cameras:
            return None
        if others or first.columns:
            raise UsageError("a camera is built from one whole camera, as in from(stereo),half(left)")
        return key

    @staticmethod
    def _new_key(name: str, is_camera: bool) -> str:
        if not all(name.split(".")) or not name.isprintable() or set(name) & set("/\\*?"):
            raise UsageError(f"{name!r} cannot be the name of a new feature or camera")
        return CAMERA_PREFIX + name if is_camera and "." not in name else name

    def _applied(self, source: Source, expression: Expression, key: str, origin: str | None) -> Source:
        schema, is_built = source.schema, expression.calls[0].name == "from"
        is_camera = origin is not None if is_built else key in schema.cameras
        if key in (schema.features if is_camera else schema.cameras):
            raise UsageError(f"{key} cannot be built from {'a camera' if is_camera else 'numbers'}")
        _check_kinds(expression, key, is_camera)
        if is_camera:
            step = change_camera(expression, key, origin or key, schema.cameras[origin or key])
            if step.takes_any_size:
                source = _with_faults(source, lambda f: None if (f.feature, f.kind) == (key, "size") else f)
            return source.apply(step)
        change = change_values(expression, key, schema, self._feature, self.warn)
        if key not in change.shapes:  # what the source has under this key is not read
            source = _with_faults(source, lambda fault: None if fault.feature == key else fault)
        return _with_margins(source.apply(change), change)


def _check_kinds(expression: Expression, key: str, is_camera: bool) -> None:
    own, other = (cameras.OPERATIONS, OPERATIONS) if is_camera else (OPERATIONS, cameras.OPERATIONS)
    for name in (call.name for call in expression.calls if call.name != "from"):
        if name in other:
            kind = "a camera" if is_camera else "not a camera"
            raise UsageError(f"{key} is {kind}, so {name} does not apply. These do: {', '.join(own)}")


def _with_margins(source: Source, change: ChangeValues) -> Source:
    """Note the rows at the start and end of each episode that `shift(N,drop)` leaves without values."""
    shifts = [own.settings["rows"] for name, own in change.operations if name == "shift" and own.settings["drop"]]
    if not shifts:
        return source
    start, end = source.record.get("margins", (0, 0))
    margins = [max(start, -sum(n for n in shifts if n < 0)), max(end, sum(n for n in shifts if n > 0))]
    return replace(source, record={**source.record, "margins": margins})
