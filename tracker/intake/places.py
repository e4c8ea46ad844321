"""This module decides where a job runs, and where its output goes."""

from functools import lru_cache
from typing import NamedTuple

from tracker.core.errors import InputError
from tracker.core.spec import Spec
from tracker.hosts.base import Host
from tracker.intake import paths
from tracker.jobfiles import output_patterns
from tracker.schedulers.registry import Cluster

_REMEMBERED = 4096


class Place(NamedTuple):
    """A job's work directory."""

    workdir: str
    is_own: bool = False
    """The tracker makes the directory when it submits the job."""
    has_tasks: bool = False

    @classmethod
    def of(cls, spec: Spec) -> "Place":
        return cls(spec.workdir, spec.has_own_directory, bool(spec.array_shape))

    def absolute(self, pattern: str) -> str:
        """Return an output pattern as an absolute one. A task may have a directory of its own."""
        if self.is_own and self.has_tasks:
            pattern = output_patterns.in_task_directory(pattern)
        return output_patterns.absolute(pattern, self.workdir)


class Places:
    """This class remembers what it has checked, because many jobs tend to name the same paths."""

    def __init__(self) -> None:
        self.check_directory = lru_cache(_REMEMBERED)(paths.check_directory)
        self._check_output = lru_cache(_REMEMBERED)(_check_output)

    def choose(
        self, host: Host, given: str | None, own_name: str, *, has_tasks: bool, may_be_missing: bool
    ) -> Place:
        """Return the work directory that was given, or else the default one.

        On another machine that is a new directory, named `own_name` or at random.
        """
        if host.is_remote and not given:
            name = own_name or paths.new_directory_name()
            return Place(str(host.state_dir / "work" / name), is_own=True, has_tasks=has_tasks)
        what = "work directory"
        return Place(self.check_directory(host, given or ".", what, may_be_missing=may_be_missing))

    def current_directory(self, host: Host) -> str:
        return self.check_directory(host, ".", "current directory")

    def output(
        self, cluster: Cluster, place: Place, pattern: str | None, *, starts_later: bool
    ) -> str | None:
        """Return an absolute output pattern, or raise `InputError` if it cannot be used."""
        if not (place.is_own and pattern) or pattern.startswith(("/", "~/")):
            return self._check_output(pattern, place.workdir, cluster, starts_later or place.is_own)
        if pattern.rpartition("/")[2] in ("", ".", ".."):
            raise InputError(f"the output {pattern} is a directory; name a file in it")
        return place.absolute(pattern)


def _check_output(
    pattern: str | None, workdir: str, cluster: Cluster, starts_later: bool
) -> str | None:
    """Check a pattern on the host. Its directory must exist, unless something may make it."""
    try:
        return paths.check_output(cluster.host, pattern, workdir, may_be_missing=starts_later)
    except paths.MissingDirectoryError:
        if not cluster.creates_output_directories():
            raise
        return paths.check_output(cluster.host, pattern, workdir, may_be_missing=True)
