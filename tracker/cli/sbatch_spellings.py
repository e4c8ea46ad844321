"""This module rewrites a command line that was written for sbatch into one that click can parse.

click knows neither abbreviations nor values that count only when they are joined to their flag.
"""

import difflib
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import click

from tracker.schedulers.slurm import spellings

_REFUSED = {
    "test-only": "use --dry-run, or run sbatch itself to have Slurm test the job",
    "verbose": "use `tracker --debug submit`, or --dry-run to see the scheduler's command",
    "version": "use `tracker --version`",
    "usage": "use --help",
}


class Rewritten(NamedTuple):
    arguments: list[str]
    """These have only options that the command declares, and then the script and its arguments."""
    slurm_flags: list[str]
    """These are the options that only sbatch has, each as one word with its full name."""


def rewrite_for(ctx: click.Context, arguments: list[str]) -> Rewritten:
    """Rewrite a command's arguments. A line that is being completed may be unfinished."""
    try:
        declared = ctx.command.get_params(ctx)
        return rewrite(arguments, declared, interspersed=ctx.allow_interspersed_args)
    except click.UsageError as error:
        if not ctx.resilient_parsing:
            raise click.UsageError(error.message, ctx) from None
        return Rewritten(arguments, [])


def rewrite(
    arguments: Sequence[str], declared: Sequence[click.Parameter], *, interspersed: bool = False
) -> Rewritten:
    """Sort the options, or raise `click.UsageError` for one that is wrong.

    Unless they are `interspersed`, the options end at the first other word, which is the script.
    """
    needs_value = {
        flag: not option.is_flag
        for option in declared
        if isinstance(option, click.Option)
        for flag in (*option.opts, *option.secondary_opts)
    }
    own: list[str] = []
    slurm_flags: list[str] = []
    rest = iter(arguments)
    for word in rest:
        if word in ("-", "--") or not word.startswith("-"):
            if word == "--" or not interspersed:
                return Rewritten([*own, word, *rest], slurm_flags)
            own.append(word)
            continue
        if word.startswith("--") and word.partition("=")[0] in needs_value:
            value = next(rest, None) if needs_value.get(word) else None
            own += [word] if value is None else [word, value]
            continue
        for given in spellings.read_word(word, rest):
            option, value = _check(given, needs_value), given.value
            # Under the tracker's own --output and --error, `none` is the name of a file.
            if option.name in ("output", "error") and (value or "").lower() == "none":
                value = os.devnull
            flags = (f"-{option.letter}", f"--{option.name}")
            if flag := next(filter(needs_value.__contains__, flags), None):
                own += [flag] if value is None else [flag, value]
            else:
                slurm_flags.append(flags[1] if value is None else f"{flags[1]}={value}")
    return Rewritten(own, slurm_flags)


def _check(given: spellings.Given, declared: Mapping[str, bool]) -> spellings.Option:
    """Return the option that is meant, if that is certain and it has a value where it must."""
    flag, option, value = given
    known = {*declared, *(f"--{name}" for name in spellings.OPTIONS)}
    if flag.startswith("--") and flag not in known:
        longer = sorted(other for other in known if other.startswith(flag))
        if len(longer) > 1:
            raise click.UsageError(f"{flag} may mean any of {', '.join(longer)}.")
    if option is None:
        close = difflib.get_close_matches(flag, known, n=1, cutoff=0.75)
        hint = f"Did you mean {close[0]}?" if close else "For a site's own, use --scheduler-option."
        raise click.UsageError(f"No such option: {flag}. {hint}")
    if option.name in _REFUSED:
        raise click.UsageError(f"sbatch's {flag} does not apply here; {_REFUSED[option.name]}.")
    if option.needs_value and value is None:
        raise click.UsageError(f"Option {flag!r} requires an argument.")
    if not option.takes_value and value is not None:
        raise click.UsageError(f"Option {flag!r} does not take a value.")
    return option
