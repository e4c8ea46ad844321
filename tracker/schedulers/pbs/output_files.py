"""This module chooses a job's output files as qsub's `-o`, `-e`, `-j` and `-k` would."""

import re
from collections.abc import Mapping

from tracker.core.errors import InputError
from tracker.core.request import Request
from tracker.hosts.base import Host
from tracker.jobfiles.output_patterns import literal
from tracker.schedulers.job_options import names_a_directory

_SUFFIXES = {"o": "OU", "e": "ER"}


def patterns(
    flags: Mapping[str, str],
    request: Request,
    host: Host,
    home: str,
    *,
    is_array: bool,
    default_files: bool,
) -> tuple[str | None, str | None]:
    """Return the file name patterns for the output and the errors.

    The second is None if the errors go with the output, as they do unless they have their own file.
    """
    name = request.name or flags.get("-N", "")
    name = literal(name.replace("/", "_")) if "/" in name else "%x"

    def pattern(stream: str) -> str | None:
        default = f"{name}.{stream}{'%A.%a' if is_array else '%J'}"
        given = flags.get(f"-{stream}", "")
        path = re.sub(r"^[\w.-]+:", "", given)
        if stream in kept(flags) or (given and not path):
            return f"{literal(home)}/{default}"
        if not path:
            return default if default_files and not request.output else None
        if path != given and not path.startswith("/"):  # The path follows a host's name.
            path = f"{home}/{path}"
        written = "%a".join(map(literal, path.split("^array_index^")))
        if names_a_directory(host, request.workdir or ".", path):
            return f"{written.rstrip('/')}/%j.{_SUFFIXES[stream]}"
        return written

    match flags.get("-j", "n"):
        case "oe":
            return pattern("o"), None
        case "eo":
            return pattern("e"), None
        case "n":
            return pattern("o"), pattern("e")
        case other:
            raise InputError(f"qsub's -j takes oe, eo or n, not {other!r}")


def kept(flags: Mapping[str, str]) -> set[str]:
    """Return the streams, `o` and `e`, that `-k` leaves in the job's directory on its node."""
    letters = flags.get("-k", "n")
    if not re.fullmatch(r"n|[oed]{1,3}", letters):
        raise InputError(f"qsub's -k takes n, or any of o, e and d, not {letters!r}")
    return set() if "d" in letters else set(letters) - {"n"}
