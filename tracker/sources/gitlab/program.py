"""This module finds the program `gitlab-runner` on the cluster's host, and writes its settings."""

import json
import re
from pathlib import PurePath
from typing import NamedTuple

from tracker.core.errors import InputError, TransientError
from tracker.hosts.base import Host, HostDownError
from tracker.sources.gitlab.settings import GitLabSettings
from tracker.system.shell import CommandError, NotStartedError

_NAME = "gitlab-runner"
_VERSION = re.compile(r"^Version: +v?((\d{1,4})\.(\d{1,4})[\w.~+-]{0,60})$", re.MULTILINE)
_OLDEST = (17, 1)
"""Before this version, `run-single` could not read its token from a file."""


class Program(NamedTuple):
    path: str
    version: str


def find(settings: GitLabSettings, host: Host) -> Program:
    """Return the installed runner, or raise `InputError` if it is missing or of no use."""
    name = str(PurePath(host.expand_home(settings.runner_dir or ""), _NAME))
    try:
        path = host.find_program(name)
        result = host.run([path, "--log-level", "info", "--version"], env=host.environment, cwd="/")
    except HostDownError:
        raise
    except NotStartedError as error:
        raise InputError(f"{error}; set runner_dir to the directory that holds {_NAME}") from None
    except CommandError as error:
        raise TransientError(f"cannot ask {_NAME} for its version: {error}") from None
    if not (found := _VERSION.search(result.stdout)):
        raise InputError(f"{path} does not tell its version: {result.complaint}")
    if (int(found[2]), int(found[3])) < _OLDEST:
        oldest = ".".join(map(str, _OLDEST))
        raise InputError(f"the runner is too old: {path} is {found[1]}; install {oldest} or newer")
    return Program(path, found[1])


def configuration(settings: GitLabSettings, host: Host, token: str) -> bytes:
    """Return a `config.toml`. The runner keeps its builds in the directory where it starts."""
    values = {
        "name": "tracker",
        "url": settings.server_url,
        "token": token,
        "executor": "shell",
        "shell": "bash",
        "cache_dir": settings.cache_dir and host.expand_home(settings.cache_dir),
    }
    # Printable text is quoted in TOML as it is in JSON.
    lines = (f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in values.items() if v)
    return f"[[runners]]\n{''.join(lines)}".encode()
