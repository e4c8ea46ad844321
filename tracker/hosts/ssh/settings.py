"""The settings of a cluster that is reached over SSH."""

import re
from typing import Annotated

from pydantic import AfterValidator

from tracker.core.validation import FullPath, Strict


def _check_host(host: str) -> str:
    if not re.fullmatch(r"[\w\[:][\w.@:%+/\[\]-]{0,254}", host, re.ASCII):
        raise ValueError(f"{host!r} must be a name that ssh knows, or USER@HOST, with no options")
    return host


def _check_line(line: str) -> str:
    if "\0" in line:
        raise ValueError("must not hold a NUL")
    return line


def _check_remote_path(path: str) -> str:
    if not (path.startswith(("/", "~/")) and path.isprintable()):
        raise ValueError(f"give {path!r} as a full path on the cluster, or begin it with ~/")
    return path


class SshSettings(Strict):
    """These settings come from a `[clusters.NAME.ssh]` table. docs/ssh.md explains them."""

    host: Annotated[str, AfterValidator(_check_host)]
    config_file: FullPath | None = None
    login_shell: bool = True
    setup: Annotated[str, AfterValidator(_check_line)] = ""
    state_dir: Annotated[str, AfterValidator(_check_remote_path)] = "~/.local/state/tracker-remote"
