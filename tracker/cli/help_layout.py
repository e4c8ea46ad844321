"""This module lays out `--help`: sections of options and of commands, and examples at the end."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pkgutil import resolve_name
from typing import Any, cast

import click

from tracker.core.on_demand import OnDemand

_DEFAULT_SECTION = "Options"


class _Option(click.Option):
    def __init__(self, *args: Any, section: str, **attributes: Any) -> None:
        super().__init__(*args, **attributes)
        self.section = section


def option(*names: str, section: str = _DEFAULT_SECTION, **attributes: Any) -> Callable[[Any], Any]:
    """Declare an option as `click.option` does, and list it under the heading `section`."""
    return click.option(*names, cls=_Option, section=section, **attributes)


def together(options: Sequence[Callable[[Any], Any]]) -> Callable[[Any], Callable[..., None]]:
    """Return one decorator that adds these options to a command, in this order."""

    def add_all(command: Callable[..., None]) -> Callable[..., None]:
        for add_option in reversed(options):
            command = add_option(command)
        return command

    return add_all


class Command(click.Command):
    """This kind of command lists its options by section, and ends its help with examples.

    `examples` maps a description to its command line. tests/docs/test_help.py runs each of them.
    """

    def __init__(self, *args: Any, examples: Mapping[str, str], **attributes: Any) -> None:
        super().__init__(*args, **attributes)
        self.examples = examples

    def get_short_help_str(self, limit: int = 0) -> str:
        """Return the first line of the help, which click would otherwise cut off at `limit`."""
        return inspect.cleandoc(self.help or "").partition("\n")[0]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {_DEFAULT_SECTION: []}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (row := param.get_help_record(ctx)):
                heading = param.section if isinstance(param, _Option) else _DEFAULT_SECTION
                sections.setdefault(heading, []).append(row)
        _write_sections(formatter, sections)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for number, (description, line) in enumerate(self.examples.items()):
                if number:
                    formatter.write_paragraph()
                formatter.write_text(f"{description}:")
                # A command line is never wrapped, so that it can be copied.
                formatter.write(f"{'':{formatter.current_indent}}  $ {line}\n")


class Group(click.Group, Command):
    """This kind of group lists its commands by section, in the order in which they were added."""

    command_class = Command

    def __init__(self, *args: Any, **attributes: Any) -> None:
        super().__init__(*args, **attributes)
        self._headings: dict[str, str] = {}
        self._makers: dict[str, Callable[[], click.Command]] = {}

    def add_section(self, heading: str, commands: Mapping[str, str]) -> None:
        """List commands under `heading`. Each is given as `module:function`, by its name.

        Only the command that is run is imported.
        """
        self._headings |= dict.fromkeys(commands, heading)
        self._makers |= {name: partial(resolve_name, place) for name, place in commands.items()}
        self.commands = cast("dict[str, click.Command]", OnDemand(self._makers))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))  # The summaries line up across the sections.
        sections: dict[str, list[tuple[str, str]]] = {}
        for name, command in self.commands.items():
            row = name.ljust(width), command.get_short_help_str()
            sections.setdefault(self._headings.get(name, "Commands"), []).append(row)
        _write_sections(formatter, sections)


def _write_sections(
    formatter: click.HelpFormatter, sections: Mapping[str, Sequence[tuple[str, str]]]
) -> None:
    for heading, rows in sections.items():
        with formatter.section(heading):
            formatter.write_dl(rows)
