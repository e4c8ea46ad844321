"""An exit code or a signal becomes a verdict here, in the same way for every scheduler."""

from tracker.core.records import Phase, SchedulerRecord
from tracker.core.states import Reason

SIGNAL_BASE = 128
"""A shell reports a process that a signal killed as this number plus the signal's."""


def with_exit_code(record: SchedulerRecord, code: int, detail: str) -> SchedulerRecord:
    """Return the record as that of a job that exited: completed with 0, and otherwise failed."""
    phase, reason = (Phase.FAILED, Reason.EXIT_CODE) if code else (Phase.COMPLETED, None)
    return record._replace(phase=phase, reason=reason, exit_code=code, detail=detail)


def with_signal(record: SchedulerRecord, signal: int, detail: str) -> SchedulerRecord:
    """Return the record as that of a job that a signal killed, with a shell's exit code for it.

    The higher bits of `signal`, such as the one that marks a core dump, are ignored.
    """
    code = SIGNAL_BASE + signal % SIGNAL_BASE
    return record._replace(phase=Phase.FAILED, reason=Reason.SIGNAL, exit_code=code, detail=detail)
