"""This module writes the title and the body of each notification, as plain text.

A notification leaves the cluster for a service that others may read. So by default it has nothing
that could be a secret: no value of a parameter, no output, and of a scheduler's or a command's
words only those that the status page shows.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from tracker.context import Context
from tracker.core.advice import Advice
from tracker.core.command_line import HIDDEN, suggests_a_secret
from tracker.core.notifications import Notification, Tone
from tracker.core.public import Job
from tracker.core.states import Reason, State
from tracker.core.units import count, format_duration
from tracker.notifications.output import last_lines
from tracker.reporters.markdown import clip
from tracker.reporters.notify.reporter import NotifySettings
from tracker.status import explain, failures, next_steps, redaction, usage
from tracker.status.findings import Stuck
from tracker.store import jobs as stored_jobs

_LONGEST_NAME = 60
_LONGEST_QUOTE = 200
_MAX_ADVICE = 3
_MAX_OUTPUTS = 3
_MAX_STUCK_GROUPS = 10


class Writer:
    """A `Writer` writes notifications with as much detail as one notifier's settings allow."""

    def __init__(self, context: Context, settings: NotifySettings) -> None:
        self._context, self._settings = context, settings
        self._quoting = failures.Quoting(self._detail, self._parameter)
        self._config_file = context.config.origin.to_name

    def digest(self, jobs: Sequence[Job]) -> Notification:
        """Say how a sweep or a single job has ended."""
        states = Counter(job.state for job in jobs)
        if jobs[1:]:
            title = f"{self._subject(jobs)} is over: {_in_words(states)}"
            first, last = min(job.created_at for job in jobs), max(_ends(jobs))
            lines = [
                f"{self._scope(jobs)}: {_in_words(states)}. "
                f"The last ended {format_duration(last - first)} after the submission.",
                *failures.describe(jobs, self._quoting),
                *map(failures.headline, failures.by_cause(jobs, State.CANCELLED)),
            ]
            if again := sum(job.attempt > 1 for job in jobs):
                lines.append(f"{count(again, 'job')} had more than one attempt.")
        else:
            title = f"{self._subject(jobs)} {_verb(jobs[0])}"
            lines = list(self._describe_one(jobs[0]))
        ids = [job.id for job in jobs]
        advice = usage.advice(self._context, ids)
        commands = failures.next_commands(
            self._context,
            jobs,
            self._config_file,
            by_parameter=False,
            rerun_options=next_steps.options_after_limit(advice),
        )
        of_usage = _describe_usage(advice, is_partial=usage.is_waiting(self._context, ids))
        body = _paragraphs(lines, of_usage, commands, *self._outputs(jobs))
        return Notification(title=title, body=body, tone=_tone(states))

    def warning(self, jobs: Sequence[Job]) -> Notification:
        """Say that a sweep which goes on has had its first failure."""
        states, sweep = Counter(job.state for job in jobs), ("--sweep", str(jobs[0].sweep_id))
        lines = [
            f"{self._scope(jobs)}: {_in_words(states)}.",
            *failures.describe(jobs, self._quoting),
            "The next message comes when the sweep is over.",
        ]
        commands = [
            f"To see why:  {self._command('logs', *sweep, '--state', 'failed', '--tail', '5')}",
            f"To stop it:  {self._command('cancel', *sweep)}",
        ]
        title = f"{self._subject(jobs)} has its first failure"
        body = _paragraphs(lines, commands, *self._outputs(jobs))
        return Notification(title=title, body=body, tone="warning")

    def stuck(self, items: Sequence[Stuck]) -> Notification:
        """Say what has become stuck, with one paragraph for all the jobs that have one cause."""
        groups = defaultdict(list)
        for item in items:
            groups[None if item.job_id else _name_component(item), item.cause].append(item)
        names = list(dict.fromkeys(name for name, _ in groups if name))
        if ids := {item.job_id for item in items if item.job_id}:
            names.append(count(len(ids), "job") if len(ids) > 1 else f"job {min(ids)}")
        shown = [self._describe_stuck(alike) for alike in list(groups.values())[:_MAX_STUCK_GROUPS]]
        return Notification(
            title=clip(f"Stuck: {', '.join(names)}", _LONGEST_QUOTE),
            body=_paragraphs(*shown, [f"To see all that is stuck:  {self._command('stuck')}"]),
            tone="warning",
        )

    def _describe_stuck(self, alike: Sequence[Stuck]) -> list[str]:
        first, ids = alike[0], {item.job_id for item in alike if item.job_id}
        cause = first.cause.replace("_", " ")
        words = ": ".join(filter(None, (first.words, first.said and self._detail(first.said))))
        if len(ids) > 1:
            lines = [f"{count(len(ids), 'job')} ({cause}): {failures.some_ids(ids)}"]
            lines += [f"  Job {first.job_id}: {words}"] if words else []
        else:
            who = f"Job {first.job_id}" if first.job_id else f"The {_name_component(first)}"
            lines = [f"{who} ({cause}){words and f': {words}'}"]
        return [*lines, f"  Next step: {first.next_step}"]

    def _describe_one(self, job: Job) -> Iterator[str]:
        seconds = job.run_seconds
        after = "" if seconds is None else f" after {format_duration(timedelta(seconds=seconds))}"
        attempt = f", in attempt {job.attempt}" if job.attempt > 1 else ""
        yield f"Job {job.id} on {job.cluster} {_verb(job)}{after}{attempt}."
        if job.state is not State.FINISHED and job.reason is not Reason.EXIT_CODE:
            yield explain.why(self._context, job.id, self._detail, mention_daemon=False)[0]

    def _subject(self, jobs: Sequence[Job]) -> str:
        """Name the jobs. A row's own name is avoided, since it may have a parameter's value."""
        first = jobs[0]
        with self._context.database.read() as connection:
            shared_name = stored_jobs.get_specs(connection, [first.id])[first.id].sweep_name
        subject = f"Sweep {first.sweep_id}" if jobs[1:] else f"Job {first.id}"
        is_shared = all(job.name == first.name for job in jobs)
        name = shared_name or (first.name if is_shared else None)
        return f"{subject} {_quote(name, _LONGEST_NAME)}" if name else subject

    def _scope(self, jobs: Sequence[Job]) -> str:
        return f"{count(len(jobs), 'job')} on {', '.join(sorted({job.cluster for job in jobs}))}"

    def _outputs(self, jobs: Sequence[Job]) -> Iterator[list[str]]:
        """Yield the end of one job's output for each common cause, if the settings ask for that."""
        if not (limit := self._settings.log_lines):
            return
        for job, *_ in failures.by_cause(jobs)[:_MAX_OUTPUTS]:
            if (lines := last_lines(self._context, job, limit)) is None:
                yield [f"The output of job {job.id} could not be read."]
            elif lines:
                yield [f"The last lines of job {job.id}:", *(it and _quote(it) for it in lines)]

    def _detail(self, text: str | None) -> str | None:
        shown = text if self._settings.details else redaction.redact(text)
        return shown and _quote(shown)

    def _parameter(self, name: str, value: str) -> str:
        is_shown = self._settings.details and not suggests_a_secret(name)
        return _quote(f"{name}={value if is_shown else HIDDEN}")

    def _command(self, *words: str) -> str:
        return failures.command(self._config_file, *words)


def _quote(text: str, longest: int = _LONGEST_QUOTE) -> str:
    """Return text as one line in backticks, where a service that reads Markdown leaves it alone."""
    line = "".join(c if c.isprintable() else " " for c in clip(text, longest))
    return "`" + line.replace("`", "'") + "`"


def _paragraphs(*paragraphs: Iterable[str]) -> str:
    return "\n\n".join(filter(None, map("\n".join, paragraphs)))


def _in_words(states: Counter[State]) -> str:
    return ", ".join(f"{states[state]:,} {state}" for state in State if states[state])


def _verb(job: Job) -> str:
    return f"{'was ' if job.state is State.CANCELLED else ''}{explain.summary(job)}"


def _ends(jobs: Sequence[Job]) -> Iterator[datetime]:
    return (job.ended_at for job in jobs if job.ended_at)


def _describe_usage(advice: Sequence[Advice], *, is_partial: bool) -> Iterator[str]:
    for one in advice[:_MAX_ADVICE]:
        whose = f" of {count(one.runs, 'run')}" if advice[1:] else ""
        yield f"Usage{whose}: " + one.text.replace("\n", "\n  ")
    if others := advice[_MAX_ADVICE:]:
        yield f"`tracker usage` has the advice for {count(len(others), 'other request')}."
    if is_partial:
        yield "The scheduler has yet to record some usage; `tracker usage` asks again."


def _tone(states: Counter[State]) -> Tone:
    if states[State.FAILED]:
        return "failure"
    return "warning" if states[State.CANCELLED] else "success"


def _name_component(item: Stuck) -> str:
    return item.service or f"cluster {item.cluster}"
