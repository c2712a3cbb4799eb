"""Narrows, renames and retypes a source's features, and checks the values that are kept."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sized
from dataclasses import dataclass, replace

import numpy as np

from robodata.episode import Episode, Feature, Schema, Source
from robodata.errors import DataError, Problem

_LARGEST = np.finfo(np.float32).max  # trainers work in float32


def keep_as(source: Source, names: Mapping[str, str]) -> Source:
    """The source with only the features and cameras in `names`, which maps each old name to its new one."""
    if all(names.get(key) == key for key in source.schema.entries):
        return source
    origins = {new: source.source_keys.get(old, old) for old, new in names.items()}
    renamed = {new: old for new, old in origins.items() if new != old}
    return replace(source.apply(KeepAs(dict(names))), source_keys=renamed)


@dataclass(frozen=True)
class KeepAs:
    """Keeps and renames features and cameras."""

    names: Mapping[str, str]  # the new name by the old one

    def schema(self, schema: Schema) -> Schema:
        return replace(
            schema,
            features={self.names[key]: feature for key, feature in schema.features.items() if key in self.names},
            cameras={self.names[key]: camera for key, camera in schema.cameras.items() if key in self.names},
        )

    def record(self) -> None:
        return None  # the provenance has `Source.source_keys`

    def __call__(self, episode: Episode) -> Episode:
        return replace(
            episode,
            columns={new: episode.columns[old] for old, new in self.names.items() if old in episode.columns},
            cameras={new: episode.cameras[old] for old, new in self.names.items() if old in episode.cameras},
        )


def drop_remedy(source: Source, key: str) -> str:
    """The flag that leaves a feature out. --drop takes the names from before --rename."""
    return f"pass --drop {shlex.quote(source.source_keys.get(key, key))}"


def conformed(source: Source, features: Mapping[str, Feature] | None = None) -> Source:
    """The source with each episode checked against its schema and cast to it. `features` may change number types."""
    schema = source.schema if features is None else replace(source.schema, features=features)
    remedies = {key: drop_remedy(source, key) for key in schema.entries}
    return source.apply(Conform(schema.features, tuple(schema.cameras), remedies))


@dataclass(frozen=True)
class Conform:
    """Checks an episode's lengths, shapes and values, and casts its columns to the features' types."""

    features: Mapping[str, Feature]
    cameras: tuple[str, ...]
    remedies: Mapping[str, str]  # by key

    def schema(self, schema: Schema) -> Schema:
        return replace(schema, features=self.features)

    def record(self) -> None:
        return None

    def __call__(self, episode: Episode) -> Episode:
        if not episode.length:
            raise DataError.at(episode.where, "the episode has no frames")
        held: dict[str, Sized] = {**episode.columns, **episode.cameras}
        for key in (*self.features, *self.cameras):
            if key not in held:
                raise self._error(episode, key, f"has no {key}")
            if len(held[key]) != episode.length:
                cause = f"{key} has {len(held[key])} frames, but the episode has {episode.length}"
                raise self._error(episode, key, cause)
        columns = {}
        for key, feature in self.features.items():
            values = np.asarray(held[key])
            if cause := why_unfit(values, feature):
                raise self._error(episode, key, f"{key} {cause}")
            columns[key] = values.astype(feature.dtype, copy=False) if feature.numeric else values
        return replace(episode, columns=columns, cameras={key: episode.cameras[key] for key in self.cameras})

    def _error(self, episode: Episode, key: str, cause: str) -> DataError:
        return DataError("", [Problem(episode.where, cause, self.remedies[key], key)])


def why_unfit(values: np.ndarray, feature: Feature) -> str:
    """What keeps these values from being written as the feature; empty if nothing does."""
    if values.shape[1:] != feature.shape:
        return f"has shape {values.shape[1:]}, not {feature.shape}"
    if not feature.numeric:
        return ""
    if values.dtype.kind == "f" and not (sound := np.abs(values) <= _LARGEST).all():
        frame, *column = np.argwhere(~sound)[0].tolist()
        value = values[(frame, *column)]
        what = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:.3g}, infinite in float32,"
        return f"holds {what} at frame {frame}, column {','.join(map(str, column))}"
    if values.dtype == np.uint64 and values.max() > np.iinfo(np.int64).max:
        return f"holds {values.max()}, more than the int64 that trainers read it into"
    return ""
