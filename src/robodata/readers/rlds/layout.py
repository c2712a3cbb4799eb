"""Decides which leaves become which features: as `--map` says, else as the preset does, else by their names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from robodata.episode import ACTION, CAMERA_PREFIX, STATE, Camera, Schema
from robodata.errors import UsageError, WarningText, count
from robodata.inventory import Inventory
from robodata.readers.layout import guesses
from robodata.readers.layout.images import Ranges
from robodata.readers.layout.mapping import KeyMap, Mapped
from robodata.readers.rlds import roles, values
from robodata.readers.rlds.columns import MAX_KEPT_VALUES, Column, make_column, why_no_column
from robodata.readers.rlds.features import STEPS, Leaf
from robodata.readers.rlds.fields import field_leaves
from robodata.readers.rlds.presets import PRESETS, SUSPECTED_BGR, Preset, Vector

_OBSERVATION = "observation/"
_NO_LEVELS = "its values are not those of an image (0..1, -1..1 or 0..255); `range` in a --map file sets another"


@dataclass(frozen=True)
class Layout:
    columns: Mapping[str, Column]
    cameras: Mapping[str, Leaf]
    text: tuple[Leaf, ...]
    schema: Schema
    fields: Mapping[str, Leaf] = field(default_factory=dict)
    outcome_in_path: bool = False


def _short(key: str) -> str:
    return key.removeprefix(f"{STEPS}/")


def choose_layout(
    declared: Sequence[Leaf], measured: Sequence[Leaf], names: Sequence[str], keymap: KeyMap, inventory: Inventory
) -> tuple[Layout, list[str]]:
    """The layout of a dataset that goes by one of `names`, and the notices that explain it.

    `measured` has the leaves of `declared` with the sizes of the first episode filled in.
    """
    taken = {leaf.key for leaf in measured if not leaf.per_step}  # an episode's `reward` beside that of its steps
    leaves = {leaf.key if _short(leaf.key) in taken else _short(leaf.key): leaf for leaf in measured}
    preset, notices = _find_preset(names, leaves)
    varying = {leaf.key for leaf in declared if not leaf.fixed or leaf.optional}
    builder = _Builder(leaves, varying, preset, notices)

    spellings = _spellings(leaves)
    keymap = keymap.resolved(spellings)
    for mapped in keymap.features:
        builder.add_mapped(replace(mapped, keys=tuple(spellings[key] for key in mapped.keys)))
    builder.add_roles(keymap.task and spellings[keymap.task])
    reasons = builder.add_rest()
    layout = builder.layout(keymap, field_leaves(measured))
    as_fields = {leaf.key for leaf in layout.fields.values()}
    inventory.account("array", leaves, builder.used | as_fields, reasons)
    return layout, notices


def _spellings(leaves: Mapping[str, Leaf]) -> dict[str, str]:
    """The key of each leaf, by every name that --map accepts for it."""
    others = {name: key for key, leaf in leaves.items() for name in (key.removeprefix(_OBSERVATION), leaf.key)}
    return {**others, **{key: key for key in leaves}}


def _find_preset(names: Sequence[str], leaves: Mapping[str, Leaf]) -> tuple[Preset | None, list[str]]:
    named = [replace(preset, names=(name,)) for name in names for preset in PRESETS if name in preset.names]
    preset = next((preset for preset in named if _describes(preset, leaves)), None)
    notices: list[str] = []
    if named and not preset:
        notices.append(
            WarningText(
                f"is named like {named[0].names[0]}, but its state or action differs, so that preset is not used"
            )
        )
    if any(name in SUSPECTED_BGR for name in names):
        notices.append(
            WarningText("this dataset is reported to store BGR images; if red comes out blue, pass --color bgr")
        )
    return preset, notices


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


def _is_mapped_to_camera(mapped: Mapped, leaf: Leaf) -> bool:
    named = mapped.camera == mapped.feature and mapped.feature.startswith(CAMERA_PREFIX)
    described = mapped.depth_unit is not None or mapped.bgr is not None or mapped.range is not None
    return len(mapped.keys) == 1 and (named or described or leaf.encoding == "image" or roles.is_camera(leaf))


def _check_camera(mapped: Mapped, leaf: Leaf) -> None:
    if leaf.levels is None:
        raise UsageError(f"--map {mapped.feature}: {leaf.key} is {leaf}, and {_NO_LEVELS}")
    if not (roles.can_be_depth(leaf) or (roles.can_be_colour(leaf) and not mapped.depth_unit)):
        kind = "depth image" if mapped.depth_unit else "image"
        raise UsageError(f"--map {mapped.feature}: {leaf.key} is {leaf}, which is not one {kind} a step")
    if mapped.feature in (STATE, ACTION):
        raise UsageError(f"--map {mapped.feature}: {leaf.key} holds images")


def _check_column(mapped: Mapped, parts: Sequence[Leaf]) -> None:
    for leaf in parts:
        joined = "only numbers can be joined" if len(parts) > 1 and not leaf.numeric else None
        if cause := why_no_column(leaf) or joined:
            raise UsageError(f"--map {mapped.feature}: {leaf.key} is {leaf}, and {cause}")


@dataclass
class _Builder:
    leaves: dict[str, Leaf]
    varying: set[str]  # the full keys of leaves that later episodes may lack, or have in another size
    preset: Preset | None
    notices: list[str]
    columns: dict[str, Column] = field(default_factory=dict)
    cameras: dict[str, tuple[Leaf, Camera]] = field(default_factory=dict)
    text: tuple[Leaf, ...] = ()
    used: set[str] = field(default_factory=set)

    def layout(self, keymap: KeyMap, fields: Mapping[str, Leaf]) -> Layout:
        preset, order = self.preset, {STATE: 0, ACTION: 1}
        columns = dict(sorted(self.columns.items(), key=lambda item: order.get(item[0], 2)))
        schema = Schema(
            {key: column.feature for key, column in columns.items()},
            {key: camera for key, (_, camera) in self.cameras.items()},
            keymap.fps or (Fraction(preset.fps) if preset else None),
            keymap.robot or (preset.robot if preset else None),
        )
        cameras = {key: leaf for key, (leaf, _) in self.cameras.items()}
        return Layout(columns, cameras, self.text, schema, fields, bool(preset and preset.outcome_in_path))

    def known_vector(self, keys: tuple[str, ...]) -> Vector:
        """What the preset knows of these very leaves holds under any name."""
        vectors = (self.preset.state, self.preset.action, *self.preset.others) if self.preset else ()
        return next((vector for vector in vectors if vector and vector.keys == keys and not vector.first), Vector(keys))

    def add_mapped(self, mapped: Mapped) -> None:
        parts = [self.leaves[key] for key in mapped.keys]
        if _is_mapped_to_camera(mapped, parts[0]):
            leaf = replace(parts[0], levels=mapped.range or parts[0].levels)
            _check_camera(mapped, leaf)
            self.leaves[mapped.keys[0]] = leaf
            self.add_camera(mapped.camera, mapped.keys[0], mapped)
            return
        _check_column(mapped, parts)
        known = self.known_vector(mapped.keys)
        delta = known.delta if mapped.delta is None else mapped.delta
        self.add_column(mapped.feature, replace(known, names=mapped.names or known.names, delta=delta))
        shape = self.columns[mapped.feature].feature.shape
        if mapped.names and (len(mapped.names),) != shape:
            sizes = "x".join(map(str, shape))
            raise UsageError(f"--map {mapped.feature}: {count(len(mapped.names), 'name')} for {sizes} values")

    def add_column(self, name: str, vector: Vector, as_floats: bool = False) -> None:
        self.columns[name] = make_column(vector, self.leaves, as_floats)
        self.used.update(() if vector.first else vector.keys)

    def add_camera(self, name: str, key: str, mapped: Mapped) -> None:
        leaf, preset = self.leaves[key], self.preset
        camera = Camera(leaf.image_shape[1], leaf.image_shape[0], bgr=bool(mapped.bgr))
        if values.is_float_colour(leaf) and leaf.levels and not mapped.range:
            self.notices += Ranges({key: leaf.levels}).notices()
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
                else WarningText(
                    f"{name} is published as BGR, but this copy was resized and is taken to be RGB already; "
                    "if red comes out blue, pass --color bgr"
                )
            )
        self.cameras[name] = leaf, camera
        self.used.add(key)

    def add_roles(self, task: str | None) -> None:
        """The state, the action and the task, where the map has not given them, and one notice that names them."""
        preset, said = self.preset, []
        if STATE not in self.columns:
            said.append(self.add_role(STATE, preset.state if preset else None, roles.state(self.leaves)))
        if ACTION not in self.columns:
            said.append(self.add_role(ACTION, preset.action if preset else None, roles.action(self.leaves)))
        keys = self.add_text(task)
        if not task:
            said.append(f"task={keys[0]}" if keys else "no task")
        how = f"read as {preset.names[0]}, at {preset.fps} fps" if preset else "no preset is known, so names decide"
        if said:
            self.notices.append(f"{how}: {', '.join(said)}; --map FEATURE=KEY[+KEY...] changes these")
        if preset and preset.notice:
            self.notices.append(preset.notice)

    def add_role(self, name: str, known: Vector | None, guessed: Vector | None) -> str:
        """Add the preset's vector if it fits, or else the guess. Returns the choice in words."""
        vector = known if known and _fits(known, self.leaves) else guessed
        if vector is None:
            return f"no {name}"
        self.add_column(name, vector, as_floats=vector is known)
        keys = [f"{key}[:{first}]" for key, first in zip(vector.keys, vector.first)] or vector.keys
        return f"{name}={'+'.join(keys)}"

    def add_text(self, task: str | None) -> Sequence[str]:
        """Choose the leaves that hold the task, and return their keys."""
        if task and not _holds_text(self.leaves[task]):
            raise UsageError(f"--map task: {self.leaves[task].key} is {self.leaves[task]}, not a text")
        wanted = [task] if task else self.preset.text if self.preset else ()
        keys = [key for key in wanted if key in self.leaves and _holds_text(self.leaves[key])] or roles.text(
            self.leaves
        )
        self.text = tuple(self.leaves[key] for key in keys)
        self.used.update(keys[:1])
        return keys

    def add_rest(self) -> dict[str, str]:
        """Add every other leaf under its own name. Returns the reason for each that is left out."""
        order = {_OBSERVATION + name: at for at, name in enumerate(self.preset.cameras if self.preset else ())}
        known = {vector.keys[0]: vector for vector in (self.preset.others if self.preset else ())}
        reasons = {}
        for key in sorted(self.leaves.keys() - self.used, key=lambda key: (order.get(key, len(order)), key)):
            leaf = self.leaves[key]
            if roles.is_camera(leaf):
                short = key.removeprefix(_OBSERVATION).removeprefix("images/").replace("/", ".")
                name = self.free(CAMERA_PREFIX + short)
                self.add_camera(name, key, Mapped(name, (key,)))
            elif reason := self.why_left_out(leaf):
                reasons[key] = f"as {reason}"
            else:
                self.add_column(self.free(key.replace("/", ".")), known.get(key, Vector((key,))))
        return reasons

    def why_left_out(self, leaf: Leaf) -> str | None:
        if leaf.encoding == "image" and (roles.can_be_colour(leaf) or roles.can_be_depth(leaf)):
            return "it seems to be a mask (--map keeps it)"
        if cause := why_no_column(leaf):
            return cause
        if leaf.key in self.varying:
            return "other episodes may lack it or have another size (--map keeps it)"
        return (
            f"it has over {MAX_KEPT_VALUES:,} values a step (--map keeps it)" if leaf.size > MAX_KEPT_VALUES else None
        )

    def free(self, name: str) -> str:
        """A leaf whose name another feature has taken is kept beside it."""
        while name in self.columns or name in self.cameras:
            name += "_source"
        return name


def _holds_text(leaf: Leaf) -> bool:
    """A string, or character codes padded with zeros."""
    codes = leaf.numeric and leaf.fixed and len(leaf.full_shape) == 1 and leaf.size > 1 and "int" in leaf.dtype
    return codes or (leaf.dtype == "string" and leaf.encoding == "none" and leaf.full_shape in ((), (1,)))
