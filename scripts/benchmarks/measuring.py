"""These helpers measure time and memory, and wait for conditions."""

import multiprocessing
import os
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import ParamSpec, TypeVar

import click

P = ParamSpec("P")
T = TypeVar("T")

_MAX_WAIT_SECONDS = 900
_MOST_LONG_ROUNDS = 3


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def take_turns(*candidates: Callable[[], object], rounds: int) -> list[list[float]]:
    """Time each candidate once in each round, so that a slow moment affects them all."""
    return [[seconds(candidate) for candidate in candidates] for _ in range(rounds)]


def long_rounds(rounds: int) -> range:
    """Return the rounds for a measurement that takes many seconds."""
    return range(min(rounds, _MOST_LONG_ROUNDS))


def in_new_process(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `work` in a new process, so that its memory can be measured alone."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *args, **kwargs).result()


def peak_megabytes(pid: int | None = None) -> float:
    return _megabytes("VmHWM", pid or os.getpid())


def resident_megabytes(pid: int) -> float:
    return _megabytes("VmRSS", pid)


def processor_seconds(pid: int) -> float:
    """Return the CPU time of a process, including that of the commands which it has run."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def wait_until(what: str, has_happened: Callable[[], object], every: float = 0.25) -> None:
    deadline = time.monotonic() + _MAX_WAIT_SECONDS
    while not has_happened():
        check(time.monotonic() < deadline, what)
        time.sleep(every)


def check(condition: object, what: str) -> None:
    """Stop the benchmark unless the condition, which `what` describes, is true."""
    if not condition:
        raise click.ClickException(f"the trial is void, since it is not true that {what}")


def _megabytes(field: str, pid: int) -> float:
    [kilobytes] = re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) * 1024 / 10**6
