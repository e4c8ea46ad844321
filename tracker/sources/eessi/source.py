"""This module finds the jobs that the bot's event handler has submitted, and adopts them."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, cast

from tracker.clients.github import Client
from tracker.clients.github_access import Access
from tracker.core.errors import InputError
from tracker.core.policy import Policy
from tracker.core.records import AdoptableJob, Phase, SchedulerRecord
from tracker.core.request import AdoptRequest
from tracker.core.states import Reason
from tracker.core.validation import suggest, validate
from tracker.jobfiles import output_patterns
from tracker.jobfiles.verification import Verification, VerificationInput, repeat_until_final
from tracker.reporters.base import AnyReporter, ReporterSettings
from tracker.reporters.github.reporter import GitHub
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.registry import Cluster
from tracker.schedulers.slurm.adapter import Slurm
from tracker.sources.base import Adoption, PollInput, PollResult, Source
from tracker.sources.eessi import job_files, verdict
from tracker.sources.eessi.app_cfg import AppCfg
from tracker.sources.eessi.comment import BotComment
from tracker.sources.eessi.links import Links
from tracker.sources.eessi.settings import EessiSettings, for_the_source, set_up_cluster
from tracker.sources.eessi.templates import Templates
from tracker.system.file_processes import require_answer
from tracker.system.files import describe
from tracker.system.http import Http


class _BotJob(NamedTuple):
    """A bot's job is identified by its native id and its work directory, because ids are reused."""

    native_id: str
    workdir: str


class Eessi(Source[EessiSettings]):
    Settings = EessiSettings
    scheduler = "slurm"
    needs_this_machine = "keeps the bot's links on the tracker's own machine"

    def __init__(
        self, name: str, settings: EessiSettings, cluster: Cluster, now: Callable[[], datetime]
    ) -> None:
        self._cfg = cfg = AppCfg(Path(settings.app_cfg)) if settings.app_cfg else None
        if cfg:
            settings = for_the_source(settings, cfg)
            set_up_cluster(cast(Slurm, cluster), cfg)
        super().__init__(name, settings, cluster, now)
        self._templates = cfg.templates() if cfg else Templates()
        self._links = Links(name, Path(settings.job_ids_dir), now) if settings.job_ids_dir else None

    def own_reporters(self, configured: Mapping[str, AnyReporter]) -> Sequence[AnyReporter]:
        client = self._client(configured)
        comment = BotComment(self.name, client, self._templates, self.settings.handover)
        return [comment, self._links] if self._links else [comment]

    def directories(self) -> Collection[str]:
        """Return `job_ids_dir`, which two sources must not share.

        Each would mistake the other's links for jobs that Slurm has forgotten.
        """
        if not (directory := self.settings.job_ids_dir):
            return ()
        try:
            require_answer(Path(directory))
        except TimeoutError:  # The source's polls report this.
            return [directory]
        return [os.path.realpath(directory)]

    def settings_files(self) -> Sequence[Path]:
        return [self._cfg.path] if self._cfg else ()

    def poll(self, poll_input: PollInput) -> PollResult:
        """Return the bot's new jobs, found in the queue or by the job manager's links.

        A job that has no metadata file is skipped, and the next poll looks at it again.
        """
        problems: list[str] = []
        linked = self._linked()
        listed = {_bot_job(job): job for job in self._candidates()}
        requests = self._requests([*listed, *(linked - listed.keys())], linked, problems)
        known = poll_input.known([str(request.key) for request in requests.values()])
        new = {
            bot_job: request for bot_job, request in requests.items() if request.key not in known
        }
        try:
            listed |= self._look_up([bot_job for bot_job in new if bot_job not in listed], problems)
        except QueryFailedError as error:
            problems.append(str(error))
        adoptions = [
            Adoption(listed[bot_job], request, self._policy(was_seen=bot_job in linked))
            for bot_job, request in new.items()
            if bot_job in listed
        ]
        return PollResult(adoptions=adoptions, error="; ".join(problems[:3]) or None)

    def verify(self, subject: VerificationInput) -> Verification:
        return repeat_until_final(subject, verdict.Inspection(subject, self._templates).look)

    def check_health(self) -> str:
        problems: list[str] = []
        linked = self._linked()
        found = self._requests([*{*map(_bot_job, self._candidates()), *linked}], linked, problems)
        if problems:
            raise InputError(problems[0])
        return f"it answers; the bot's jobs: {len(found)}; handover: {self.settings.handover}"

    def _linked(self) -> set[_BotJob]:
        unfinished = self._links.unfinished() if self._links else {}
        return {_BotJob(*link) for link in unfinished.items() if self._is_wanted(link[0])}

    def _candidates(self) -> list[AdoptableJob]:
        return [
            job
            for job in self.cluster.list_adoptable(all_users=False)
            if self._is_wanted(job.native_id) and self.settings.job_name in (None, job.name)
            if not (self._links and self._links.is_finished(job.native_id, job.workdir))
        ]

    def _is_wanted(self, native_id: str) -> bool:
        return self.settings.only_jobs is None or native_id in self.settings.only_jobs

    def _requests(
        self, bot_jobs: Sequence[_BotJob], linked: set[_BotJob], problems: list[str]
    ) -> dict[_BotJob, AdoptRequest]:
        """Return a request to adopt each job that has the bot's metadata.

        Add faults to `problems`.
        """
        reads = {job: job_files.metadata_of(job.workdir, job.native_id) for job in bot_jobs}
        found, batch = {}, self.cluster.host.perform(reads.values())
        for bot_job, metadata in reads.items():
            native_id = bot_job.native_id
            try:
                labels = job_files.labels(metadata, batch)
            except (InputError, OSError) as error:
                problems.append(describe(error) if isinstance(error, OSError) else str(error))
                continue
            if labels:
                key = f"{labels[job_files.REPO]}#{labels[job_files.PULL]}/{native_id}"
                found[bot_job] = AdoptRequest(key=key, labels=labels)
            elif self._links and bot_job in linked:
                link = self._links.submitted / native_id
                problems.append(f"{link} leads to no metadata; remove it if that job is over")
        return found

    def _look_up(
        self, bot_jobs: Sequence[_BotJob], problems: list[str]
    ) -> dict[_BotJob, AdoptableJob]:
        """Ask Slurm about jobs that the job manager knew, which may have ended since it stopped."""
        answers = (
            self.cluster.look_up([bot_job.native_id for bot_job in bot_jobs], None)
            if bot_jobs
            else []
        )
        known = {_bot_job(job): job for job in answers}
        found = {}
        for bot_job in bot_jobs:
            job = known.get(bot_job) or _forgotten_job(bot_job, self.cluster.host.user.name)
            if job.records[-1].uid is None:
                found[bot_job] = job
            else:
                problems.append(f"job {job.native_id} is {job.owner}'s; run as the bot's user")
        return found

    def _policy(self, *, was_seen: bool) -> Policy:
        """Return the policy for an adopted job, which says whether the tracker is to release it.

        The job manager releases a job when it links it. If a job `was_seen` by the job manager, any
        hold that it has is therefore someone else's.
        """
        handed_over = self.settings.handover == "hold_release" and not was_seen
        return Policy(reviewed=verdict.REVIEWED, handed_over=handed_over)

    def _client(self, configured: Mapping[str, AnyReporter]) -> Client:
        settings = self.settings
        if self._cfg and not settings.reporter:
            given = {"api_url": settings.api_url, **self._cfg.app()}
            access = validate(Access, given, noun="setting", where=f"{self._cfg.path}: [github]")
            return Client(access, Http(ReporterSettings(kind="eessi").timeout), self.now)
        clients = {
            name: reporter.client
            for name, reporter in configured.items()
            if isinstance(reporter, GitHub)
        }
        if (name := str(settings.reporter)) not in clients:
            hint = suggest(name, clients) if clients else f"add [reporters.{name}]"
            raise InputError(
                f"sources.{self.name}.reporter: no `github` reporter is {name!r}; {hint}"
            )
        return clients[name]


def _bot_job(job: AdoptableJob) -> _BotJob:
    return _BotJob(job.native_id, os.path.normpath(job.workdir))


def _forgotten_job(bot_job: _BotJob, owner: str) -> AdoptableJob:
    """Return a lost job for one that Slurm has forgotten. Only its files can say how it ended."""
    native_id, workdir = bot_job
    return AdoptableJob(
        records=(
            SchedulerRecord(native_id, Phase.FAILED, "Slurm has no record of it", Reason.LOST),
        ),
        in_queue=False,
        name=f"bot-job-{native_id}",
        owner=owner,
        workdir=workdir,
        output=output_patterns.literal(f"{workdir}/slurm-{native_id}.out"),
    )
