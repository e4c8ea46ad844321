"""This module builds the command lines of squeue, sacct and scontrol, and runs them in a realm."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from tracker.core.arrays import whole_of
from tracker.core.listing import Digests
from tracker.core.records import AdoptableJob
from tracker.hosts.base import Host
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.commands import check_query, trusted
from tracker.schedulers.ids import IdFormat
from tracker.schedulers.slurm import listings, records, responses
from tracker.schedulers.slurm.queue import Queue
from tracker.schedulers.slurm.settings import SlurmSettings
from tracker.system.shell import Result

IDS = IdFormat(re.compile(r"\d{1,10}(_\d{1,10})?", re.ASCII), "a Slurm job")
IDS_PER_QUERY = 5000


class Queries:
    def __init__(
        self, run: Callable[[Sequence[str]], Result], host: Host, settings: SlurmSettings
    ) -> None:
        self._run, self._host, self._settings = run, host, settings

    def find(self, realm: str, native_ids: Sequence[str]) -> list[AdoptableJob]:
        """Return these jobs from the queue, or else from accounting, whoever owns them."""
        found = []
        for ids in _whole_job_batches(native_ids):
            found += self.list_queue(realm, job_filter(ids))
        listed = {job.native_id for job in found}
        rest = [id_ for id_ in native_ids if id_ not in listed]
        separator = random_separator()
        for text in self.sacct(realm, rest, listings.ACCOUNTING_FIELDS, separator):
            ended = listings.parse_accounting(text, separator, self._host.user.uid)
            found += [job for job in ended if job.native_id not in listed]
        wanted = set(native_ids)
        return [job for job in found if {job.native_id, whole_of(job.native_id)} & wanted]

    def config(self, realm: str) -> str:
        """Return the output of `scontrol show config`, which is empty if that fails."""
        try:
            return self.run(self._settings.commands.scontrol, realm, ["show", "config"]).stdout
        except QueryFailedError:
            return ""

    def list_queue(self, realm: str, selection: str | None) -> list[AdoptableJob]:
        separator, end = random_separator(), random_separator()
        filters = [selection] if selection else []
        text = self.squeue(realm, filters, listings.queue_format(separator, end))
        return listings.parse_queue(text, separator, end, self._host.user.uid)

    def user_filter(self, uids: Collection[str]) -> str:
        return f"--user={','.join([self._host.user.uid, *sorted(uids)])}" if uids else "--me"

    def queue(self, realm: str, filters: Sequence[str], known: Digests | None = None) -> Queue:
        end = random_separator()
        output = self._squeue(realm, filters, records.queue_format(end)).output
        return Queue(output, end, self._host.user.uid, named_realm=bool(realm), known=known)

    def squeue(self, realm: str, filters: Sequence[str], form: str) -> str:
        return self._squeue(realm, filters, form).stdout

    def sacct(
        self, realm: str, native_ids: Sequence[str], fields: Sequence[str], separator: str
    ) -> list[str]:
        """Return the output of sacct about these jobs, without their steps."""
        # A task that never started has no row of its own, and is found only by its array's id.
        batches = _whole_job_batches(native_ids)
        return self.run_sacct(realm, batches, fields, separator, "--allocations")

    def run_sacct(
        self,
        realm: str,
        batches: Iterable[Sequence[str]],
        fields: Sequence[str],
        separator: str,
        flag: str,
    ) -> list[str]:
        """Return the output of sacct for each batch of ids, or an empty list without accounting."""
        if not self._settings.accounting:
            return []
        arguments = ["--noheader", flag, "--allusers", "--duplicates", "--parsable"]
        arguments += [f"--delimiter={separator}", f"--format={','.join(fields)}"]
        texts = []
        for ids in batches:
            jobs = f"--jobs={','.join(ids)}"
            result = self.run(self._settings.commands.sacct, realm, [*arguments, jobs])
            if "accounting storage is disabled" in result.stderr:
                return []
            texts.append(trusted(result, responses.WARNING))
        return texts

    def run(self, command: Sequence[str], realm: str, arguments: Sequence[str]) -> Result:
        return self._run([*command, *realm_arguments(realm), *arguments])

    def _squeue(self, realm: str, filters: Sequence[str], form: str) -> Result:
        arguments = ["--noheader", "--all", "--array", "--states=all", f"--Format={form}"]
        result = self.run(self._settings.commands.squeue, realm, [*arguments, *filters])
        check_query(result, responses.WARNING)
        return result


def realm_arguments(realm: str) -> list[str]:
    return [f"--clusters={realm}"] if realm else []


def random_separator() -> str:
    """Return a new separator, which no job's text can contain because nobody could predict it."""
    return f"\x1e{os.urandom(4).hex()}"


def job_filter(ids: Sequence[str]) -> str:
    """Return squeue's flag for these jobs. It fails for a single unknown id, so one is repeated."""
    return f"--jobs={','.join([ids[0], *ids])}"


def _whole_job_batches(native_ids: Iterable[str]) -> Iterator[Sequence[str]]:
    """Yield the ids in batches for a query, with each task replaced by its array."""
    return IDS.batches(sorted({*map(whole_of, native_ids)}), IDS_PER_QUERY)
