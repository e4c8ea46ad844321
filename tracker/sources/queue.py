"""The `queue` source adopts the jobs that a cluster lists."""

from fnmatch import fnmatchcase

from pydantic import Field

from tracker.core.records import AdoptableJob
from tracker.core.request import AdoptRequest, LabelName, LabelValue, Word
from tracker.schedulers.registry import Cluster
from tracker.sources.base import Adoption, PollInput, PollResult, Source, SourceSettings


class QueueSettings(SourceSettings):
    name: str = "*"
    all_users: bool = False
    read_only: bool = False
    group: Word | None = None
    labels: dict[LabelName, LabelValue] = Field(default_factory=dict)


class Queue(Source[QueueSettings]):
    Settings = QueueSettings
    awaits_ends = False

    def poll(self, poll_input: PollInput) -> PollResult:
        settings = self.settings
        request = AdoptRequest(
            group=settings.group, labels=settings.labels, read_only=settings.read_only
        )
        return PollResult(adoptions=[Adoption(job, request) for job in self._matching()])

    def check_health(self) -> str:
        return f"it answers; jobs that match: {len(self._matching())}"

    def _matching(self) -> list[AdoptableJob]:
        return named(self.cluster, self.settings.name, all_users=self.settings.all_users)


def named(cluster: Cluster, glob: str, *, all_users: bool) -> list[AdoptableJob]:
    """Return the jobs in the cluster's queue whose names match a glob."""
    return [
        job for job in cluster.list_adoptable(all_users=all_users) if fnmatchcase(job.name, glob)
    ]
