"""This module tells GitHub about jobs, in such a way that repeating a delivery changes nothing."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime

from pydantic import BaseModel, Field

from tracker.clients.github import Client, Comment, NoPermissionError, Pull, Status
from tracker.clients.github_access import Access
from tracker.core.errors import RefusedError
from tracker.core.states import State
from tracker.reporters.base import Delivery, JobFacts, Reporter, ReporterSettings
from tracker.reporters.github import table

REPO, PULL, COMMIT = "github_repo", "github_pr", "github_sha"
"""These job labels name the repository, the pull request and the commit to report to."""
_STATUSES: dict[State, Status] = {
    State.FINISHED: "success",
    State.FAILED: "failure",
    State.CANCELLED: "error",
}


class GitHubSettings(Access, ReporterSettings):
    pass


class _Memo(BaseModel):
    comment_id: int | None = None
    rows: dict[str, str] = Field(default_factory=dict)
    """The rows are kept so that a deleted comment can be made again."""


class GitHub(Reporter[GitHubSettings]):
    Settings = GitHubSettings
    most_at_once = 100

    def __init__(
        self,
        name: str,
        settings: GitHubSettings,
        environment: Mapping[str, str],
        now: Callable[[], datetime],
    ) -> None:
        super().__init__(name, settings, environment, now)
        self.client = Client(settings, self.http, now)

    def topics(self, job: JobFacts) -> Collection[str]:
        labels = job.labels
        is_ours = labels.get(REPO) and (labels.get(PULL) or labels.get(COMMIT))
        return tuple(State) if is_ours else ()

    def deliver(self, deliveries: Sequence[Delivery], memo: str | None) -> str | None:
        latest, url = deliveries[-1], None
        labels = latest.job.labels
        if number := labels.get(PULL):
            kept = _Memo.model_validate_json(memo or "{}")
            try:
                comment, kept = self._update_comment(Pull(labels[REPO], number), deliveries, kept)
            except (RefusedError, NoPermissionError):
                # Set the status anyway, or one that a merge waits for would stay `pending`.
                self._set_status(latest, None)
                raise
            memo, url = kept.model_dump_json(), comment.html_url
        self._set_status(latest, url)
        return memo

    def check_health(self) -> str:
        return self.client.check_health()

    def _set_status(self, delivery: Delivery, url: str | None) -> None:
        job = delivery.job
        if sha := job.labels.get(COMMIT):
            task = "" if job.array_index is None else f"[{job.array_index}]"
            self.client.set_status(
                job.labels[REPO],
                sha,
                _STATUSES.get(job.state, "pending"),
                context=f"tracker/{job.name}{task}",
                description=f"Job {job.id} on {job.cluster}: {table.step(delivery)}",
                url=url,
            )

    def _update_comment(
        self, pull: Pull, deliveries: Sequence[Delivery], memo: _Memo
    ) -> tuple[Comment, _Memo]:
        """Add the deliveries' rows to the job's comment, and return the comment and the new memo.

        Search for the comment before creating it, because an earlier try may have created it and
        lost the reply.
        """
        client, job = self.client, deliveries[0].job
        comment = client.comment(pull, memo.comment_id) if memo.comment_id else None
        comment = comment or client.own_comment(pull, lambda body: body.startswith(table.mark(job)))
        rows = {**memo.rows, **table.rows_in(comment.body if comment else "")}
        for delivery in deliveries:  # A repeated delivery puts its rows back in order.
            rows.pop(delivery.delivery_id, None)
            rows[delivery.delivery_id] = table.row(delivery)
        body = table.body(job, rows.values())
        if comment is None:
            comment = client.post(pull, body)
        elif comment.body != body:
            client.edit(pull, comment, body)
        return comment, _Memo(comment_id=comment.id, rows=rows)
