"""The `queue` source, which adopts the jobs that a cluster lists."""

from fnmatch import fnmatchcase

from pydantic import Field

from tracker.core.evidence import Listing
from tracker.core.request import LabelName, LabelValue, Terms, Word
from tracker.schedulers.registry import Cluster
from tracker.sources.base import Findings, Source, SourceSettings


class QueueSettings(SourceSettings):
    name: str = "*"
    all_users: bool = False
    read_only: bool = False
    group: Word | None = None
    labels: dict[LabelName, LabelValue] = Field(default_factory=dict)


class Queue(Source[QueueSettings]):
    Settings = QueueSettings

    def poll(self) -> Findings:
        settings = self.settings
        terms = Terms(group=settings.group, labels=settings.labels, read_only=settings.read_only)
        return Findings(named(self.cluster, settings.name, all_users=settings.all_users), terms)


def named(cluster: Cluster, glob: str, *, all_users: bool) -> list[Listing]:
    return [job for job in cluster.survey(all_users=all_users) if fnmatchcase(job.name, glob)]
