"""These helpers read what a job asks for, for schedulers whose flags are like `-q long`."""

import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, Self

from tracker.core.errors import InputError
from tracker.core.request import Request
from tracker.core.spec import Spec
from tracker.hosts.base import Host, HostDownError
from tracker.hosts.operations import Stat


class Size(NamedTuple):
    """A `Size` holds the resources that the tracker's own options ask for."""

    cpus: int | None
    """Each task gets this many CPUs."""
    ntasks: int | None
    nodes: int | None
    gpus: str | None
    """The whole job gets this many GPUs, written as `2` or `a100:2`."""
    memory_mb: int | None
    time_seconds: int | None = None

    @classmethod
    def of_request(cls, request: Request) -> Self:
        """Return the size to check before a job is stored. Any time limit can be asked for."""
        return cls(request.cpus, request.ntasks, request.nodes, request.gpus, request.memory)

    @classmethod
    def of_spec(cls, spec: Spec) -> Self:
        return cls(spec.cpus, spec.ntasks, spec.nodes, spec.gpus, spec.memory_mb, spec.time_seconds)


def words_of(options: Iterable[str]) -> list[str]:
    """Split scheduler options, each of which is one word, or several such as `-q long`."""
    try:
        each = [shlex.split(text) if re.match(r"-[\w@]+\s", text) else [text] for text in options]
    except ValueError as error:
        raise InputError(f"cannot read a scheduler option: {str(error).lower()}") from None
    return [word for words in each for word in words]


def names_a_directory(host: Host, workdir: str, path: str) -> bool:
    """Return whether an output's path is a directory. The check of the output reports any error."""
    if path.endswith("/"):
        return True
    with suppress(OSError, HostDownError):
        status = host.do(Stat(host.absolute(workdir) / path))
        return status is not None and status.kind == "directory"
    return False
