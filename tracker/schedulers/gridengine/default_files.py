"""This module reads the files from which qsub takes options: `sge_request` and those of `-@`."""

import time
from collections.abc import Mapping
from pathlib import PurePath

from tracker.core.errors import InputError
from tracker.hosts.base import Host, HostDownError
from tracker.hosts.operations import Read
from tracker.schedulers.gridengine import syntax
from tracker.schedulers.gridengine.syntax import Options
from tracker.system.files import describe

_LARGEST = 2**16
_DEEPEST = 8
_FRESH_SECONDS = 1
_DEBIAN_ROOT = "/var/lib/gridengine"
"""Debian's commands use this directory if `SGE_ROOT` is not set."""


class DefaultFiles:
    """A `DefaultFiles` reads the site's, the user's and a directory's default options.

    qsub applies these files itself. The tracker reads them for the options that it must know about.
    """

    def __init__(self, host: Host) -> None:
        self._host = host
        self._latest: tuple[float, PurePath | None, Options] | None = None

    def options(self, directory: PurePath | None) -> Options:
        """Return the defaults of a job that is submitted from a directory, if that exists yet.

        The answer is kept for a moment, because every row of a large submission needs it.
        """
        latest = self._latest
        if latest is None or latest[1] != directory or time.monotonic() > latest[0]:
            found = self._read(directory)
            self._latest = latest = time.monotonic() + _FRESH_SECONDS, directory, found
        return latest[2]

    def _read(self, directory: PurePath | None) -> Options:
        host, found = self._host, Options()
        try:
            paths = [_of_site(host.environment), PurePath(host.user.home, ".sge_request")]
            paths += [directory / ".sge_request"] if directory else []
            outcomes = host.perform(Read(path, _LARGEST) for path in paths)
        except HostDownError:
            if not host.is_remote:
                raise
            return found  # The job waits for the host, where qsub still applies the files.
        for path in dict.fromkeys(paths):
            try:
                data = outcomes[Read(path, _LARGEST)].data
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                continue
            except OSError as error:
                raise InputError(f"cannot read qsub's defaults: {describe(error)}") from None
            found = found.then(_parse(path, data))
        return found


def with_option_files(options: Options, host: Host, directory: str, depth: int = 0) -> Options:
    """Return the options with each `-@` replaced by what its file has."""
    if "-@" not in options:
        return options
    if depth == _DEEPEST:
        raise InputError("the files of qsub's -@ include each other")
    words: list[str] = []
    for option in options.items:
        if option.flag != "-@":
            words += option.words
            continue
        path = host.absolute(directory) / option.values[0]
        try:
            included = _parse(path, host.do(Read(path, _LARGEST)).data)
        except OSError as error:
            raise InputError(f"cannot read the file of qsub's -@: {describe(error)}") from None
        words += with_option_files(included, host, directory, depth + 1).words
    return syntax.parse(words)


def _of_site(environment: Mapping[str, str]) -> PurePath:
    root, cell = environment.get("SGE_ROOT", _DEBIAN_ROOT), environment.get("SGE_CELL", "default")
    return PurePath("/", root, cell, "common/sge_request")


def _parse(path: PurePath, data: bytes) -> Options:
    if len(data) == _LARGEST:
        raise InputError(f"{path} is too large for a file of qsub's options")
    return syntax.parse_lines(data.decode(errors="surrogateescape"), "", str(path))
