"""This module chooses a job's output files as qsub's `-o`, `-e` and `-j` would."""

import re

from tracker.core.errors import InputError
from tracker.core.request import Request
from tracker.hosts.base import Host
from tracker.jobfiles.output_patterns import literal
from tracker.schedulers.gridengine.syntax import Options
from tracker.schedulers.job_options import names_a_directory

_JOB_VARIABLE = re.compile(r"\$(JOB_ID|JOB_NAME|TASK_ID|HOSTNAME)")


def patterns(
    options: Options,
    request: Request,
    host: Host,
    workdir: str,
    *,
    is_array: bool,
    default_output: bool,
) -> tuple[str | None, str | None]:
    """Return the file name patterns for the output and the errors.

    The second is None if the errors go with the output, as they do unless they have their own file.
    """
    name = request.name or options.value("-N") or ""
    fields = {
        "JOB_NAME": literal(name.replace("/", "_")) if "/" in name else "%x",
        "JOB_ID": "%A" if is_array else "%J",
        "TASK_ID": "%a" if is_array else "0",
        "HOSTNAME": "%N",
    }

    def pattern(stream: str) -> str | None:
        default = f"{fields['JOB_NAME']}.{stream}{fields['JOB_ID']}{'.%a' * is_array}"
        path = with_user(for_any_host(options, f"-{stream}"), host)
        if not path:
            return default if default_output and not request.output else None
        if "\\" in path:
            raise InputError(f"the path of qsub's -{stream} cannot have a backslash")
        written = _JOB_VARIABLE.sub(lambda match: fields[match[1]], literal(path))
        is_directory = names_a_directory(host, workdir, path)
        return f"{written.rstrip('/')}/{default}" if is_directory else written

    return pattern("o"), None if options.is_yes("-j") else pattern("e")


def for_any_host(options: Options, flag: str) -> str:
    """Return the path of an option that takes `[[HOST]:]PATH,...`, or "" if it is not given."""
    given = options.value(flag) or ""
    if "," in given or re.match(r"[^:]+:", given):
        raise InputError(f"qsub's {flag} must name one path for all hosts, unlike {given[:200]!r}")
    return given.removeprefix(":")


def with_user(path: str, host: Host) -> str:
    """Expand `~`, `$HOME` and `$USER` in a path, as Grid Engine does on the node."""
    expanded = re.sub(
        r"\$(HOME|USER)", lambda it: host.user.home if it[1] == "HOME" else host.user.name, path
    )
    return host.expand_home(expanded) + "/" * expanded.startswith("~/") * expanded.endswith("/")
