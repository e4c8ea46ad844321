"""This module names the directories that hold the arguments of Python functions.

One is written before its jobs are stored, so its name has the time and not a job's id.
"""

import os
import re
from datetime import datetime
from pathlib import PurePath

from tracker.hosts.base import Host
from tracker.hosts.operations import Collect

_NAME = re.compile(r"(\d+)-[0-9a-f]{12}", re.ASCII)


def new(host: Host, now: datetime) -> PurePath:
    return host.state_dir / "calls" / f"{int(now.timestamp())}-{os.urandom(6).hex()}"


def made_before(host: Host, time: datetime) -> list[PurePath]:
    """Return the directories that are older than this, or raise `OSError`."""
    parent = host.state_dir / "calls"
    matches = map(_NAME.fullmatch, host.do(Collect(parent, "*", 0)))
    return [parent / match[0] for match in matches if match and int(match[1]) < time.timestamp()]
