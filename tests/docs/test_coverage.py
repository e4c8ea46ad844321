"""No example is without a test."""

from importlib import import_module

from tests.support import manual
from tests.support.site import ROOT


def test_every_example_has_a_test():
    for path in ROOT.glob("tests/*/test_*.py"):
        if "tests.support.manual" in path.read_text():
            import_module(f"tests.{path.parent.name}.{path.stem}")
    untested = [f"{it} ({it.language})" for it in manual.EXAMPLES if it not in manual.TESTED]
    assert not untested, "give each a test in tests/docs, with `each` or `the`"
