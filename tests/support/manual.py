"""This module finds the examples in the manual, and records which of them have a test."""

import re
from dataclasses import dataclass

import pytest

from tests.support.site import ROOT

PAGES = [
    "README.md",
    "CONTRIBUTING.md",
    *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md")),
]
_HEADING_OR_BLOCK = re.compile(
    r"^#+ (?P<heading>[^\n]*)"
    r"|^[ >]*(?P<fence>```+|~~~+)(?P<language>[^\n]*)\n(?P<text>.*?)^[ >]*(?P=fence)",
    re.DOTALL | re.MULTILINE,
)


@dataclass(frozen=True)
class Example:
    page: str
    section: str
    language: str
    text: str

    def __str__(self):
        return f"{self.page}#{self.section}"


def page(name):
    return (ROOT / name).read_text()


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def anchors(text):
    return [
        anchor(match["heading"]) for match in _HEADING_OR_BLOCK.finditer(text) if match["heading"]
    ]


def prose(name):
    return _HEADING_OR_BLOCK.sub("", page(name))


def _examples_on(name):
    section = ""
    for match in _HEADING_OR_BLOCK.finditer(page(name)):
        if match["heading"]:
            section = anchor(match["heading"])
        else:
            yield Example(name, section, match["language"], match["text"])


EXAMPLES = [example for name in PAGES for example in _examples_on(name)]
TESTED = set()


def examples(language, place=None):
    """Return the examples in a language. `place` is a page, or `page#section` as in a link."""
    return [
        example
        for example in EXAMPLES
        if example.language == language and place in (None, example.page, str(example))
    ]


def every(language, place=None, having=""):
    """Return the matching examples, and count them as tested.

    Call this at import time, in the module that tests them.
    """
    found = [example for example in examples(language, place) if having in example.text]
    assert found, f"there is no such {language} example in {place or 'the manual'}"
    TESTED.update(found)
    return found


def the(language, place):
    """Return the text of the only matching example, and count it as tested."""
    (example,) = every(language, place)
    return example.text


def each(language, place=None, having=""):
    """Return a marker that runs a test once for each matching `example`."""
    return pytest.mark.parametrize("example", every(language, place, having), ids=str)
