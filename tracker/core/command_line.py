"""This module writes out a command line for the record, without the secrets that it may hold."""

import re
import shlex
from collections.abc import Sequence
from itertools import pairwise

HIDDEN = "***"
_LONGEST = 2000
_SHORTEST_SECRET = 8
"""A variable's value is hidden in other words too, unless it is too short to be a secret."""

_SECRET_NAME = r"(?i:token(?![a-z])|secret|passw|credential|api.?key|access.?key|auth(?!or\b))"
_SETS_VARIABLES = re.compile(r"--(?:env|exp?o?r?t?|scheduler-option)(?==|$)")
_TAKES_A_SECRET = re.compile(rf"--?[\w-]*{_SECRET_NAME}[\w-]*")
_ANY_ASSIGNMENT = re.compile(r"(?<![\w-])(?!--)[\w.+-]+\s*=")
_BEFORE_A_SECRET = re.compile(
    r"(?<![\w-])[A-Z_][A-Z0-9_]+="  # This is an environment variable, as in `env KEY=value`.
    rf"|{_SECRET_NAME}[\w-]*[\"']?[=:\s]"
    r"|://(?=[^/\s]+@)"
)


def without_secrets(words: Sequence[str]) -> str:
    """Return the words as a shell command, in which whatever may be a secret is hidden.

    That is the value of each environment variable, of each option whose name suggests a secret, and
    the login in a URL. Where a secret ends cannot be told, so the rest of its word is hidden too.
    """
    pairs = list(pairwise(["", *(word[:_LONGEST] for word in words)]))
    values = {word[_end_of_name(word) :] for flag, word in pairs if _sets_variables(flag, word)}
    secrets = [value for value in values if len(value) >= _SHORTEST_SECRET]
    text = shlex.join(_hide(flag, word, secrets) for flag, word in pairs[:_LONGEST])
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..."


def suggests_a_secret(name: str) -> bool:
    return re.search(_SECRET_NAME, name) is not None


def _hide(flag: str, word: str, secrets: Sequence[str]) -> str:
    """Return a word up to its first secret. `flag` is the word before it."""
    if _TAKES_A_SECRET.fullmatch(flag):
        return HIDDEN
    starts = [word.index(secret) for secret in secrets if secret in word]
    if _sets_variables(flag, word):
        starts.append(_end_of_name(word))
    if match := _BEFORE_A_SECRET.search(word):
        starts.append(match.end())
    start = min(starts, default=len(word))
    return word[:start] + HIDDEN if word[start:] else word


def _sets_variables(flag: str, word: str) -> bool:
    return bool(_SETS_VARIABLES.fullmatch(flag) or _SETS_VARIABLES.match(word))


def _end_of_name(word: str) -> int:
    """Return where the first variable's value starts, or the word's length if it has none."""
    match = _ANY_ASSIGNMENT.search(word)
    return match.end() if match else len(word)
