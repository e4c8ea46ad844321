"""This module lists the only ways in which a job may differ under the tracker and under sbatch.

docs/slurm.md shows the same list. Each rule says whether it explains a difference.
"""

import re
from typing import NamedTuple

from tests.differential.slurm_cases import Case
from tests.differential.slurm_runs import Fact

_STORED_SCRIPT = re.compile(r"<site>/state/scripts/\w+/[\w .]+?\.(sh|py)")
_SPOOLED_SCRIPT = re.compile(r"/\S+/spool/job<[^>]+>/slurm_script")
_NEEDS_A_LAUNCHER = re.compile(
    r"--array|-a \d|SBATCH_ARRAY_INX|#PBS -J 1-3"  # an array
    r"|--export=(?!ALL\b)|--export-file|SBATCH_EXPORT|-v COLOUR"  # a restricted environment
    r"|--require-line|%[qbN]"
)


class Difference(NamedTuple):
    """A `Difference` is a fact with two values. A value is None if that job lacks the fact."""

    case: Case
    mode: str
    fact: Fact
    plain: str | None
    tracked: str | None

    def __str__(self):
        where = ", ".join(filter(None, self.fact))
        return f"{where}: {self.plain!r} under sbatch, but {self.tracked!r} under the tracker"

    def is_in(self, aspect, *names):
        return self.fact.aspect == aspect and self.fact.name in names

    @property
    def is_started_indirectly(self):
        """Return whether the batch script is the wrapper or the launcher, which runs the script."""
        return self.mode == "wrapped" or bool(_NEEDS_A_LAUNCHER.search(repr(self.case)))


def _variables(it):
    if it.is_in("environment", "SLURM_RESTART_COUNT"):
        return it.plain == it.case.variables.get("SLURM_RESTART_COUNT") and it.tracked is None
    return it.is_in("environment", "TRACKER_JOB_ID", "TRACKER_ARRAY_INDEX") and it.plain is None


def _comment(it):
    own_text = re.escape(f"{it.plain} " if it.plain else "")
    return it.is_in("scontrol", "Comment") and re.fullmatch(
        rf"{own_text}tracker:\S+", it.tracked or ""
    )


def _default_output(it):
    """Allow the file's place to differ. The facts of the aspect `output` still compare the file."""
    if it.case.cluster != "state-output":
        return False
    if it.is_in("scontrol", "StdOut", "StdErr") or it.is_in("descriptors", "1", "2"):
        return (it.plain or "").startswith("<here>/slurm-") and "<site>/state/" in (
            it.tracked or ""
        )
    is_slurms_file = it.fact.aspect.startswith("file") and it.fact.name.startswith("slurm-")
    return is_slurms_file or (it.is_in("environment", "SLURM_OPEN_MODE") and it.tracked == "a")


def _script_path(it):
    """Allow another path to the script. The fact `real Command` still compares where it leads."""
    if it.is_in("scontrol", "Command"):
        return it.is_started_indirectly or it.case.edited
    same_but_for_the_path = _SPOOLED_SCRIPT.sub("", it.plain or "") == _STORED_SCRIPT.sub(
        "", it.tracked or ""
    )
    return (
        it.is_started_indirectly
        and it.fact.aspect in ("arguments", "descriptors")
        and same_but_for_the_path
    )


def _wrapper(it):
    is_about_the_failure = (
        it.fact.aspect in ("output", "file content") or it.fact.name == "ExitCode"
    )
    return it.mode == "wrapped" and (
        it.is_in("process", "parent", "leads its group")
        or it.is_in("file content", "held.sh")
        or (it.case.text.startswith("#!/no/such/shell") and is_about_the_failure)
    )


def _home_directory(it):
    """Allow the file's place to differ. The facts of the aspect `output` still compare the file."""
    is_its_place = it.is_in("scontrol", "StdOut", "StdErr") or it.is_in("descriptors", "1", "2")
    return "-o ~/" in it.case.text and (is_its_place or it.fact.name == "~/out.txt")


def _refusals(it):
    return it.case.refusal is not None


ALLOWED = {
    "Variables": _variables,
    "Comment": _comment,
    "Default output": _default_output,
    "Script's path": _script_path,
    "Wrapper": _wrapper,
    "Home directory": _home_directory,
    "Refusals": _refusals,
}


def between(case, mode, plain, tracked):
    """Return the differences between the facts of a run under sbatch and of one in this mode."""
    pairs = ((fact, plain.get(fact), tracked.get(fact)) for fact in sorted(plain | tracked))
    return [Difference(case, mode, fact, one, other) for fact, one, other in pairs if one != other]


def unexplained(case, mode, plain, tracked):
    differences = between(case, mode, plain, tracked)
    return [it for it in differences if not any(rule(it) for rule in ALLOWED.values())]
