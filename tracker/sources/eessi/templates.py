"""This module holds the sentences of the bot's comment.

A site's app.cfg may replace each of them.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from string import Formatter
from typing import NamedTuple

from tracker.reporters.markdown import cell


class Template(NamedTuple):
    section: str
    default: str
    """The default uses every field that the template may have."""


_NEW, _RUNNING, _FINISHED = (f"{kind}_job_comments" for kind in ("new", "running", "finished"))
TEMPLATES = {
    "awaits_launch": Template(_NEW, "waiting in Slurm's queue{extra_info}"),
    "running_job": Template(_RUNNING, "job `{job_id}` has started"),
    "success": Template(
        _FINISHED, ":white_check_mark: SUCCESS: built `{tarball_name}`, {tarball_size:.3f} GiB"
    ),
    "failure": Template(_FINISHED, ":x: FAILURE"),
    "no_slurm_out": Template(_FINISHED, "The job left no `{slurm_out}`."),
    "slurm_out": Template(_FINISHED, "Its output is in `{slurm_out}`."),
    "missing_modules": Template(_FINISHED, "The output does not confirm that all modules exist."),
    "no_tarball_message": Template(_FINISHED, "The output does not say that a tarball was made."),
    "no_matching_tarball": Template(_FINISHED, "There is no file like `{tarball_pattern}`."),
    "multiple_tarballs": Template(
        _FINISHED, "There are {num_tarballs} files like `{tarball_pattern}`, instead of one."
    ),
    "job_result_unknown_fmt": Template(_FINISHED, ":question: UNKNOWN: cannot read `{filename}`"),
    "job_test_unknown_fmt": Template(_FINISHED, ":question: UNKNOWN: cannot read `{filename}`"),
}
_NUMBERS = {"tarball_size": 1.5, "num_tarballs": 2}
_MAY_BE_MARKUP = re.compile(r"[^\w .,:=+*()-]")


@dataclass(frozen=True, slots=True)
class Templates:
    sites_own: Mapping[str, str] = field(default_factory=dict)

    def fill(self, name: str, **values: str | float) -> str:
        """Return the site's template, or else the default, with the values filled in.

        A character that would need escaping becomes `?`, because a value may or may not be placed
        between backticks.
        """
        safe = {
            k: _MAY_BE_MARKUP.sub("?", v) if isinstance(v, str) else v for k, v in values.items()
        }
        return cell(self.sites_own.get(name, TEMPLATES[name].default).format(**safe))


def check(name: str, text: str) -> None:
    """Raise `ValueError` if a site's text for the named template could not be filled in."""
    allowed = _fields(TEMPLATES[name].default)
    if unknown := _fields(text) - allowed:
        choices = ", ".join(f"{{{field_name}}}" for field_name in sorted(allowed)) or "none"
        raise ValueError(f"there is no field {{{min(unknown)}}}; it can have {choices}")
    if any(re.search(r"\d{4}", spec or "") for _, _, spec, _ in Formatter().parse(text)):
        raise ValueError("a field's width or precision must be below 1000")
    try:
        text.format(**{field_name: _NUMBERS.get(field_name, "text") for field_name in allowed})
    except (LookupError, AttributeError, TypeError) as error:
        raise ValueError(f"a field's format cannot be used: {error}") from None


def _fields(text: str) -> set[str]:
    return {name for _, name, _, _ in Formatter().parse(text) if name is not None}
