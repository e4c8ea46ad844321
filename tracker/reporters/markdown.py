"""This module escapes text for a Markdown table, so that it breaks no row and mentions nobody."""

import re

_SPECIAL = re.compile(r"[\\`*_~\[\]<>&|$]")
_AT = re.compile(r"@|&(#0*64|#x0*40|commat);", re.IGNORECASE)
_TAGS = "b|br|code|dd|details|dl|dt|em|i|li|ol|p|pre|strong|summary|ul"
_OTHER_TAG = re.compile(rf'<(?!/?({_TAGS}) ?/?>|a href="https?://[^"<>]*">|/a>)', re.IGNORECASE)


def code(text: str, longest: int = 1000) -> str:
    """Return the text as code that is shown literally.

    The result uses a `<code>` tag, because a bar or a backtick cannot be escaped between backticks.
    """
    escaped = _SPECIAL.sub(lambda match: f"&#{ord(match[0])};", clip(_one_line(text), longest))
    return f"<code>{_without_mentions(escaped)}</code>"


def markup(text: str) -> str:
    """Escape text that is meant to be formatted, keeping only the tags that stay within a cell."""
    return _without_mentions(_OTHER_TAG.sub("&lt;", cell(text)))


def cell(text: str) -> str:
    """Return trusted text as one cell.

    A bar is replaced by an entity and not escaped, because programs split the row at every bar.
    """
    return re.sub(r"\\$", "&#92;", _one_line(text).replace("|", "&#124;"))


def clip(text: str, longest: int) -> str:
    """Shorten the text to `longest` characters if necessary, ending it with an ellipsis."""
    return text if len(text) <= longest else f"{text[: longest - 1]}\N{HORIZONTAL ELLIPSIS}"


def _one_line(text: str) -> str:
    return "".join(c if c.isprintable() else "?" for c in " ".join(text.split()))


def _without_mentions(text: str) -> str:
    return _AT.sub("@&#8203;", text)  # The entity is a zero-width space.
