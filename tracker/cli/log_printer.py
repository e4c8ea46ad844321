"""This module prints the output of jobs as it is now: all of it, or some of its lines."""

import io
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import PurePath
from typing import BinaryIO, TextIO

import click

from tracker.cli import output
from tracker.cli.session import count, say
from tracker.context import Context
from tracker.core.public import Job
from tracker.core.states import State
from tracker.hosts.base import Host
from tracker.hosts.streams import open_each
from tracker.logs import log_lines, output_paths
from tracker.logs.log_files import LogFile, Logs, unreadable
from tracker.logs.log_lines import for_people
from tracker.status import explain
from tracker.system.files import describe

_BLOCK = 2**20
_SHOWN_OF_A_FAILURE = 10


@dataclass(kw_only=True)
class LogPrinter:
    """A log printer goes on after a file that it cannot read, and counts what it has met."""

    context: Context
    has_headings: bool
    """With headings, all goes to stdout. Without them, a job's error file goes to stderr."""
    hooks: bool = False
    attempt: int | None = None
    tail: int | None = None
    grep: re.Pattern[str] | None = None
    problems: int = 0
    files_printed: int = 0
    _without_output: int = 0
    _never_started: dict[str, list[int]] = field(default_factory=dict)
    """These are the ids of the jobs that failed without output, by the words that say how."""

    def print(self, jobs: Sequence[Job]) -> None:
        logs = Logs(self.context, self.hooks, self.attempt)
        for job, files in logs.of_each(jobs):
            if isinstance(files, str):
                self._complain(files)
            elif True not in [self._print_file(job, file) for file in files]:
                self._explain_absence(job, logs.why_lost(job, files))
        for warning in logs.warnings:
            say(f"Warning: {warning}")
        for how, (first, *others) in self._never_started.items():
            who = f"Job {first}" + (f" and {len(others):,} more" if others else "")
            say(f"{who} had no output, and {how}")
        if self._without_output:
            what = "output of hooks" if self.hooks else "output"
            of_attempt = f" of attempt {self.attempt}" if self.attempt else ""
            say(f"There is no {what}{of_attempt} for {count(self._without_output, 'job')}.")

    def _print_file(self, job: Job, file: LogFile) -> bool:
        """Print one of the job's files, and return whether it exists."""
        is_errors = file.is_errors
        try:
            stream = file.open().stream
            if self.has_headings:
                part = PurePath(file.path).stem if self.hooks else "errors" if is_errors else ""
                if not is_errors or stream.seek(0, io.SEEK_END):  # Most error files are empty.
                    stream.seek(0)
                    self._print_lines(stream, sys.stdout, _heading(job, self.attempt, part))
            else:
                self._print_lines(stream, sys.stderr if is_errors else sys.stdout, None)
        except FileNotFoundError:
            return False
        except OSError as error:
            if error.filename is None:  # The error is about our own output.
                raise
            self._complain(unreadable(job, error))
        return True

    def _print_lines(self, stream: BinaryIO, to: TextIO, title: str | None) -> None:
        is_whole = self.tail is None and self.grep is None
        if is_whole and not title:
            shutil.copyfileobj(stream, to.buffer, _BLOCK)
            to.flush()
            return
        lines = iter(log_lines.select(stream, tail=self.tail, grep=self.grep))
        line = next(lines, b"")
        if self.grep and not line:
            return
        if title:
            print_heading(title, is_first=not self.files_printed)
        self.files_printed += 1
        if line:
            _write(chain([line], lines), to, ends_line=bool(title or self.grep))

    def _explain_absence(self, job: Job, why_lost: str | None) -> None:
        if why_lost:
            self._complain(why_lost)
        elif self.has_headings and (self.hooks or self.attempt or job.state is not State.FAILED):
            self._without_output += 1
        elif self.hooks:
            say(f"No hook of job {job.id} has run.")
        elif self.attempt and self.attempt > job.attempt:
            self._complain(f"job {job.id} has had {count(job.attempt, 'attempt')}")
        elif self.attempt:
            say(f"Attempt {self.attempt} of job {job.id} has no output.")
        elif self.has_headings:
            detail = f": {job.detail}" if job.detail else "."
            self._never_started.setdefault(explain.summary(job) + detail, []).append(job.id)
        else:
            say(" ".join([f"Job {job.id} has no output.", *explain.why(self.context, job.id)]))

    def _complain(self, message: str) -> None:
        self.problems += 1
        say(f"tracker: {message}")


def name_of(job: Job) -> str:
    """Return the job's name, with its index and its parameters."""
    name = job.name if job.array_index is None else f"{job.name}[{job.array_index}]"
    return " ".join([name, *(f"{key}={value}" for key, value in job.parameters.items())])


def _heading(job: Job, attempt: int | None, part: str) -> str:
    """Return the words that say whose output follows. `part` says which file, if not the first."""
    words = [name_of(job)]
    if attempt or job.attempt > 1 or (job.attempt and job.state is State.PENDING):
        words.append(f"attempt {attempt or job.attempt}")
    if attempt in (None, job.attempt) and job.state is not State.PENDING:
        words.append(explain.summary(job))
    return f"Job {job.id}{f' ({part})' if part else ''}: {', '.join(words)}"


def print_heading(title: str, *, is_first: bool) -> None:
    click.secho(("" if is_first else "\n") + f"==> {output.one_line(title)} <==", bold=True)


def print_last_lines(host: Host, files: output_paths.Outputs) -> None:
    """Print the end of a job's output and of its error file, or say why that cannot be done."""
    opened = open_each(host, map(str, filter(None, files)))
    for what, (_, open_file) in zip(("output", "errors"), opened, strict=False):
        try:
            lines = list(log_lines.select(open_file().stream, tail=_SHOWN_OF_A_FAILURE, grep=None))
        except OSError as error:
            click.echo(f"\nIts {what} cannot be read: {output.one_line(describe(error))}")
            continue
        if lines:
            click.secho(f"\nThe last lines of its {what}:", bold=True)
            click.echo("\n".join(map(for_people, lines)))
        elif what == "output":
            click.echo("\nIts output is empty.")


def _write(lines: Iterable[bytes], to: TextIO, *, ends_line: bool) -> None:
    """Write lines for a person if `to` is a terminal, and otherwise as they are."""
    if to.isatty():
        to.writelines(f"{for_people(line)}\n" for line in lines)
    else:
        to.buffer.writelines(_ended(lines) if ends_line else lines)
    to.flush()


def _ended(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the lines, and a line ending if the last has none."""
    line = b"\n"
    for line in lines:
        yield line
    if not line.endswith(b"\n"):
        yield b"\n"
