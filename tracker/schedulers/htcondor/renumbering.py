"""This module makes a description refer to the task's index where it names the job's `ProcId`.

HTCondor numbers each submission's procs from 0, even if it has only some of the tasks.
"""

import re
from collections.abc import Sequence
from functools import partial

from tracker.core.errors import InputError
from tracker.schedulers.htcondor.syntax import Command

INDEX = "TrackerIndex"
"""This macro holds the `ProcId` that the job would have under condor_submit."""

_AS_MACRO = re.compile(r"(?<!\$)(\$\w*\(\s*)(?:Process|ProcId)(?=\s*[),:])", re.IGNORECASE)
_EMBEDDED_EXPRESSION = re.compile(
    r"\$\$\(\[.*?]\)|\$(?:INT|REAL|STRING|EVAL)\((?:[^()]|\([^()]*\))*\)", re.DOTALL
)
_STRING_OR_ATTRIBUTE = re.compile(
    r'(?P<string>"(?:[^"\\]|\\.)*")|(?<![\w.])(?<!\$\$\()(?:MY\.)?ProcId(?![\w.])', re.IGNORECASE
)
_REFERENCE = re.compile(r"\$\w*\(([\w.]+)")
_TAKES_AN_EXPRESSION = re.compile(
    r"my\..*|requirements|rank|preferences|(request|require|periodic|on_?exit|deferral|want)\w*"
    r"|leave_in_queue|retry_until|noop_job\w*|next_job_start_delay|concurrency_limits_expr"
    r"|job_(max_vacate_time|lease_duration)|allowed_\w+_duration|keep_claim_idle|max_transfer_\w+"
)


def renumber(statements: Sequence[str]) -> list[str]:
    """Return the statements with `INDEX` in the place of each reference to the `ProcId`.

    The bare word is a reference only inside a ClassAd expression. Anywhere else it is text. Raise
    `InputError` for a reference through another macro, as in `$($(name))`.
    """
    commands = [Command.parse(statement) for statement in statements]
    for alias in (c.name for c in commands if c and c.value.lower() in ("process", "procid")):
        if any(f"($({alias})" in statement.lower() for statement in statements):
            raise InputError(f"the tracker cannot follow $($({alias})); write $(Process)")
    expressions = _names_of_expressions([command for command in commands if command])
    renumbered = []
    for statement, command in zip(statements, commands, strict=True):
        text = statement
        if command and "procid" in command.value.lower():
            value = _AS_MACRO.sub(rf"\1{INDEX}", command.value)
            # In a quoted list of arguments or variables, each inner quote is doubled.
            is_list = value.startswith('"') and command.name not in expressions
            quote = '""' if is_list else '\\"'
            value = _EMBEDDED_EXPRESSION.sub(partial(_in_embedded_expression, quote), value)
            value = _in_expression(value) if command.name in expressions else value
            text = str(command._replace(value=value))
        renumbered.append(_AS_MACRO.sub(rf"\1{INDEX}", text))
    return renumbered


def _in_embedded_expression(quote: str, found: re.Match[str]) -> str:
    """Renumber an expression that stands inside text, where its strings begin with `quote`."""
    parts = found[0].split(quote)
    return quote.join(part if n % 2 else _in_expression(part) for n, part in enumerate(parts))


def _in_expression(text: str) -> str:
    return _STRING_OR_ATTRIBUTE.sub(lambda found: found["string"] or f"$({INDEX})", text)


def _names_of_expressions(commands: Sequence[Command]) -> set[str]:
    """Return the commands whose values are expressions, and the macros that expressions use."""
    found = {command.name for command in commands if _TAKES_AN_EXPRESSION.fullmatch(command.name)}
    while True:
        used = {
            name.lower()
            for command in commands
            for text in _expressions_in(command, is_one=command.name in found)
            for name in _REFERENCE.findall(text)
        }
        if used <= found:
            return found
        found |= used


def _expressions_in(command: Command, *, is_one: bool) -> list[str]:
    embedded = _EMBEDDED_EXPRESSION.findall(command.value)
    if not is_one:
        return embedded
    unquoted = _STRING_OR_ATTRIBUTE.sub("", command.value)
    return [*embedded, unquoted]
