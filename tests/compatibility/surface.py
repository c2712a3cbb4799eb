"""Prints as JSON what a program may rely on in the robodata that this interpreter imports."""

import dataclasses
import importlib
import inspect
import json
import sys

import typer

from robodata.checks.findings import CODES
from robodata.cli import app


def shown(default):
    """A record may gain fields, so it is known by its type."""
    return type(default).__name__ if dataclasses.is_dataclass(default) else repr(default)


def parameters(function):
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [[p.name, p.kind.name, None if p.default is p.empty else shown(p.default)] for p in found]


def python_names(module_name):
    """The parameters of each exported name, and of each class's public members."""
    module, names = importlib.import_module(module_name), {}
    for name in module.__all__:
        value = getattr(module, name)
        names[f"{module_name}.{name}"] = parameters(value)
        own = [kind for kind in getattr(value, "__mro__", ()) if kind.__module__.startswith("robodata")]
        members = [member for kind in own for member in vars(kind)]
        members += [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        for member in (member for member in members if not member.startswith("_")):
            method = getattr(value, member, None)
            names[f"{module_name}.{name}.{member}"] = parameters(method) if inspect.isroutine(method) else []
    return names


def flags():
    return {
        f"{name} {flag}": [repr(parameter.default), parameter.envvar, parameter.required, parameter.multiple]
        for name, command in typer.main.get_command(app).commands.items()
        for parameter in command.params
        for flag in parameter.opts
    }


names = {name: found for module in sys.argv[1:] for name, found in python_names(module).items()}
print(json.dumps({"file": sys.modules["robodata"].__file__, "names": names, "flags": flags(), "codes": list(CODES)}))
