"""This module opens the files that hold the output of jobs, or of their hooks, as it is now."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from pathlib import PurePath
from typing import NamedTuple

from tracker.context import Context
from tracker.core.chunks import chunks
from tracker.core.public import Job
from tracker.core.request import LogRequest
from tracker.core.states import State
from tracker.hosts.base import HostDownError
from tracker.hosts.streams import OpenFile, open_each
from tracker.logs import kept_outputs, log_lines, output_paths
from tracker.system.files import describe


class LogFile(NamedTuple):
    path: str
    open: Callable[[], OpenFile]
    """This raises `OSError` if the file is missing or cannot be read."""
    is_errors: bool
    """True if the job writes its standard error to this file, and its output to another."""

    @property
    def is_missing(self) -> bool:
        try:
            self.open()
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return False


@dataclass(frozen=True)
class Logs:
    """This class finds the output of the latest attempt, of a numbered one, or of the hooks."""

    context: Context
    hooks: bool = False
    attempt: int | None = None
    warnings: list[str] = field(default_factory=list)
    """These sentences say why only the kept end of some output has been opened."""
    _outages: dict[str, str] = field(default_factory=dict)

    def of_each(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, list[LogFile] | str]]:
        """Yield each job with its files, or with a message that says why they are not to be had."""
        for cluster, neighbours in groupby(jobs, attrgetter("cluster")):
            for batch in chunks(list(neighbours)):
                yield from zip(batch, self._open_or_use_ends(cluster, batch), strict=True)

    def why_lost(self, job: Job, files: Sequence[LogFile]) -> str | None:
        """Explain that none of a job's files exists. Return None if it need not have any."""
        if files and not self.hooks:
            return f"the output of job {job.id} is missing: {files[0].path}"
        if job.started_at and not self.hooks and self.attempt in (None, job.attempt):
            return f"it is not known where the output of job {job.id} went"
        return None

    def _open_or_use_ends(self, cluster: str, jobs: Sequence[Job]) -> Iterator[list[LogFile] | str]:
        """Open each job's files. If another machine cannot give them, open their kept ends."""
        opened = self._open(cluster, jobs)
        if self.hooks or not self.context.host_of(cluster).is_remote:
            yield from opened
            return
        for job in jobs:
            try:
                files = [] if cluster in self._outages else next(opened)
            except HostDownError as error:
                files, self._outages[cluster] = [], f"{cluster} cannot be reached ({error})"
            if outage := self._outages.get(cluster):
                is_unsent = job.state is State.PENDING and not job.started_at and not self.attempt
                problem = f"{outage}, and no output of job {job.id} is kept here"
                yield self._open_ends(job, outage) or ([] if is_unsent else problem)
            elif isinstance(files, list) and files and files[0].is_missing:
                yield self._open_ends(job, f"a file is gone from {cluster}") or files
            else:
                yield files

    def _open_ends(self, job: Job, why: str) -> list[LogFile]:
        ends = kept_outputs.find_ends(self.context, job.id, self.attempt)
        warning = f"{why}, so this is only the end of the output, as it was kept here."
        if ends and warning not in self.warnings:
            self.warnings.append(warning)
        paths = map(str, filter(None, ends or ()))
        opened = open_each(self.context.host_of(job.cluster).local, paths)
        return [LogFile(*file, place > 0) for place, file in enumerate(opened)]

    def _open(self, cluster: str, jobs: Sequence[Job]) -> Iterator[list[LogFile] | str]:
        host, located = self.context.host_of(cluster), self._locate(jobs)
        paths = (str(path) for files in located if isinstance(files, list) for path in files)
        opened = open_each(host.local if self.hooks else host, paths)
        for files in located:
            if isinstance(files, str):
                yield files
            else:
                places = range(len(files))
                yield [LogFile(*next(opened), place > 0 and not self.hooks) for place in places]

    def _locate(self, jobs: Sequence[Job]) -> list[list[PurePath] | str]:
        """Return each job's files, or a message that says why they are not to be had."""
        if self.hooks:
            return list(output_paths.of_hooks(self.context, jobs))
        located: list[list[PurePath] | str] = []
        found = (
            output_paths.of_attempt(self.context, jobs, self.attempt)
            if self.attempt
            else output_paths.locate_each(self.context, jobs)
        )
        for job, files in zip(jobs, found, strict=True):
            if isinstance(files, OSError):
                located.append(unreadable(job, files))
            elif isinstance(files, output_paths.Overwritten):
                located.append(
                    f"attempt {files.by} of job {job.id} has since written to the file of attempt "
                    f"{self.attempt}, {files.path}; put %j in the name to keep each attempt's"
                )
            else:
                located.append(list(filter(None, files or ())))
        return located


def read_each(
    logs: Logs, jobs: Sequence[Job], request: LogRequest
) -> Iterator[tuple[str, str | None]]:
    """Yield the text that is asked for of each job, and why it is missing if that is a problem."""
    grep = None if request.grep is None else log_lines.pattern(request.grep, "grep")
    for job, files in logs.of_each(jobs):
        if isinstance(files, str):
            yield "", files
        elif request.attempt and request.attempt > job.attempt:
            yield "", f"job {job.id} has not had an attempt {request.attempt}"
        else:
            # If there is only one file, it has both the output and the errors.
            wanted = {None: files, "output": files[:1], "error": files[-1:]}[request.only]
            try:
                texts = list(_read(wanted, request.tail, grep))
            except OSError as error:
                yield "", unreadable(job, error)
            else:
                yield _joined(texts), None if texts else logs.why_lost(job, wanted)


def _read(
    files: Sequence[LogFile], tail: int | None, grep: re.Pattern[str] | None
) -> Iterator[str]:
    """Yield the chosen lines of each file that exists."""
    for file in files:
        with suppress(FileNotFoundError):
            lines = log_lines.select(file.open().stream, tail=tail, grep=grep)
            yield b"".join(lines).decode(errors="replace")


def _joined(texts: Sequence[str]) -> str:
    """Join texts so that each starts on a new line."""
    whole = ""
    for text in filter(None, texts):
        whole += text if not whole or whole.endswith("\n") else f"\n{text}"
    return whole


def unreadable(job: Job, error: OSError) -> str:
    return f"cannot read the output of job {job.id}: {describe(error)}"
