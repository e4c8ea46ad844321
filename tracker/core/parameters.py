"""This module has the rules for a sweep's parameters: their placeholders and their variables."""

import difflib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

VARIABLE_PREFIX = "TRACKER_PARAM_"

_BRACES = re.compile(r"\{\{([^{}]+)\}\}|(?<!\$)\{([^{}]+)\}")
"""This matches `{{name}}` and `{name}`, but not a shell's `${name}`."""
_LIKE_A_NAME = re.compile(r"[^\W\d][\w.-]*(?<!\.)")
_FORMAT = re.compile(r"[:!].*", re.DOTALL)


def variable_of(name: str) -> str:
    """Return the name of the variable that holds a parameter, in a form that a shell can read."""
    plain = re.sub(r"\W", "_", name)
    return VARIABLE_PREFIX + "".join(c if c.isascii() else f"u{ord(c):04x}" for c in plain)


def names_in(text: str) -> set[str]:
    """Return what stands between single braces in a text, whether or not it names a parameter."""
    return {match[2] for match in _BRACES.finditer(text) if match[2]}


@dataclass(frozen=True, slots=True)
class Template:
    """A template is a text with placeholders. It is filled in once, so no value is read again."""

    texts: tuple[str, ...]
    """These are the texts before, between and after the placeholders."""
    columns: tuple[int, ...]
    """Each placeholder stands for the value at this position of a row."""

    @classmethod
    def parse(cls, text: str, names: Sequence[str]) -> Self:
        """Find the placeholders, or raise `ValueError` for one that is misspelt.

        `{{name}}` stands for the text `{name}`. Braces around anything that is not like a name, as
        in JSON or in a regular expression, are left as they are.
        """
        texts, columns, start = [""], [], 0
        for match in _BRACES.finditer(text):
            texts[-1] += text[start : match.start()]
            start, doubled, single = match.end(), match[1], match[2]
            if single in names:
                columns.append(names.index(single))
                texts.append("")
            elif single and _may_be_meant(single, names):
                raise ValueError(_describe_unknown(single, names))
            elif doubled and (doubled in names or _may_be_meant(doubled, names)):
                texts[-1] += f"{{{doubled}}}"
            else:
                texts[-1] += match[0]
        texts[-1] += text[start:]
        return cls(tuple(texts), tuple(columns))

    def fill(self, row: Sequence[str], escape: Callable[[str], str] = str) -> str:
        """Return the text with the row's values, each of which is passed through `escape`."""
        filled = self.texts[0]
        for position, column in enumerate(self.columns, start=1):
            filled += escape(row[column]) + self.texts[position]
        return filled


def _may_be_meant(inside: str, names: Sequence[str]) -> bool:
    """Return whether the text between two braces was probably meant as a placeholder."""
    if _LIKE_A_NAME.fullmatch(inside):
        return ".." not in inside
    is_words = re.fullmatch(r"[\w ()/.-]{1,100}", inside) is not None
    is_close = is_words and bool(difflib.get_close_matches(inside, names, cutoff=0.8))
    return is_close or _FORMAT.sub("", inside).strip() in names


def _describe_unknown(inside: str, names: Sequence[str]) -> str:
    if (bare := _FORMAT.sub("", inside)) in names:
        return f"{{{inside}}} has a format, but a value is used as it was typed; write {{{bare}}}"
    by_lower_case = {name.lower(): name for name in names}
    close = difflib.get_close_matches(inside.strip().lower(), by_lower_case, n=1)
    if close:
        hint = f"Did you mean {{{by_lower_case[close[0]]}}}?"
    else:
        hint = f"Choose from: {', '.join(names[:20])}."
    return f"{{{inside}}} is not a parameter. {hint} For the braces alone, write {{{{{inside}}}}}"
