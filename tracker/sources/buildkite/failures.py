"""This module fails a step whose job ended without a result, so that the step does not hang."""

import html
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from tracker.clients.buildkite import Rest, Stack
from tracker.core.errors import InputError, RefusedError, ServiceError, TransientError
from tracker.core.public import Job
from tracker.core.states import Reason, State
from tracker.reporters.base import Delivery, JobFacts, Reporter, ReporterSettings
from tracker.sources.buildkite import agent, outcomes
from tracker.sources.buildkite.launch import BUILD, PIPELINE
from tracker.sources.buildkite.settings import BuildkiteSettings

_NO_TOKEN = "a step cannot be failed without the agent token; set agent_token_file"


class Failures(Reporter[ReporterSettings]):
    """This reporter fails the step of a failed or cancelled job, and annotates its build."""

    def __init__(self, source: str, site: BuildkiteSettings, rest: Rest) -> None:
        settings = ReporterSettings(kind=site.kind, timeout=site.timeout)
        super().__init__(f"{source}/failures", settings, {}, rest.now)
        self.http = rest.http  # The client is aborted and closed with this reporter.
        self._source, self._site = source, site
        self._rest = replace(rest, caller=self.name)

    def topics(self, job: JobFacts) -> Collection[str]:
        return (State.FAILED, State.CANCELLED) if job.source == self._source else ()

    def deliver(self, deliveries: Sequence[Delivery], memo: str | None) -> None:
        job = deliveries[-1].job
        if (job.detail or "").startswith(outcomes.KNOWN_THERE):
            return
        why = _explanation(job)
        try:
            self._fail(str(job.key), why)
        except (ServiceError, InputError):  # The build's page can still say why the step waits.
            with suppress(RefusedError):  # A refusal would stop the retries of `_fail`.
                self._annotate(job, why)
            raise
        self._annotate(job, why)

    def check_health(self) -> str:
        if agent.token(self._site) is None:
            raise InputError(_NO_TOKEN)
        return "it has an agent token with which to fail steps"

    def _fail(self, step_id: str, why: str) -> None:
        """Fail the step if no agent has taken it, or raise `TransientError` if it is too early.

        A step that an agent has taken is left alone, because Buildkite will notice that the agent
        is gone.
        """
        if (state := self._state_of(step_id)) in outcomes.UNCLAIMED:
            stack = self._stack()
            try:
                return stack.fail(self._site.queue, step_id, why)
            except RefusedError:
                if (state := self._state_of(step_id)) == outcomes.READY:
                    raise
        if state in (*outcomes.UNCLAIMED, outcomes.OFFERED):
            # The step may be scheduled again, and would then have no job to run it.
            raise TransientError(f"the step cannot be failed while it is {state}")
        return None

    def _stack(self) -> Stack:
        if (token := agent.token(self._site)) is None:
            raise RefusedError(_NO_TOKEN)
        key = re.sub(r"[^\w-]", "-", f"tracker-{self._source}")
        return Stack(self.http, self._site.stacks_url, token, key, self.now)

    def _state_of(self, step_id: str) -> str | None:
        step = self._rest.step(step_id)
        return step.state if step else None

    def _annotate(self, job: Job, why: str) -> None:
        """Show the explanation on the build's page, in a `<pre>` so that markup has no effect."""
        step = job.labels.get("buildkite_step", job.key)
        body = f"<pre>{html.escape(f'{step}: {why}')}</pre>"
        self._rest.annotate(job.labels[PIPELINE], job.labels[BUILD], f"tracker-{job.key}", body)


def _explanation(job: Job) -> str:
    which = f"job {job.native_id}" if job.native_id else "its job"
    how = "was rejected" if job.reason is Reason.REJECTED else f"{job.state} ({job.reason})"
    how = f"was {how}" if job.state is State.CANCELLED else how
    words = f": {job.detail}" if job.detail else ""
    return f"On {job.cluster}, {which} {how}{words} [tracker show {job.id}]"
