"""The transform that one `--transform` makes of a feature: its operations, applied to the chosen columns."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from robodata.episode import Episode, Feature, Schema
from robodata.errors import DataError, UsageError, WarningText, unknown
from robodata.transforms.columns import GRIPPER, Column, columns_of, find_columns, with_columns
from robodata.transforms.operations import OPERATIONS, Input, Operand, Operation, doubt_of
from robodata.transforms.syntax import Call, Expression

Item = TypeVar("Item")
FindFeature = Callable[[str], tuple[str, Feature]]


@dataclass(frozen=True)
class ChangeValues:
    """Replaces some columns of a feature, or all, by the result of the operations. It may create the feature."""

    text: str
    key: str
    places: tuple[int, ...] | None  # None if the result is the whole feature
    operations: tuple[tuple[str, Operation], ...]  # each with its name
    feature: Feature  # as it is afterwards
    shapes: Mapping[str, tuple[int, ...]]  # of the features that it reads
    names_read: Mapping[str, Sequence[str]]  # the column names of those that have some

    @property
    def other_keys(self) -> set[str]:
        """The features that it needs besides its own, even if they are left out."""
        return self.shapes.keys() - {self.key}

    def schema(self, schema: Schema) -> Schema:
        return replace(schema, features={**schema.features, self.key: self.feature})

    def record(self) -> dict[str, Any]:
        operations = [
            {"name": name, **own.settings, "inputs": [[part.key, list(part.places)] for part in own.inputs]}
            for name, own in self.operations
        ]
        return {
            "kind": "values",
            "text": self.text,
            "key": self.key,
            "columns": None if self.places is None else list(self.places),
            "operations": operations,
            "names_read": {key: list(names) for key, names in self.names_read.items()},
            "dtype": self.feature.dtype,
            "names": list(self.feature.names or ()),
            "rotations": [[turn.start, turn.form] for turn in self.feature.rotations],
        }

    def __call__(self, episode: Episode) -> Episode:
        if not episode.length or (self.key in self.shapes and self.key not in episode.columns):
            return episode  # an error later, unless the feature is left out
        read = {key: self._read(episode, key) for key in self.shapes}
        whole = read.get(self.key, np.empty((episode.length, 0)))
        values, doubts = whole if self.places is None else whole[:, self.places], []
        for name, operation in self.operations:
            values = values if operation.only_moves else values.astype(np.float64)
            if not self.feature.delta and (doubt := doubt_of(name, operation.settings, values)):
                doubts.append(WarningText(f"--transform {self.text!r}: {doubt}"))
            try:
                with np.errstate(all="ignore"):  # NaN and infinity are refused where they would be written
                    values = operation.compute(values, *(read[own.key][:, own.places] for own in operation.inputs))
            except ValueError as error:
                raise DataError.at(episode.where, f"--transform {self.text!r}: {error}") from None
        if self.places is not None:
            values = np.column_stack(_put_back(list(whole.T), self.places, list(values.T)))
        with np.errstate(over="ignore"):
            values = values.astype(self.feature.dtype).reshape(episode.length, *self.feature.shape)
        # The other columns stay unread: a reader may convert them only on demand, so that a bad one can be dropped.
        columns = ChainMap({self.key: values}, episode.columns)  # type: ignore[arg-type]
        return replace(episode, columns=columns, notices=(*episode.notices, *doubts))

    def _read(self, episode: Episode, key: str) -> np.ndarray:
        """A feature's values as a matrix."""
        if key not in episode.columns:
            raise DataError.at(episode.where, f"has no {key}, which --transform {self.text!r} needs")
        values, shape = np.asarray(episode.columns[key]), (episode.length, *self.shapes[key])
        if values.shape != shape:
            raise DataError.at(episode.where, f"{key} has shape {values.shape}, not {shape}")
        return values.reshape(episode.length, -1)


def _put_back(old: Sequence[Item], places: Sequence[int], new: Sequence[Item]) -> list[Item]:
    """Replace the items at `places`, one by one. If `new` has another length, it goes where the first of them was."""
    if len(new) == len(places):
        replaced = dict(zip(places, new))
        return [replaced.get(at, item) for at, item in enumerate(old)]
    first, gone = min(places), set(places)
    return [*old[:first], *new, *(item for at, item in enumerate(old) if at > first and at not in gone)]


def change_values(
    expression: Expression, key: str, schema: Schema, find: FindFeature, warn: Callable[[str], None]
) -> ChangeValues:
    """Check an expression against the feature `key`, which need not exist if the expression starts with `from`."""
    items, calls = _columns_and_calls(expression)
    is_new = calls[0].name == "from" and not items
    own = None if is_new else find(key)[1]
    old = columns_of(own) if own else []
    places = find_columns(items, old)
    if len(set(places)) < len(places):
        raise UsageError("it names a column twice")

    operand = Operand([old[at] for at in places], places, len(old), find, warn)
    operations: list[tuple[str, Operation]] = []
    for call in calls:
        operation = OPERATIONS[call.name](call, operand)
        operations.append((call.name, operation))
        operand = _result_of(call, operation, operand, schema, is_new)

    inputs = [part for _, operation in operations for part in operation.inputs]
    read = {name: schema.features[name] for name in [*([key] if own else []), *(part.key for part in inputs)]}
    columns = _put_back(old, places, operand.columns) if items else list(operand.columns)
    feature = with_columns(own or _joined_feature(operations[0][1].inputs, schema), columns)
    delta = _is_delta(None if own and calls[0].name == "from" else feature.delta, calls, old, places)
    feature = replace(feature, dtype=_number_type(own, operations, schema), delta=delta)
    shapes = {name: known.shape for name, known in read.items()}
    chosen = tuple(places) if items else None
    return ChangeValues(expression.text, key, chosen, tuple(operations), feature, shapes, _column_names(read))


def _column_names(features: Mapping[str, Feature]) -> dict[str, Sequence[str]]:
    return {key: own.names for key, own in features.items() if own.names and len(own.names) == math.prod(own.shape)}


def _columns_and_calls(expression: Expression) -> tuple[Sequence[str], list[Call]]:
    items, calls = expression.target.columns, list(expression.calls)
    if calls[0] == Call("select") and items:  # action[2,0]=select is action=select(2,0)
        items, calls[0] = (), Call("select", items)
    for at, call in enumerate(calls):
        if call.name not in OPERATIONS:
            raise unknown("operation on values", call.name, OPERATIONS)
        if call.name == "from" and at:
            raise UsageError("from replaces the values, so it must be the first operation")
        if call == Call("select"):
            raise UsageError("select needs the columns to keep, as in select(2,0,1) or select(0:6)")
    return items, calls


def _result_of(call: Call, operation: Operation, operand: Operand, schema: Schema, is_new: bool) -> Operand:
    """What the next operation is applied to."""
    columns, is_as_wide = operation.columns, len(operation.columns) == len(operand.columns)
    if call.name == "from" and is_new and len(operation.inputs) == 1:
        part = operation.inputs[0]
        return replace(operand, columns=columns, places=part.places, width=math.prod(schema.features[part.key].shape))
    if call.name == "from" and is_as_wide:  # columns that are overwritten keep their names
        return replace(operand, columns=[Column(old.name, new.part) for old, new in zip(operand.columns, columns)])
    if call.name == "select":
        return replace(operand, columns=columns, places=[operand.places[at] for at in operation.settings["columns"]])
    if is_as_wide:
        return replace(operand, columns=columns)
    return replace(operand, columns=columns, places=range(len(columns)), width=len(columns))


def _joined_feature(inputs: Sequence[Input], schema: Schema) -> Feature:
    """What is known of a feature that `from` builds. A copy of a whole one keeps its shape."""
    parts = [schema.features[part.key] for part in inputs]
    width = sum(len(part.places) for part in inputs)
    shape = parts[0].shape if len(parts) == 1 and width == math.prod(parts[0].shape) else (width,)
    deltas = {part.delta for part in parts}
    return Feature(parts[0].dtype, shape, delta=deltas.pop() if len(deltas) == 1 else None)


def _number_type(own: Feature | None, operations: Sequence[tuple[str, Operation]], schema: Schema) -> str:
    """A type that holds the values of the feature and of what `from` takes. Arithmetic gives at least float32."""
    taken = [part.key for name, operation in operations if name == "from" for part in operation.inputs]
    types = [*([own.dtype] if own else []), *(schema.features[key].dtype for key in taken)]
    computes = not all(operation.only_moves for _, operation in operations)
    return np.result_type(*types, *(["float32"] if computes else [])).name


def _is_delta(before: bool | None, calls: Sequence[Call], old: Sequence[Column], places: Sequence[int]) -> bool | None:
    """Whether the feature now holds changes. That is known only if the columns left alone are the grippers."""
    last = next((call.name for call in reversed(calls) if call.name in ("delta", "absolute")), None)
    if last is None:
        return before
    others = {at: old[at].name for at in set(range(len(old))) - set(places)}
    only_grippers = others == {len(old) - 1: None} or all(GRIPPER.search(name or "") for name in others.values())
    return last == "delta" if only_grippers else None
