"""This module checks a job's paths early, so that the job does not queue only to fail."""

import os
import posixpath
from contextlib import suppress
from pathlib import PurePath

from tracker.core.errors import InputError
from tracker.hosts.base import Host, HostDownError
from tracker.hosts.operations import Read, Stat, Status
from tracker.jobfiles import output_patterns, wrapper
from tracker.jobfiles.environments import NO_ORIGIN, Origin


class MissingDirectoryError(InputError):
    """A directory does not exist, at least not yet."""


def check_output(
    host: Host, pattern: str | None, workdir: str, *, may_be_missing: bool = False
) -> str | None:
    """Return an output pattern as an absolute one, or None if no pattern is given.

    Raise `InputError` if its directory cannot be used, or if it names a directory, a pipe or a
    device other than /dev/null. A directory whose name has a field such as `%j` is not checked.
    """
    if not pattern:
        return None
    pattern = host.expand_home(pattern)
    path = PurePath(workdir, pattern)
    if not output_patterns.has_fields(str(PurePath(pattern).parent)):
        check_directory(host, str(path.parent), "output's directory", may_be_missing=may_be_missing)
    kind = None
    with suppress(OSError, HostDownError):
        kind = (status := host.do(Stat(path))) and status.kind
    if pattern.endswith("/") or kind == "directory":
        raise InputError(f"the output {path} is a directory; name a file in it")
    if str(path) != os.devnull and (_is_in_dev(path) or kind == "pipe"):
        raise InputError(f"the output {path} is not a file; to watch the output, use --follow")
    return output_patterns.absolute(pattern, workdir)


def check_directory(host: Host, given: str, what: str, *, may_be_missing: bool = False) -> str:
    """Return a directory's absolute path, or raise `InputError` if it cannot be entered.

    `what` is what the message calls the directory, such as "work directory".
    """
    try:
        path = host.absolute(given)
    except FileNotFoundError:
        raise InputError("the current directory no longer exists") from None
    try:
        status = host.do(Stat(path))
    except HostDownError:
        if not host.is_remote:
            raise
        return _without_dots(path, None)  # It is checked again when the job is submitted.
    except OSError as error:
        raise InputError(f"cannot use the {what} {path}: {error.strerror}") from None
    if status is None:
        if not may_be_missing:
            where = " on the cluster" if host.is_remote else ""
            raise MissingDirectoryError(f"the {what} {path} does not exist{where}")
    elif status.kind != "directory":
        raise InputError(f"the {what} {path} is not a directory")
    elif not status.is_executable:
        raise InputError(f"cannot enter the {what} {path}: Permission denied")
    return _without_dots(path, status)


def new_directory_name() -> str:
    """Return a name for a work directory that the tracker makes, which no other job has."""
    return os.urandom(6).hex()


def origin_of(host: Host, given: str) -> Origin:
    """Record a script's absolute path and revision, unless it is a pipe or a descriptor.

    The host is the tracker's own machine, on which the script was named.
    """
    with suppress(OSError):
        path = host.absolute(given)
        # A job is submitting its successor through our own link.
        if wrapper.NAME.search(str(path)) and (directory := host.do(Stat(path.parent))):
            path = PurePath(directory.real_path, path.name)
        if not (_is_in_dev(path) or path.is_relative_to("/proc/self")):
            return Origin(script=str(path), revision=host.do(Read(path, 0)).revision)
    return NO_ORIGIN


def _is_in_dev(path: PurePath) -> bool:
    return path.is_relative_to("/dev/fd") or path.parent == PurePath("/dev")


def _without_dots(path: PurePath, status: Status | None) -> str:
    """Resolve a path that has `..` in it. Any other keeps the links that the user went through."""
    if ".." not in path.parts:
        return str(path)
    return status.real_path if status else posixpath.normpath(path)
