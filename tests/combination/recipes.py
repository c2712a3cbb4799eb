"""Moves some of a command's options into a recipe, which must not change the result (docs/recipes.md)."""

import json
from pathlib import Path

from combination.dice import Dice

# Values that stand in the recipe, and that the command line then overrides.
_OVERRIDDEN = {"--fps": 7, "--task": "a stale task", "--codec": "hevc", "--max-episodes": 1, "--arm": ["stride_5"]}


def write_recipe(seed, words, sources, options, stem):
    """Return the arguments of a command with --config. `words` has the arguments of each flag of `options`."""
    dice = Dice(seed)
    moved = dice.subset(words, 0.75)
    typed = [flag for flag in words if flag not in moved]
    table = {flag: _value(dice, flag, options[flag], words[flag]) for flag in moved if flag != "--per-source"}
    table |= {flag: _OVERRIDDEN[flag] for flag in typed if flag in _OVERRIDDEN}
    lines = [f"{flag[2:].replace('-', dice.pick('-_'))} = {_toml(value)}" for flag, value in table.items()]
    for name in sources:
        own = _section(name, options["--per-source"] if "--per-source" in moved else [])
        lines += ["[[source]]", *(f"{key} = {_toml(value)}" for key, value in own.items())]
    Path(f"{stem}.toml").write_text("\n".join(lines), encoding="utf-8")
    paths = sources if dice.chance(0.25) else ()
    return [*paths, "--config", f"{stem}.toml", *(word for flag in typed for word in words[flag])]


def _value(dice, flag, value, words):
    """Each value takes its own type in TOML, or is the text of the command line."""
    if flag == "--rename" and dice.chance(0.5):
        return dict(pair.split("=") for pair in value)
    if value is True or isinstance(value, list) or (isinstance(value, (int, float, tuple)) and dice.chance(0.7)):
        return value
    return words[1]


def _section(name, per_source):
    section = {"path": name}
    for item in (item for item in per_source if item.startswith(f"{name}:")):
        key, _, value = item.removeprefix(f"{name}:").partition("=")
        section[key] = value if key == "task" else [*section.get(key, ()), value]
    return section


def _toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
