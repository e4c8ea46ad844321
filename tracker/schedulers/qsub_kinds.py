"""PBS, Cobalt and Grid Engine each have a `qsub`. This module finds out whose it is.

The answer matters before anything is submitted, because each reads the others' options in its own
way. The only question that is safe to ask all three is `--version`. PBS would take Grid Engine's
`-help` for `-h -e lp`, and submit a job.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tracker.hosts.base import Host


class QsubKind(NamedTuple):
    scheduler: str
    """This is the value of a cluster's `scheduler` setting."""
    title: str
    answer: str
    """This pattern matches a line of what its `qsub --version` prints."""


KINDS = (
    QsubKind("pbs", "PBS", r"pbs_version ?="),
    QsubKind("cobalt", "Cobalt", r".*qsub.*\bCobalt\b|[Cc]obalt [$\d]"),
    # Grid Engine has no such option, and refuses it in words of its own.
    QsubKind(
        "gridengine",
        "Grid Engine",
        r'.*invalid option argument "--version"|(S|U|A|OGS/)?GE \d|(OCS|GCS) \d',
    ),
)


def identify(host: Host, qsub: Sequence[str]) -> QsubKind | None:
    """Return whose this `qsub` is, or None if its answer is unknown, as a site's own script's is.

    Raise `CommandError` if it cannot be run.
    """
    result = host.run([*qsub, "--version"], env=host.environment, cwd="/")
    lines = f"{result.stdout}\n{result.stderr}".splitlines()
    return next((kind for kind in KINDS for line in lines if re.match(kind.answer, line)), None)
