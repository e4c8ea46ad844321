"""This module adds rows to the comment that the bot's event handler made for a job.

The bot's `status` command splits each row at its bars, and counts the rows that say `finished`. A
comment must therefore have each kind of row only once, even if an earlier try or the job manager
has added it.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime

from tracker.clients.github import LONGEST_COMMENT, Client, Comment, Pull
from tracker.core.errors import RefusedError, TransientError
from tracker.core.reports import HANDSHAKE, Report
from tracker.core.states import State
from tracker.reporters.base import Delivery, JobFacts, Reporter, ReporterSettings
from tracker.reporters.markdown import clip, code
from tracker.sources.eessi import job_files, verdict
from tracker.sources.eessi.app_cfg import Handover
from tracker.sources.eessi.templates import Templates

_ROW = re.compile(r"^\|[^|\n]*\| *([^|\n]*?) *\|.*\|(?=\s*$)", re.MULTILINE)
_MIN_ROW_LENGTH = 100


class BotComment(Reporter[ReporterSettings]):
    most_at_once = 100

    def __init__(
        self, source: str, client: Client, templates: Templates, handover: Handover
    ) -> None:
        super().__init__(f"{source}/comment", ReporterSettings(kind="eessi"), {}, client.now)
        self.http = client.http
        self._source, self._client = source, client
        self._templates, self._handover = templates, handover

    def topics(self, job: JobFacts) -> Collection[str]:
        return (HANDSHAKE, *State) if job.source == self._source else ()

    def deliver(self, deliveries: Sequence[Delivery], memo: str | None) -> str | None:
        """Add the rows that the comment lacks, and return the comment's id as the memo."""
        rows: dict[str, str] = {}
        for delivery in deliveries:
            for status, text in self._rows(delivery.report):
                rows.setdefault(status, _row(delivery.report.at, status, text))
        if not rows:
            return memo
        labels = deliveries[0].job.labels
        pull = Pull(labels[job_files.REPO], labels[job_files.PULL])
        comment = self._find_comment(pull, deliveries[0], memo or labels.get(job_files.COMMENT))
        existing = _ROW.findall(comment.body)
        if new := [row for status, row in rows.items() if status not in existing]:
            self._client.edit(pull, comment, _with_rows(comment.body, new))
        return str(comment.id)

    def check_health(self) -> str:
        return self._client.check_health()

    def _rows(self, report: Report) -> Iterator[tuple[str, str]]:
        """Yield the status and the text of each row that a report calls for."""
        fill = self._templates.fill
        if report.event == "submit" and self._handover == "delayed_begin":
            yield "received", fill("awaits_launch", extra_info=" (its start is delayed)")
        elif report.event == "release":
            yield "released", fill("awaits_launch", extra_info="")
        elif report.state is State.RUNNING:
            yield "running", fill("running_job", job_id=str(report.native_id))
        elif report.remarks:
            yield from report.remarks.items()
        elif report.state.ended:  # It ended without verification, as after a cancel.
            cause = f"The job ended as {report.state}: {code(report.detail or str(report.reason))}"
            yield verdict.FINISHED, verdict.failure(self._templates, [cause])

    def _find_comment(self, pull: Pull, delivery: Delivery, known_id: str | None) -> Comment:
        """Return the job's comment, and post a new one if the known comment is gone."""
        client, native_id = self._client, delivery.job.native_id
        known = client.comment(pull, int(known_id)) if known_id else None
        if known and "submitted" in _ROW.findall(known.body):
            return known
        submitted = f"job id `{native_id}`"
        if found := client.own_comment(pull, re.compile(f"submitted.*{submitted}").search):
            return found
        if not known_id:  # The event handler may be about to make it.
            raise TransientError(
                f"{pull} has no comment of ours that says submitted and {submitted}"
            )
        first = _row(delivery.report.submitted_at or delivery.report.at, "submitted", submitted)
        title = "The bot's comment on this job is gone, so its steps go on here."
        return client.post(pull, f"{title}\n\n|date|job status|comment|\n|---|---|---|\n{first}")


def _row(at: datetime, status: str, text: str) -> str:
    return f"|{at.astimezone(UTC):%b %d %H:%M:%S UTC %Y}|{status}|{text}|"


def _with_rows(body: str, rows: Sequence[str]) -> str:
    """Return the body with the rows added after the table's last row.

    If the rows do not all fit, each is cut to an equal share of the room that is left.
    """
    room = LONGEST_COMMENT - len(body) - len(rows)
    if sum(map(len, rows)) > room:
        if (share := room // len(rows)) < _MIN_ROW_LENGTH:
            raise RefusedError("the bot's comment is too long for another row")
        rows = [f"{clip(row[:-1], share - 1)}|" for row in rows]
    end = max((row.end() for row in _ROW.finditer(body)), default=len(body.rstrip()))
    return "\n".join([body[:end], *rows]) + body[end:]
