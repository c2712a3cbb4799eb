"""The help of the commands, as plain text: `-h` fits on one screen, and `--help` lists every option in groups."""

from __future__ import annotations

import inspect
import re
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from typer.core import TyperCommand, TyperGroup

from robodata.storage import require_local

_MAX_WIDTH, _MAX_TERM_WIDTH = 110, 28
_EXAMPLE = "Example: "
_GENERAL = "General"
_GENERAL_FLAGS = ("--json", "--quiet", "--verbose", "-h", "--help")

# What -h shows of the commands that have too many options for one screen.
COMMON_FLAGS = {
    "convert": "--output --into --to --src --task --src-fps --episodes --fps --workers --dry-run --verify",
    "merge": "--output --edits --exclude --min-frames --rename --common-features --fps --size --dry-run --verify",
    "resample": "--output --arm --fps --motion --gripper --actions --plot --plan-only --dry-run --verify",
    "inspect": "--html --write-map --src --map --src-option --json",
    "view": "--edits --port --no-browser --src --map --src-option --src-fps",
}
_MOST_SHORT_FLAGS = 11


class Entry(NamedTuple):
    """An argument, option or command, and what it does."""

    term: str
    text: str


def description(command: Any) -> str:
    lines = inspect.cleandoc(command.help or "").splitlines()
    return " ".join(line for line in lines if line and not line.startswith(_EXAMPLE))


def examples(command: Any) -> list[str]:
    return re.findall(rf"^\s*{_EXAMPLE}(.*)", command.help or "", re.MULTILINE)


def first_sentence(text: str) -> str:
    return re.split(r"(?<=\.)\s", text, maxsplit=1)[0]


def usage(path: str, command: Any) -> str:
    words = [path]
    for argument in _parameters(command, "argument"):
        word = _placeholder(argument) if argument.required else f"[{_placeholder(argument)}]"
        words.append(word + "..." * (argument.nargs == -1))
    words += (f"{min(o.opts, key=len)} {_placeholder(o)}" for o in _parameters(command, "option") if o.required)
    return " ".join([*words, "[OPTIONS]"])


def sections(command: Any) -> dict[str, list[Entry]]:
    """Return all of a command's arguments and options, by the title of their group."""
    found = {"Arguments": [Entry(_placeholder(p), _full_text(p)) for p in _parameters(command, "argument")]}
    general = []
    for option in _parameters(command, "option"):
        entry = Entry(_term(option), _full_text(option))
        if option.opts[0] in _GENERAL_FLAGS:
            general.append(entry)
        else:
            found.setdefault(option.rich_help_panel or "Options", []).append(entry)
    found[_GENERAL] = [*general, Entry("--help", "Show all options.")]
    return {title: entries for title, entries in found.items() if entries}


def long_help(path: str, command: Any) -> str:
    return _page(usage(path, command), description(command), sections(command), examples(command))


def short_help(path: str, command: Any) -> str:
    options = {option.opts[0]: option for option in _parameters(command, "option")}
    own = [flag for flag in options if flag not in _GENERAL_FLAGS[1:]][:_MOST_SHORT_FLAGS]
    shown = [options[flag] for flag in COMMON_FLAGS.get(command.name, "").split() or own]
    entries = [Entry(_placeholder(p), first_sentence(p.help or "")) for p in _parameters(command, "argument")]
    entries += (Entry(_term(option), first_sentence(option.help or "")) for option in shown)
    text = _page(usage(path, command), first_sentence(description(command)), {"": entries}, examples(command))
    return f"{text}\n\nAll options: {path} --help"


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if any(word.partition("=")[0] == "--config" for word in args) and not ctx.resilient_parsing:
            from robodata.cli.recipes import with_recipe

            args = with_recipe(self, ctx, args)
        rest = super().parse_args(ctx, args)
        for parameter in () if ctx.resilient_parsing else self.params:
            if parameter.metavar in ("FILE", "DIR"):
                require_local(parameter.opts[0], ctx.params.get(parameter.name or ""))
        return rest

    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.write(long_help(ctx.command_path, self))

    def format_usage(self, ctx: Any, formatter: Any) -> None:
        formatter.write(f"Usage: {usage(ctx.command_path, self)}")


class Program(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        commands = [Entry(name, first_sentence(description(command))) for name, command in self.commands.items()]
        options = [
            Entry("--version", "Print the version."),
            Entry("--install-completion", "Set up Tab completion; --show-completion prints it."),
        ]
        groups = {"Commands": commands, "Options": options}
        formatter.write(_page(f"{ctx.command_path} COMMAND [OPTIONS]", description(self), groups, ()))
        formatter.write(f"\n\nHelp on a command: {ctx.command_path} COMMAND -h")


def columns(entries: Sequence[Entry], term_width: int | None = None) -> list[str]:
    """Return the lines of a two-column list that fits the terminal. A long term gets a line of its own."""
    term_width = term_width or _term_width(entries)
    indent, lines = " " * (term_width + 4), []
    for term, text in entries:
        start = f"  {term:<{term_width}}  "
        if len(start) > len(indent):
            lines.append(start.rstrip())
            start = indent
        lines += _wrap(text, start, indent) or [start.rstrip()]
    return lines


def _page(usage_line: str, about: str, groups: dict[str, list[Entry]], example_lines: Sequence[str]) -> str:
    blocks = [[f"Usage: {usage_line}", *_wrap(about)]]
    for title, entries in groups.items():
        blocks.append([f"{title}:"] * bool(title) + columns(entries))
    if example_lines:
        blocks.append(["Examples:", *(f"  {line}" for line in example_lines)])
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _term_width(entries: Iterable[Entry]) -> int:
    return max((len(entry.term) for entry in entries if len(entry.term) <= _MAX_TERM_WIDTH), default=0)


def _wrap(text: str, start: str = "", indent: str = "") -> list[str]:
    width = min(max(shutil.get_terminal_size().columns, 60), _MAX_WIDTH)
    return textwrap.wrap(
        text, width, initial_indent=start, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )


def _parameters(command: Any, kind: str) -> list[Any]:
    return [parameter for parameter in command.params if parameter.param_type_name == kind and not parameter.hidden]


def _placeholder(parameter: Any) -> str:
    return parameter.metavar or parameter.name.upper()


def _term(option: Any) -> str:
    flags = ", ".join(sorted(option.opts, key=len))
    return flags if option.is_flag else f"{flags} {_placeholder(option)}"


def _full_text(parameter: Any) -> str:
    text, default = parameter.help or "", parameter.default
    if isinstance(parameter.show_default, str):
        text += f" Default: {parameter.show_default}."
    elif default is not None and default is not False:
        text += f" Default: {default:g}." if isinstance(default, float) else f" Default: {default}."
    return f"{text} Environment: {parameter.envvar}." if parameter.envvar else text
