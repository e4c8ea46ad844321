"""This module checks the agent's files, and finds its token where the agent would find it."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePath

from tracker.core.errors import InputError
from tracker.hosts.base import Host
from tracker.hosts.operations import Read
from tracker.sources.buildkite.settings import BuildkiteSettings
from tracker.system import credentials
from tracker.system.file_processes import read_at_most
from tracker.system.files import decode_text
from tracker.system.shell import NotStartedError

_PROGRAM, _CONFIG = "buildkite-agent", "buildkite-agent.cfg"
CONFIG_DIRECTORIES = (
    "~/.buildkite-agent",
    "/usr/local/etc/buildkite-agent",
    "/etc/buildkite-agent",
)
"""The agent looks in these for its configuration, in order, after the directory of its program."""
_MAX_CONFIG_BYTES = 2**20
_TOKEN_LINE = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?token[ \t]*[=:][ \t]*["']?([^\s"'#]*)""", re.MULTILINE
)


def check_installed(site: BuildkiteSettings, host: Host) -> None:
    """Raise `InputError` if the agent, or the configuration that it is given, is missing."""
    try:
        host.find_program(site.agent_command[0])
    except NotStartedError as error:
        raise InputError(f"agent_command: {error}") from None
    try:
        if site.agent_config:
            host.do(Read(PurePath(site.agent_config), 1))
    except OSError as error:
        problem = f"cannot read {site.agent_config}: {error.strerror}"
        raise InputError(f"agent_config: {problem}") from None


def token(site: BuildkiteSettings) -> str | None:
    """Return the agent token that the settings name, or else the one that the agent would find.

    Return None if there is neither, and raise `InputError` if a file cannot be read.
    """
    if site.agent_token_env or site.agent_token_file:
        return credentials.read("agent token", site.agent_token_env, site.agent_token_file)
    if os.environ.get("BUILDKITE_AGENT_TOKEN"):
        found: str | None = credentials.read("agent token", "BUILDKITE_AGENT_TOKEN", None)
    else:
        config = next(filter(os.path.exists, _config_files(site)), None)
        found = config and _token_in(config)
    if found and found.startswith("file://"):
        return credentials.read("agent token", None, found.removeprefix("file://"))
    return found or None


def _config_files(site: BuildkiteSettings) -> Iterator[str]:
    """Yield the places of the agent's configuration. It reads only the first file that exists."""
    if named := site.agent_config or os.environ.get("BUILDKITE_AGENT_CONFIG"):
        yield str(Path(site.workdir, _expand(named)))
        return
    command = _expand(site.agent_command[0])
    is_the_agent = Path(command).name == _PROGRAM
    # Any other command wraps the agent, which is then beside it or on PATH.
    for program in map(shutil.which, [command] if is_the_agent else [command, _PROGRAM]):
        if program:
            yield str(Path(program).resolve().with_name(_CONFIG))
    yield from (_expand(f"{directory}/{_CONFIG}") for directory in CONFIG_DIRECTORIES)


def _token_in(config: str) -> str | None:
    """Return the value of the last `token` line, which is the one that the agent takes."""
    try:
        text = decode_text(read_at_most(Path(config), _MAX_CONFIG_BYTES), errors="replace")
    except OSError as error:
        raise InputError(f"cannot read the agent token in {config}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{config} is not text; save it as UTF-8") from None
    found: str = ["", *_TOKEN_LINE.findall(text)][-1]
    if not (found.isascii() and found.isprintable()):
        raise InputError(f"the agent token in {config} must be one line of ASCII")
    return found


def _expand(path: str) -> str:
    return os.path.expandvars(os.path.expanduser(path))  # noqa: PTH111 (Path may raise)
