"""The `queue` source, which adopts the jobs that a cluster lists."""

from fnmatch import fnmatchcase

from pydantic import Field

from tracker.core.records import Listing
from tracker.core.request import LabelName, LabelValue, Terms, Word
from tracker.schedulers.registry import Cluster
from tracker.sources.base import Adoption, Findings, Situation, Source, SourceSettings


class QueueSettings(SourceSettings):
    name: str = "*"
    all_users: bool = False
    read_only: bool = False
    group: Word | None = None
    labels: dict[LabelName, LabelValue] = Field(default_factory=dict)


class Queue(Source[QueueSettings]):
    Settings = QueueSettings

    def poll(self, situation: Situation) -> Findings:
        settings = self.settings
        terms = Terms(group=settings.group, labels=settings.labels, read_only=settings.read_only)
        return Findings(adoptions=[Adoption(listing, terms) for listing in self._matching()])

    def examine(self) -> str:
        return f"it answers; jobs that match: {len(self._matching())}"

    def _matching(self) -> list[Listing]:
        return named(self.cluster, self.settings.name, all_users=self.settings.all_users)


def named(cluster: Cluster, glob: str, *, all_users: bool) -> list[Listing]:
    return [job for job in cluster.survey(all_users=all_users) if fnmatchcase(job.name, glob)]
