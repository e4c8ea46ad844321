"""What a source of runners remembers from one poll to the next."""

from pydantic import BaseModel

from tracker.sources.runners.service import JobRef, Pool
from tracker.sources.runners.stoppages import Record


class Notice(BaseModel, frozen=True):
    """What the author of a commit has been told about one profile."""

    job: JobRef
    commit: str
    pool: Pool
    problem: str


class Cursor(BaseModel):
    last_id: int = 0
    """The newest of the source's jobs that a poll has seen."""
    unjudged: list[str] = []
    """The runners up to that one whose end has not been counted for or against their pool."""
    records: list[tuple[Pool, Record]] = []
    notices: list[Notice] = []
