"""The changes that a poll wants made in the CI service and in the runners' files.

Each may be cut short at any point. The files say how far it got, so the next poll does the rest.
"""

from dataclasses import dataclass

from tracker.core.errors import InputError, RefusedError
from tracker.sources.base import Errand
from tracker.sources.runners.files import Notes, Order, RunnerFiles
from tracker.sources.runners.runner import Runner
from tracker.sources.runners.service import CiService, RunnerFacts


@dataclass(frozen=True, slots=True)
class Errands:
    service: CiService
    files: RunnerFiles

    def register(self, runner: Runner) -> Errand:
        """Register a runner. The node reads no secret before the last step, so none is replaced."""

        def run() -> None:
            name, pool = runner.name, runner.pool
            self.files.give_order(name, pool, Order.WAIT)
            try:
                secret = self.service.register(runner.facts)
            except (RefusedError, InputError) as error:
                self.files.give_order(name, pool, Order.REFUSED, str(error))
                raise
            self.files.give_secret(name, secret)
            self.files.give_order(name, pool, Order.GO)

        return Errand(f"register the runner of job {runner.job.id}", run)

    def dismiss(self, runner: Runner, why: str) -> Errand:
        """Stop an idle runner. Its registration goes first, so that it cannot take a job now."""

        def run() -> None:
            if runner.notes.order is None or self.service.withdraw(runner.facts):
                self.files.give_order(runner.name, runner.pool, Order.STOP, why)

        return Errand(f"stop the runner of job {runner.job.id}", run)

    def kill(self, runner: Runner) -> Errand:
        def run() -> None:
            self.files.give_order(runner.name, runner.pool, Order.KILL)

        return Errand(f"stop the runner of job {runner.job.id}, whose CI job has ended", run)

    def clean_up(self, name: str, notes: Notes) -> Errand:
        """Remove a runner's registration and files, unless the service still has it as busy."""

        def run() -> None:
            is_withdrawn = notes.order in (None, Order.STOP, Order.REFUSED)
            if is_withdrawn or self.service.withdraw(RunnerFacts(name, notes.pool)):
                self.files.remove(name, notes)

        return Errand(f"clean up after the runner {name}", run)
