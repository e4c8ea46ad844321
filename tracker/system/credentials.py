"""This module reads secrets from the environment variables and files that the settings name.

A secret is read again for each use, so a file can be replaced without a restart.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tracker.core.errors import InputError
from tracker.system.file_processes import read_at_most
from tracker.system.files import decode_text

SHORTEST = 16
"""A token that the user chooses must have at least this many characters."""
MAX_FILE_BYTES = 2**16


def one_of(name: str, variable: str | None, file: str | None, *, required: bool = True) -> None:
    """Validate the settings `NAME_env` and `NAME_file`, which are two ways to give one secret.

    Raise `ValueError` if both are given, if neither is and the secret is required, or if `NAME_env`
    does not look like the name of a variable.
    """
    if (variable and file) or (required and not variable and not file):
        raise ValueError(
            f"give {'either' if required else 'only one of'} {name}_env or {name}_file"
        )
    if variable and not re.fullmatch(r"[A-Z_][A-Z\d_]*|[A-Za-z_]\w{0,30}", variable, re.ASCII):
        raise ValueError(f"{name}_env must be the name of a variable, not its value")


def read(name: str, variable: str | None, file: str | None) -> str:
    """Return the secret in the variable or the file, as one line that is valid in an HTTP header.

    Raise `InputError` if the secret is missing, unreadable or not printable ASCII. No error message
    quotes the secret.
    """
    where = _describe_variable(variable) if variable else str(file)
    try:
        if variable:
            secret = os.environ.get(variable, "")
        else:
            secret = decode_text(read_at_most(Path(where), MAX_FILE_BYTES))
    except OSError as error:
        raise InputError(f"cannot read the {name} in {where}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"the {name} in {where} is not text") from None
    if not (secret := secret.strip()):
        raise InputError(f"there is no {name} in {where}")
    if not (secret.isascii() and secret.isprintable()):
        raise InputError(f"the {name} in {where} must be one line of ASCII")
    return secret


def named_in(tables: Sequence[Mapping[str, object]]) -> Iterator[str]:
    """Yield the value of each secret that these settings name, skipping any that cannot be read."""
    for variable in _values(tables, "_env"):
        if os.environ.get(variable):
            yield os.environ[variable].strip()
    for file in files_in(tables):
        with suppress(InputError, ValueError):
            yield read("secret", None, file)


def files_in(tables: Sequence[Mapping[str, object]]) -> set[str]:
    """Return the paths in all `*_file` settings of these tables, with `~` expanded."""
    named = _values(tables, "_file")
    return {os.path.expanduser(file) for file in named}  # noqa: PTH111 (Path may raise)


def _values(tables: Sequence[Mapping[str, object]], suffix: str) -> Iterator[str]:
    """Yield the values of the settings whose names end in a suffix. One may have a list of them."""
    for table in tables:
        for key, value in table.items():
            if key.endswith(suffix):
                yield from map(str, value if isinstance(value, list) else [value])


def _describe_variable(variable: str) -> str:
    """Name the variable for a message, unless the user may have given the secret in its place."""
    may_be_the_secret = len(variable) >= SHORTEST and "_" not in variable
    return "the variable that the settings name" if may_be_the_secret else f"${variable}"
