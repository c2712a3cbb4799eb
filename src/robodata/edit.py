"""Narrows, renames and retypes a source's features, and checks the values that are kept."""

from __future__ import annotations

from collections.abc import Mapping, Sized
from dataclasses import dataclass, replace

import numpy as np

from robodata.episode import Episode, Feature, Source
from robodata.errors import DataError

_LARGEST = np.finfo(np.float32).max  # trainers work in float32


def keep_as(source: Source, names: Mapping[str, str]) -> Source:
    """The source with only the features and cameras in `names`, which maps each old name to its new one."""
    schema = source.schema
    if all(names.get(key) == key for key in schema.entries):
        return source
    schema = replace(
        schema,
        features={names[key]: feature for key, feature in schema.features.items() if key in names},
        cameras={names[key]: camera for key, camera in schema.cameras.items() if key in names},
    )
    origins = {new: source.source_keys.get(old, old) for old, new in names.items()}
    renamed = {new: old for new, old in origins.items() if new != old}
    return source.then(_KeepAs(dict(names)), schema=schema, source_keys=renamed)


@dataclass(frozen=True)
class _KeepAs:
    names: Mapping[str, str]

    def __call__(self, episode: Episode) -> Episode:
        return replace(
            episode,
            columns={new: episode.columns[old] for old, new in self.names.items() if old in episode.columns},
            cameras={new: episode.cameras[old] for old, new in self.names.items() if old in episode.cameras},
        )


def conformed(source: Source, features: Mapping[str, Feature] | None = None) -> Source:
    """The source with each episode checked against its schema and cast to it. `features` may change number types."""
    schema = source.schema if features is None else replace(source.schema, features=features)
    return source.then(_Conform(schema.features, tuple(schema.cameras)), schema=schema)


@dataclass(frozen=True)
class _Conform:
    features: Mapping[str, Feature]
    cameras: tuple[str, ...]

    def __call__(self, episode: Episode) -> Episode:
        if not episode.length:
            raise DataError.at(episode.where, "the episode has no frames")
        held: dict[str, Sized] = {**episode.columns, **episode.cameras}
        for key in (*self.features, *self.cameras):
            if key not in held:
                raise DataError.at(episode.where, f"has no {key}", f"pass --drop {key}")
            if len(held[key]) != episode.length:
                cause = f"{key} has {len(held[key])} frames, but the episode has {episode.length}"
                raise DataError.at(episode.where, cause, f"pass --drop {key}")
        columns = {key: _cast(episode, key, np.asarray(held[key]), feature) for key, feature in self.features.items()}
        return replace(episode, columns=columns, cameras={key: episode.cameras[key] for key in self.cameras})


def _cast(episode: Episode, key: str, values: np.ndarray, feature: Feature) -> np.ndarray:
    if values.shape[1:] != feature.shape:
        raise DataError.at(
            episode.where, f"{key} has shape {values.shape[1:]}, not {feature.shape}", f"pass --drop {key}"
        )
    if not feature.numeric:
        return values
    if values.dtype.kind == "f" and not (sound := np.abs(values) <= _LARGEST).all():
        frame, *column = np.argwhere(~sound)[0].tolist()
        value = values[(frame, *column)]
        what = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:.3g}, infinite in float32,"
        cause = f"{key} holds {what} at frame {frame}, column {','.join(map(str, column))}"
        raise DataError.at(episode.where, cause, f"pass --drop {key}")
    if values.dtype == np.uint64 and values.max() > np.iinfo(np.int64).max:
        cause = f"{key} holds {values.max()}, more than the int64 that trainers read it into"
        raise DataError.at(episode.where, cause, f"pass --drop {key}")
    return values.astype(feature.dtype, copy=False)
