"""With a key, results outlive the program."""

import os
import subprocess
import sys
from operator import neg

import pytest

from tests.support.site import eventually, kill
from tracker import InputError

PROGRAM = """
import dataclasses, os, sys, time
import tracker, beside

@dataclasses.dataclass
class Config:
    number: int
    tags: set

class NotYetError(Exception):
    pass

def train(config):
    with open("calls", "a") as file:
        print(config.number, file=file)
    if config.number == 1 and not os.path.exists("go"):
        raise NotYetError
    while config.number == 2 and not os.path.exists("go"):
        time.sleep(0.05)
    if config.number == 3:
        raise NotYetError
    return Config(beside.double(config.number), config.tags)

tags = {"a", "b", "c", "d"}
pool = tracker.executor(key="study", time=sys.argv[1])
results = pool.map(train, [Config(number, tags) for number in range(4)])
print([next(results) == Config(2 * number, tags) for number in range(3)])
try:
    next(results)
except NotYetError:
    print("caught")
"""


def start(site, *arguments, seed=0):
    env = os.environ | site.env | {"PYTHONHASHSEED": str(seed)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *arguments], env=env, **pipes)


def test_a_program_that_is_run_again_after_a_crash_does_only_the_rest(site):
    (site.folder / "code").mkdir()
    site.write("code/beside.py", "def double(x): return 2 * x")
    script, calls = site.write("code/study.py", PROGRAM), site.write("calls", "")
    first = start(site, script, "5m", seed=1)
    states = ["finished", "failed", "running", "failed"]
    try:
        eventually(lambda: [job.state for job in site.api.list()] == states)
    finally:
        kill(first)

    site.write("go", "")
    script.write_text(f"# Lines have moved.\n{PROGRAM}")
    assert start(site, script, "7m", seed=2).communicate() == ("[True, True, True]\ncaught\n", "")
    assert sorted(calls.read_text().split()) == ["0", "1", "1", "2", "3", "3"]
    assert [job.attempt for job in site.api.list(key="study")] == [1, 2, 1, 2]
    assert "7m" in site.run("show", 2).stdout
    assert len(list(site.state.glob("calls/*"))) == 1


def test_a_program_that_ends_without_waiting_hands_its_jobs_and_cancels_over(site):
    program = """if True:
        import pathlib, time, tracker
        pool = tracker.executor()
        pool.submit(pathlib.Path("ran").touch)
        doomed = pool.submit(time.sleep, 600)
        while not doomed.running():
            time.sleep(0.05)
        doomed.cancel()
        pool.submit(pathlib.Path("last").touch)
    """
    assert start(site, "-c", program).communicate() == ("", "")
    site.until_exists("last")
    assert site.api.get(2).wish is None
    assert not site.api.health().attended
    assert site.api.future(1).result() is None
    assert site.api.wait(2).state == "cancelled"


def test_a_function_can_give_the_scripts_helpers_to_multiprocessing(site):
    program = """if True:
        import collections, multiprocessing, tracker
        Pair, offset = collections.namedtuple("Pair", "a b"), None
        def prepare(value):
            global offset
            offset = value
        def call(n):
            return Pair(n, n + offset)
        def run(method):
            with multiprocessing.get_context(method).Pool(1, prepare, [10]) as workers:
                return workers.map_async(call, [1, 2]).get(60)
        for pairs in tracker.executor().map(run, ["fork", "spawn", "forkserver"], chunksize=3):
            print(pairs[1], type(pairs[1]) is Pair)
    """
    assert start(site, "-c", program).communicate() == ("Pair(a=2, b=12) True\n" * 3, "")


def test_the_same_key_with_other_calls_is_an_error(site):
    def submit(*calls, **options):
        pool = site.api.executor(key="k", hold=True, **options)
        return [pool.submit(*call).job.key for call in calls]

    site.api.submit(command="true", key="K#2", hold=True)
    assert submit((neg, 1), (neg, 2), (neg, 2)) == ["k", "k#2", "k#3"]
    assert submit((neg, 2), (neg, 1), (neg, 2), (neg, 3), cpus=1) == ["k#2", "k", "k#3", "k#4"]
    with pytest.raises(InputError, match="'k#2' belongs to job 3, which has other arguments"):
        submit((neg, 1), (neg, 2.0))
    with pytest.raises(InputError, match="'k' belongs to job 2, which calls another function"):
        submit((abs, 1))
    with pytest.raises(InputError, match="another cluster, work directory or env"):
        submit((neg, 1), env={"MODE": "fast"})
    assert len(site.api.list()) == 5


@pytest.mark.both_engines
def test_two_copies_of_a_program_share_the_jobs(site, database_setting):
    site.configure(settings={"database": database_setting}, here={"scheduler": "local"})
    one, two, other = (site.api.executor(key="a_%") for _ in range(3))
    futures = one.submit(neg, 1), two.submit(neg, 1)
    with pytest.raises(InputError, match="belongs to job 1"):
        other.submit(neg, 2)
    futures += (site.api.executor(key="a_%").submit(neg, 1),)
    assert [(future.result(), future.job.id) for future in futures] == [(-1, 1)] * 3
    assert len(list(site.state.glob("calls/*"))) == 1
