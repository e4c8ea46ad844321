"""Equal calls have the same digest in every process, and different calls do not."""

import os
import subprocess
import sys
from collections import OrderedDict, defaultdict, deque
from decimal import Decimal
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest

from tracker import InputError
from tracker.functions import digest

PROGRAM = """
import abc, collections, dataclasses, datetime, enum, functools, logging, pathlib, random, re, sys
import typing
import cloudpickle, pydantic
from tracker.functions import digest

WORDS = {"alpha", "beta", "gamma", "delta"}
log = logging.getLogger("study")

class Mode(enum.Flag):
    A = 1
    B = 2

@dataclasses.dataclass(frozen=True)
class Config:
    words: frozenset = frozenset(WORDS)
    mode: Mode = Mode.A

class Model(pydantic.BaseModel):
    words: set[str] = WORDS

class Base(abc.ABC):
    __slots__ = ("x",)
    @abc.abstractmethod
    def run(self): ...

class Trainer(Base):
    def run(self):
        return super().run()
    @property
    def words(self):
        return WORDS

class Point(typing.NamedTuple):
    x: int

def even(n):
    log.info("even")
    return n in {"x", "y", "z"} or n == 0 or odd(n - 1)

def odd(n, seen=WORDS):
    return [even(n - 1) for _ in seen]

ring = [1]
ring.append({"ring": ring})
values = [
    WORDS, {word: 1 for word in WORDS}, collections.Counter(WORDS), {Config(), Config(mode=Mode.B)},
    Model(), Trainer().run, Point(1), even, functools.partial(odd, 3), lambda: even, ring,
    pathlib.Path("a"), datetime.date(2020, 1, 1), re.compile("a"), random.Random(1), range(3),
]
if sys.argv[1:]:
    cloudpickle.dumps(values), Mode.A | Mode.B, hash(values[-5]), repr(Config())
print(*map(digest.of_value, values), sep="\\n")
"""


def test_a_program_has_the_same_digests_whatever_its_hash_seed_lines_and_past():
    def digests(seed, text, *arguments):
        env = os.environ | {"PYTHONHASHSEED": seed}
        command = [sys.executable, "-c", text, *arguments]
        return subprocess.check_output(command, env=env, text=True).split()

    assert digests("1", PROGRAM) == digests("2", f"\n\n{PROGRAM}", "used")


def test_different_values_have_different_digests():
    def scaled(factor):
        return lambda x: factor * x

    values = [
        *(None, 0, 0.0, False, "0", b"0", Decimal(0), 10**5000, "\ud800", Path("0")),
        *([], (), {}, set(), frozenset(), [[]], [0], (0,), {0}, deque([0]), ["ab"], ["a", "b"]),
        *({1: 2}, {2: 1}, defaultdict(int, {1: 2}), defaultdict(int, {1: 3}), int, float, abs, len),
        *(OrderedDict(a=1, b=2), OrderedDict(b=2, a=1), partial(abs, 1), partial(abs, 2)),
        *(scaled(1), scaled(2), lambda x: x + 1, lambda x: x + 2, lambda x: x - 1),
        *(lambda x=1: x, lambda x=2: x, lambda x: x.a, lambda x: x.b, "a".upper, "b".upper),
    ]
    assert len(set(map(digest.of_value, values))) == len(values)


def test_which_objects_are_shared_does_not_matter():
    shared = ["a"]
    assert digest.of_value([shared, shared]) == digest.of_value([["a"], ["a"]])


MODULE = """
import dataclasses, enum, functools, pathlib, threading
import edited
LOCK, CACHE, STEPS = threading.Lock(), {}, 5
CONFIG, DATA = {"sizes": [64]}, pathlib.Path("inputs")
def helper(x): return x + 1 + STEPS + len(CONFIG) + len(DATA.name)
def plain(x, rate=0.1, shape=(7, 7)):
    with LOCK: return CACHE.setdefault(x, helper(x) * 2)
@functools.cache
def cached(x): return x * 3
Mode = enum.Enum("Mode", "A B")
@dataclasses.dataclass
class Trainer:
    EPOCHS, MODE = 9, Mode.A
    def __call__(self, patience=6): return 4 + helper(0)
"""


@pytest.mark.parametrize(
    ("function", "old", "new"),
    [
        ("plain", "* 2", "* 20"),
        ("plain", "+ 1", "+ 10"),
        ("plain", "0.1", "0.25"),
        ("plain", "{}, 5", "{}, 50"),
        ("lambda: edited.helper(1)", "+ 1", "+ 10"),
        ("cached", "* 3", "* 30"),
        ("plain", "[64]", "[128]"),
        ("plain", "inputs", "others_"),
        ("plain", "(7, 7)", "(7, 70)"),
        ("Trainer()", "return 4", "return 40"),
        ("Trainer()", "= 9", "= 90"),
        ("Trainer()", "=6", "=60"),
        ("Trainer()", "+ 1", "+ 10"),
    ],
)
def test_an_imported_functions_body_counts_but_not_its_modules_state(
    tmp_path, monkeypatch, function, old, new
):
    monkeypatch.syspath_prepend(tmp_path)

    def digest_of(text):
        (tmp_path / "edited.py").write_text(text)
        try:
            return digest.of_value(eval(function, vars(import_module("edited"))))
        finally:
            del sys.modules["edited"]

    assert (
        digest_of(MODULE) == digest_of(f"{MODULE}plain(1)") != digest_of(MODULE.replace(old, new))
    )


def test_what_cannot_be_pickled_is_an_input_error():
    with pytest.raises(InputError, match="generator"):
        digest.of_value(n for n in ())
