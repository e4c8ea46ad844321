"""This module keeps the job manager's links from job ids to work directories.

The links are in `submitted` and `finished`, and are the job manager's only state. They tell the
tracker which jobs to adopt, and keeping them current lets a site go back to the job manager.
"""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from tracker.core.errors import InputError, TransientError
from tracker.core.states import State
from tracker.reporters.base import Delivery, JobFacts, Reporter, ReporterSettings
from tracker.system.file_processes import require_answer
from tracker.system.files import describe


class Links(Reporter[ReporterSettings]):
    """This reporter links each live job in `submitted`, and each ended job in `finished`."""

    most_at_once = 100

    def __init__(self, source: str, directory: Path, now: Callable[[], datetime]) -> None:
        super().__init__(f"{source}/links", ReporterSettings(kind="eessi"), {}, now)
        self._source, self._directory = source, directory
        self.submitted, self.finished = directory / "submitted", directory / "finished"

    def unfinished(self) -> dict[str, str]:
        """Return the work directory of each job in `submitted`, by native id."""
        try:
            require_answer(self.submitted)
            names = [path.name for path in self.submitted.iterdir() if path.name.isdigit()]
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise InputError(f"cannot read {describe(error)}") from None
        return {name: target for name in names if (target := _link_target(self.submitted / name))}

    def is_finished(self, native_id: str, workdir: str) -> bool:
        return _link_target(self.finished / native_id) == os.path.normpath(workdir)

    def topics(self, job: JobFacts) -> Collection[str]:
        return tuple(State) if job.source == self._source else ()

    def deliver(self, deliveries: Sequence[Delivery], memo: str | None) -> None:
        job, workdir = deliveries[-1].job, deliveries[-1].spec.workdir
        wanted, other = self.submitted / str(job.native_id), self.finished / str(job.native_id)
        if job.state.ended:
            wanted, other = other, wanted
        try:
            require_answer(self._directory)
            if _link_target(wanted) != os.path.normpath(workdir):
                wanted.parent.mkdir(parents=True, exist_ok=True)
                if wanted.is_symlink():  # Slurm has used this id before.
                    wanted.unlink()
                wanted.symlink_to(workdir)
            if _link_target(other) == os.path.normpath(workdir):
                other.unlink()
        except OSError as error:
            raise TransientError(f"cannot make {wanted}: {error.strerror}") from None

    def check_health(self) -> str:
        count = len(self.unfinished())
        nearest = next(
            path for path in (self.submitted, *self.submitted.parents) if os.path.lexists(path)
        )
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise InputError(f"{nearest} is not a directory that can be written to")
        return f"{self._directory}; jobs in submitted: {count}"


def _link_target(link: Path) -> str | None:
    with suppress(OSError):
        return os.path.normpath(link.parent / link.readlink())
    return None
