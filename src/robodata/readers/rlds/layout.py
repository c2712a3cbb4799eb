"""Decides which leaves become which features: as `--map` says, else as the preset does, else by their names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from robodata.episode import ACTION, CAMERA_PREFIX, STATE, Camera, Feature, Schema
from robodata.errors import UsageError, count
from robodata.readers import guesses
from robodata.readers.mapping import KeyMap, Mapped
from robodata.readers.rlds import roles
from robodata.readers.rlds.features import STEPS, Leaf
from robodata.readers.rlds.presets import PRESETS, SUSPECTED_BGR, Preset, Vector

MAX_KEPT_VALUES = 4096  # a step; a larger leaf is written only if --map names it

_OBSERVATION = "observation/"


@dataclass(frozen=True)
class Column:
    """Leaves side by side, each with the number of its values that are taken (None for all)."""

    parts: tuple[tuple[Leaf, int | None], ...]
    feature: Feature


@dataclass(frozen=True)
class Layout:
    columns: Mapping[str, Column]
    cameras: Mapping[str, Leaf]
    text: tuple[Leaf, ...]
    schema: Schema


def _short(key: str) -> str:
    return key.removeprefix(f"{STEPS}/")


def choose_layout(
    declared: Sequence[Leaf], measured: Sequence[Leaf], names: Sequence[str], keymap: KeyMap
) -> tuple[Layout, list[str]]:
    """The layout of a dataset that goes by one of `names`, and the notices that explain it.

    `measured` has the leaves of `declared` with the sizes of the first episode filled in.
    """
    taken = {leaf.key for leaf in measured if not leaf.per_step}  # an episode's `reward` beside that of its steps
    leaves = {leaf.key if _short(leaf.key) in taken else _short(leaf.key): leaf for leaf in measured}
    named = [replace(preset, names=(name,)) for name in names for preset in PRESETS if name in preset.names]
    preset = next((preset for preset in named if _describes(preset, leaves)), None)
    builder = _Builder(leaves, {leaf.key for leaf in declared if not leaf.fixed or leaf.optional}, preset)
    if named and not preset:
        builder.notices.append(
            f"is named like {named[0].names[0]}, but its state or action differs, so that preset is not used"
        )
    if any(name in SUSPECTED_BGR for name in names):
        builder.notices.append(
            "this dataset is reported to store BGR pictures; if red comes out blue, pass --color bgr"
        )

    spellings = {
        spelling: key for key, leaf in leaves.items() for spelling in (key.removeprefix(_OBSERVATION), leaf.key)
    }
    spellings.update({key: key for key in leaves})
    keymap = keymap.resolved(spellings)
    for mapped in keymap.features:
        builder.add_mapped(replace(mapped, keys=tuple(spellings[key] for key in mapped.keys)))
    builder.add_roles(keymap.task and spellings[keymap.task])
    builder.add_rest()

    order = {STATE: 0, ACTION: 1}
    columns = dict(sorted(builder.columns.items(), key=lambda item: order.get(item[0], 2)))
    schema = Schema(
        {key: column.feature for key, column in columns.items()},
        {key: camera for key, (_, camera) in builder.cameras.items()},
        keymap.fps or (Fraction(preset.fps) if preset else None),
        keymap.robot or (preset.robot if preset else None),
    )
    cameras = {key: leaf for key, (leaf, _) in builder.cameras.items()}
    return Layout(columns, cameras, builder.text, schema), builder.notices


def _describes(preset: Preset, leaves: Mapping[str, Leaf]) -> bool:
    """A name is not enough: people keep their own recordings in folders called `droid`."""
    state_fits = (preset.state and _fits(preset.state, leaves)) or roles.state(leaves) is None
    return state_fits and _fits(preset.action, leaves)


def _fits(vector: Vector, leaves: Mapping[str, Leaf]) -> bool:
    if not all(roles.is_vector(leaves.get(key)) for key in vector.keys):
        return False
    if vector.first:
        return all(leaves[key].size >= first for key, first in zip(vector.keys, vector.first))
    return vector.names is None or len(vector.names) == sum(leaves[key].size for key in vector.keys)


def _column(vector: Vector, leaves: Mapping[str, Leaf], as_floats: bool = False) -> Column:
    """`as_floats` keeps flags and counters from widening the floats beside them."""
    parts = tuple(zip((leaves[key] for key in vector.keys), vector.first or [None] * len(vector.keys)))
    first = parts[0][0]
    if first.dtype == "string":
        return Column(parts, Feature("string", first.full_shape or (1,)))
    types = [leaf.array_type for leaf, _ in parts]
    dtype = np.result_type(np.float32, *(t for t in types if t.kind == "f")) if as_floats else np.result_type(*types)
    shape, names = first.full_shape or (1,), None
    if len(parts) > 1:
        widths = [(leaf.key.rpartition("/")[2], width or leaf.size) for leaf, width in parts]
        if len({name for name, _ in widths}) < len(widths):
            widths = [(key.replace("/", "."), width) for key, (_, width) in zip(vector.keys, widths)]
        shape = (sum(width for _, width in widths),)
        if shape[0] <= MAX_KEPT_VALUES:
            names = tuple(name if width == 1 else f"{name}_{at}" for name, width in widths for at in range(width))
    known = vector.names is not None and (len(vector.names),) == shape
    feature = Feature(dtype.name, shape, vector.names if known else names, vector.delta)
    return Column(parts, replace(feature, rotations=vector.rotations) if known else feature)


def _why_no_column(leaf: Leaf) -> str | None:
    if leaf.encoding == "unsupported":
        return "its kind is not read"
    if leaf.encoding == "image":
        return "it is not one colour or depth picture a step"
    if not leaf.fixed:
        return "its size varies"
    return None if leaf.size else "it is empty"


@dataclass
class _Builder:
    leaves: Mapping[str, Leaf]
    varying: set[str]  # the full keys of leaves that later episodes may lack, or have in another size
    preset: Preset | None
    columns: dict[str, Column] = field(default_factory=dict)
    cameras: dict[str, tuple[Leaf, Camera]] = field(default_factory=dict)
    text: tuple[Leaf, ...] = ()
    used: set[str] = field(default_factory=set)
    notices: list[str] = field(default_factory=list)

    def add_mapped(self, mapped: Mapped) -> None:
        parts = [self.leaves[key] for key in mapped.keys]
        leaf, said = parts[0], mapped.camera == mapped.feature and mapped.feature.startswith(CAMERA_PREFIX)
        wanted = said or mapped.depth_unit or mapped.bgr is not None or leaf.encoding == "image"
        if len(parts) == 1 and (roles.is_camera(leaf) or wanted):
            if not (roles.can_be_depth(leaf) or (roles.can_be_colour(leaf) and not mapped.depth_unit)):
                kind = "depth picture" if mapped.depth_unit else "picture"
                raise UsageError(f"--map {mapped.feature}: {leaf.key} is {leaf}, which is not one {kind} a step")
            if mapped.feature in (STATE, ACTION):
                raise UsageError(f"--map {mapped.feature}: {leaf.key} holds pictures")
            self.add_camera(mapped.camera, mapped.keys[0], mapped)
            return
        for leaf in parts:
            joined = "only numbers can be joined" if len(parts) > 1 and not leaf.numeric else None
            if cause := _why_no_column(leaf) or joined:
                raise UsageError(f"--map {mapped.feature}: {leaf.key} is {leaf}, and {cause}")
        # What the preset knows of these very leaves holds under any name.
        preset = self.preset
        vectors = (preset.state, preset.action, *preset.others) if preset else ()
        known = next((v for v in vectors if v and v.keys == mapped.keys and not v.first), Vector(mapped.keys))
        delta = known.delta if mapped.delta is None else mapped.delta
        self.add_column(mapped.feature, replace(known, names=mapped.names or known.names, delta=delta))
        shape = self.columns[mapped.feature].feature.shape
        if mapped.names and (len(mapped.names),) != shape:
            values = "x".join(map(str, shape))
            raise UsageError(f"--map {mapped.feature}: {count(len(mapped.names), 'name')} for {values} values")

    def add_column(self, name: str, vector: Vector, as_floats: bool = False) -> None:
        self.columns[name] = _column(vector, self.leaves, as_floats)
        self.used.update(() if vector.first else vector.keys)

    def add_camera(self, name: str, key: str, mapped: Mapped) -> None:
        leaf, preset = self.leaves[key], self.preset
        camera = Camera(leaf.shape[1], leaf.shape[0], bgr=bool(mapped.bgr))
        if roles.can_be_depth(leaf):
            unit, notice = guesses.depth_unit(key, leaf.array_type)
            camera = replace(camera, bgr=False, depth_unit=mapped.depth_unit or unit)
            self.notices += [] if mapped.depth_unit else [notice]
        elif mapped.bgr is None and (by_name := guesses.named_bgr(key)):
            camera = replace(camera, bgr=True)
            self.notices.append(by_name)
        elif mapped.bgr is None and preset and key.removeprefix(_OBSERVATION) in preset.bgr:
            camera = replace(camera, bgr=(camera.width, camera.height) == preset.size)
            self.notices.append(
                f"{name} is published as BGR, so red and blue are swapped back unless --color says otherwise"
                if camera.bgr
                else f"{name} is published as BGR, but this copy was resized and is taken to be RGB already; "
                "if red comes out blue, pass --color bgr"
            )
        self.cameras[name] = leaf, camera
        self.used.add(key)

    def add_roles(self, task: str | None) -> None:
        """The state, the action and the task, where the map has not given them, and one notice that names them."""
        preset, said = self.preset, []
        for name, known, guess in (
            (STATE, preset and preset.state, roles.state),
            (ACTION, preset and preset.action, roles.action),
        ):
            if name in self.columns:
                continue
            vector = known if known and _fits(known, self.leaves) else guess(self.leaves)
            if vector:
                self.add_column(name, vector, as_floats=vector is known)
                sizes = [f"[:{first}]" for first in vector.first] or [""] * len(vector.keys)
                said.append(f"{name}=" + "+".join(map(str.__add__, vector.keys, sizes)))
            else:
                said.append(f"no {name}")

        if task and not _holds_text(self.leaves[task]):
            raise UsageError(f"--map task: {self.leaves[task].key} is {self.leaves[task]}, not a text")
        listed = [
            key for key in (preset.text if preset else ()) if key in self.leaves and _holds_text(self.leaves[key])
        ]
        keys = [task] if task else listed or roles.text(self.leaves)
        self.text = tuple(self.leaves[key] for key in keys)
        self.used.update(keys[:1])
        if not task:
            said.append(f"task={keys[0]}" if keys else "no task")
        how = f"read as {preset.names[0]}, at {preset.fps} fps" if preset else "no preset is known, so names decide"
        if said:
            self.notices.append(f"{how}: {', '.join(said)}; --map FEATURE=KEY[+KEY...] changes these")
        if preset and preset.notice:
            self.notices.append(preset.notice)

    def add_rest(self) -> None:
        """Every other leaf keeps its own name, or is listed as left out."""
        order = {_OBSERVATION + name: at for at, name in enumerate(self.preset.cameras if self.preset else ())}
        known = {vector.keys[0]: vector for vector in (self.preset.others if self.preset else ())}
        left_out = []
        for key in sorted(self.leaves.keys() - self.used, key=lambda key: (order.get(key, len(order)), key)):
            leaf, dotted = self.leaves[key], key.replace("/", ".")
            if roles.is_camera(leaf):
                name = self.free(
                    CAMERA_PREFIX + key.removeprefix(_OBSERVATION).removeprefix("images/").replace("/", ".")
                )
                self.add_camera(name, key, Mapped(name, (key,)))
                continue
            cause = _why_no_column(leaf)
            if leaf.encoding == "image" and (roles.can_be_colour(leaf) or roles.can_be_depth(leaf)):
                cause = "it seems to be a mask; --map keeps it"
            elif not cause and leaf.key in self.varying:
                cause = "other episodes may differ; --map keeps it"
            elif not cause and leaf.size > MAX_KEPT_VALUES:
                cause = "it is large; --map keeps it"
            if cause:
                left_out.append(f"{key} ({leaf}: {cause})")
            else:
                self.add_column(self.free(dotted), known.get(key, Vector((key,))))
        if left_out:
            self.notices.append(f"left out: {', '.join(left_out)}")

    def free(self, name: str) -> str:
        """A leaf whose name another feature has taken is kept beside it."""
        while name in self.columns or name in self.cameras:
            name += "_source"
        return name


def _holds_text(leaf: Leaf) -> bool:
    """A string, or character codes padded with zeros."""
    codes = leaf.numeric and leaf.fixed and len(leaf.full_shape) == 1 and leaf.size > 1 and "int" in leaf.dtype
    return codes or (leaf.dtype == "string" and leaf.encoding == "none" and leaf.full_shape in ((), (1,)))
