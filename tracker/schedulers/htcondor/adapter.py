"""The `htcondor` adapter decides which commands are run, and about which jobs."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, tzinfo
from functools import cached_property, lru_cache, partial
from pathlib import PurePath
from typing import Literal

from pydantic import Field

from tracker.core.chunks import chunks
from tracker.core.errors import InputError
from tracker.core.identity import ANYONE
from tracker.core.records import (
    Accepted,
    AdoptableJob,
    Rejected,
    SchedulerRecord,
    SubmitResult,
    TryLater,
)
from tracker.core.request import Request
from tracker.core.spec import Spec
from tracker.core.states import Action
from tracker.core.validation import Argv, Strict
from tracker.hosts import streams
from tracker.hosts.base import HostDownError
from tracker.hosts.operations import Link, Remove, Write
from tracker.jobfiles import output_patterns
from tracker.jobfiles.scripts import Script
from tracker.jobfiles.wrapper import SchedulerVariables
from tracker.schedulers.base import (
    AccountingQuery,
    ActionFailure,
    NativeOptions,
    NoUsageError,
    QueryFailedError,
    Submission,
)
from tracker.schedulers.commands import (
    ActionCommand,
    CommandScheduler,
    CommandSettings,
    trusted,
    unreadable,
)
from tracker.schedulers.htcondor import ads, event_records, queued_jobs, responses
from tracker.schedulers.htcondor import submission as submit_file
from tracker.schedulers.htcondor.attributes import Attributes
from tracker.schedulers.htcondor.procs import NotAlikeError
from tracker.schedulers.htcondor.queued_jobs import QueuedJob
from tracker.schedulers.htcondor.submit_commands import NATIVE_ID, PROC
from tracker.schedulers.htcondor.syntax import is_description
from tracker.schedulers.ids import IdFormat
from tracker.schedulers.responses import not_set_up, unreadable_log
from tracker.system import log
from tracker.system.files import encode_text
from tracker.system.shell import CommandError, Result

_IDS = IdFormat(
    re.compile(rf"{responses.ID_NUMBER}\.{responses.ID_NUMBER}", re.ASCII),
    "an HTCondor job",
    adoptable=re.compile(rf"{responses.ID_NUMBER}(\.{responses.ID_NUMBER})?", re.ASCII),
)
_IDS_PER_COMMAND = 2000
_USUAL_LARGEST_ARRAY = 10_000
"""condor_submit takes a fraction of the usual `command_timeout` for this many procs."""
_LARGEST_KEPT_FILE = 2**16
"""A larger submit file is removed after use, because an array may have many submissions."""
_HELD_JOB = "executable = /bin/true\ntransfer_executable = false\nhold = true\nqueue\n"
_NO_HISTORY = re.compile(
    r"HISTORY is unset|No history file is defined|history (is|has been) disabled"
    r"|HISTORY undefined in remote configuration"
)
_ACTION_COMMANDS = {
    Action.CANCEL: ActionCommand("condor_rm", ["-long"]),
    # Given plain ids, condor_hold would evict a job that has started since the last poll.
    Action.HOLD: ActionCommand(
        "condor_hold", ["-long", "-constraint"], lambda ids: [_idle_among(ids)]
    ),
    Action.RELEASE: ActionCommand("condor_release", ["-long"]),
}

_Variables = frozenset[tuple[str, str]]
_LogReader = Callable[[streams.OpenFile, Collection[str], tzinfo | None], list[SchedulerRecord]]


class Commands(Strict):
    condor_submit: Argv = ("condor_submit",)
    condor_q: Argv = ("condor_q",)
    condor_history: Argv = ("condor_history",)
    condor_hold: Argv = ("condor_hold",)
    condor_release: Argv = ("condor_release",)
    condor_rm: Argv = ("condor_rm",)


class HTCondorSettings(CommandSettings):
    user: str | None = Field(None, min_length=1)
    project: Literal["AcctGroup", "AccountingGroup"] = "AcctGroup"
    commands: Commands = Field(default_factory=Commands)


class HTCondor(CommandScheduler[HTCondorSettings]):
    """This adapter drives one schedd. A record's `uid` is the name of the job's owner."""

    Settings = HTCondorSettings
    title = "HTCondor"
    id_format = _IDS
    action_commands = _ACTION_COMMANDS
    query_commands = ("condor_q", "condor_history")
    server_variables = ("CONDOR_CONFIG", "_CONDOR_SCHEDD_HOST", "_CONDOR_SCHEDD_NAME")
    variables = SchedulerVariables(task=PROC, native_id=NATIVE_ID, is_id_of_task=True)
    splits_arrays = True

    @cached_property
    def user(self) -> str:
        """Return the name of the user who owns the tracker's jobs.

        HTCondor takes no jobs from root, so root's commands must switch to another user. In that
        case HTCondor is asked for the name, unless the settings give it.
        """
        if self.settings.user or self.host.user.uid != "0":
            return self.settings.user or self.host.user.name
        try:
            name = _trusted(self.run(["condor_config_val", "USERNAME"])).strip()
        except QueryFailedError as error:
            hint = f"as root, set clusters.{self.name}.user to the owner of the jobs"
            raise QueryFailedError(f"{error}; {hint}") from None
        if not re.fullmatch(r"\S+", name):
            raise unreadable("condor_config_val", name)
        return name

    def query_settings(self) -> Mapping[str, object]:
        user = {"user": self.settings.user} if self.settings.user else {}
        return {**super().query_settings(), **user}

    def interpret(
        self, request: Request, script: Script | None, environment: Mapping[str, str]
    ) -> NativeOptions:
        is_verified = request.require_line or request.require_file
        try:
            if is_verified and script and is_description(script.text):
                self._refuse_to_verify_if_spooled(environment)
            return submit_file.interpret(
                request,
                script,
                partial(self._list_jobs, environment),
                keep_output=self.settings.default_output == "state_folder",
            )
        except CommandError as error:
            raise InputError(f"cannot check the description: {error}") from None

    def reads_arguments(self, script: Script) -> bool:
        return is_description(script.text)

    def largest_array(self, realm: str) -> int:
        return self.settings.max_array_size or _USUAL_LARGEST_ARRAY

    def can_be_array(self, spec: Spec, script: Script | None, indices: Sequence[int]) -> bool:
        try:
            return submit_file.can_be_array(spec, script, indices)
        except InputError:  # Each task's own submission reports this.
            return False

    def limits_array(self, spec: Spec) -> bool:
        """HTCondor's limit keeps procs out of the queue, where the handshake must find them."""
        return False

    def number_tasks(self, indices: Sequence[int]) -> Sequence[int]:
        return range(len(indices))

    def task_id(self, native_id: str, index: int) -> str:
        return f"{native_id.partition('.')[0]}.{index}"

    def command_for(self, submission: Submission) -> Sequence[str]:
        path, procs = submission.wrapper.with_suffix(".sub"), str(len(submission.tasks) or 1)
        return [*self.settings.commands.condor_submit, "-terse", "-maxjobs", procs, str(path)]

    def submit(self, submission: Submission) -> SubmitResult:
        """Submit the job on hold, in another way if condor_submit says that it spools the job.

        The settings cannot tell that, because a site's own script may add `-spool` to any call.
        """
        result = self._submit(submission, spooled=False)
        if isinstance(result, Rejected) and responses.is_about_spooling(result.message):
            return self._submit(submission, spooled=True)
        return result

    def queue(self, realm: str, uids: Collection[str] = ()) -> list[SchedulerRecord]:
        constraint = "true" if ANYONE in uids else _owned_by([self.user, *sorted(uids)])
        return [
            ads.record(ad, self.user, in_queue=True)
            for ad in self._queue(constraint, ads.RECORD_ATTRIBUTES)
        ]

    def narrow_queue(
        self, realm: str, native_ids: Sequence[str], uids: Collection[str]
    ) -> list[SchedulerRecord]:
        return [
            ads.record(ad, self.user, in_queue=True)
            for ids in chunks(native_ids, _IDS_PER_COMMAND)
            for ad in self._queue(_among(ids), ads.RECORD_ATTRIBUTES)
        ]

    def accounting(self, realm: str, jobs: Sequence[AccountingQuery]) -> list[SchedulerRecord]:
        """Look the jobs up in the history, and then in their own logs.

        A busy schedd soon drops a job from its history, but the job's log still has its end.
        """
        records = self._records_from_history(jobs)
        known = {record.native_id for record in records}
        rest = (job for job in jobs if job.native_id not in known)
        return [*records, *self._records_from_logs(rest, event_records.final_records_in)]

    def usage(self, realm: str, jobs: Sequence[AccountingQuery]) -> list[SchedulerRecord]:
        """Read the jobs' own logs, which have every run, or else their last in the history."""
        logged = self._records_from_logs(jobs, event_records.runs_in)
        runs = [record for record in logged if record.usage]
        known = {record.native_id for record in runs}
        rest = [job for job in jobs if job.native_id not in known]
        if not runs and self.has_no_commands():
            raise NoUsageError("the event log has no figures for it")
        return [*runs, *self._records_from_history(rest)]

    def act_on(self, action: Action, realm: str, ids: Sequence[str]) -> dict[str, ActionFailure]:
        return responses.to_action(self.run_action(action, realm, ids), ids)

    def look_up(self, native_ids: Sequence[str], scheduler_log: str | None) -> list[AdoptableJob]:
        """Find jobs to adopt. A bare `ClusterId` means all of its procs."""
        _IDS.check_adoptable(native_ids)
        listed = [
            ad
            for ids in chunks(native_ids, _IDS_PER_COMMAND)
            for ad in self._queue(_among(ids), ads.ADOPTION_ATTRIBUTES)
        ]
        found = self._adoptable_jobs(listed, in_queue=True)
        rest = [native_id for native_id in native_ids if native_id not in found]
        ended = self._adoptable_jobs(
            self._history_of(rest, ads.ADOPTION_ATTRIBUTES), in_queue=False
        )
        return list((ended | found).values())

    def list_adoptable(self, *, all_users: bool) -> list[AdoptableJob]:
        listed = self._queue(
            "true" if all_users else _owned_by([self.user]), ads.ADOPTION_ATTRIBUTES
        )
        return list(self._adoptable_jobs(listed, in_queue=True).values())

    def ended_since(self, since: datetime) -> list[AdoptableJob]:
        """Return every user's jobs that have ended since this time, as far as history goes back."""
        ended = self._history(
            f"EnteredCurrentStatus >= {int(since.timestamp())}", ads.ADOPTION_ATTRIBUTES
        )
        return list(self._adoptable_jobs(ended or (), in_queue=False).values())

    def success_codes(self, native_ids: Sequence[str]) -> dict[str, int]:
        """Return the `success_exit_code` of each of these jobs that has one."""
        attributes = ("ClusterId", "ProcId", "JobSuccessExitCode")
        found = {
            ads.native_id(ad): ad
            for ids in chunks(native_ids, _IDS_PER_COMMAND)
            for ad in self._queue(_among(ids), attributes)
        }
        rest = [native_id for native_id in native_ids if native_id not in found]
        found |= {ads.native_id(ad): ad for ad in self._history_of(rest, attributes)}
        return {id_: code for id_, ad in found.items() if (code := ad.number("jobsuccessexitcode"))}

    def choose_projects(self, found: Iterable[Attributes]) -> None:
        """Make these ads give as their project the attribute that the settings name."""
        if self.settings.project == "AccountingGroup":
            for ad in found:
                ad.keep_whole_group()

    def check_health(self) -> str:
        self.queue("")
        if self._history("true", ads.RECORD_ATTRIBUTES, limit=1) is None:
            return f"condor_q answers for {self.user}; there is no history"
        return f"condor_q and condor_history answer for {self.user}"

    def _records_from_history(self, jobs: Iterable[AccountingQuery]) -> list[SchedulerRecord]:
        found = self._history_of([job.native_id for job in jobs], ads.RECORD_ATTRIBUTES)
        return [ads.record(ad, self.user, in_queue=False) for ad in found]

    def _records_from_logs(
        self, jobs: Iterable[AccountingQuery], read: _LogReader
    ) -> Iterator[SchedulerRecord]:
        """Yield the records that `read` finds for the jobs in their own logs."""
        ids_by_log = defaultdict(list)
        for job in (job for job in jobs if job.scheduler_log):
            ids_by_log[str(job.scheduler_log)].append(job.native_id)
        for path, open_log in streams.open_each(self.host, ids_by_log):
            ids = ids_by_log[path]
            try:
                yield from read(open_log(), ids, self.host.time_zone)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                yield from (unreadable_log(native_id, error) for native_id in ids)

    def _submit(self, submission: Submission, *, spooled: bool) -> SubmitResult:
        path = submission.wrapper.with_suffix(".sub")
        list_jobs = partial(self._list_jobs, submission.environment)
        try:
            file = submit_file.describe(submission, list_jobs, spooled=spooled)
            self.host.do(Write(path, encode_text(file.text)))
        except InputError as error:
            return Rejected(str(error))
        except NotAlikeError as error:
            return TryLater(str(error), max_tasks=1)
        except CommandError as error:
            return TryLater(str(error), outage=True)
        except OSError as error:
            return not_set_up(error)
        result = self.run_submit_command(
            self.command_for(submission),
            partial(responses.to_submission, procs=len(submission.tasks) or 1),
            env=submit_file.environment(submit_file.job_variables(submission), self.environment),
            cwd=submission.spec.workdir,
            # condor_submit creates the job's log and output files, with its own umask.
            limits={name: value for name, value in submission.limits.items() if name == "umask"},
        )
        if len(file.text) > _LARGEST_KEPT_FILE:
            with suppress(OSError, HostDownError):
                self.host.do(Remove(path))
        if isinstance(result, Accepted) and file.has_unknown_output and not spooled:
            self._link_output(submission, result.native_id)
        return result

    def _link_output(self, submission: Submission, native_id: str) -> None:
        """Make each job's default output a link to its real one, for `logs` and verifications."""
        indices = submission.array.indices if submission.array else ()
        whole, links = native_id.partition(".")[0] if submission.tasks else native_id, []
        try:
            for ad in self._queue(_among([whole]), ("ClusterId", "ProcId", "Iwd", "Out")):
                link = submission.default_output
                index = indices[ad.number("procid") or 0] if indices else None
                task = None if index is None else (str(submission.array_id), index)
                link = output_patterns.expand(
                    link, own_id="", name="", user="", hosts=None, task=task
                )
                output = PurePath(ad.text("iwd") or "/", ad.text("out") or os.devnull)
                if output != PurePath(link):
                    links.append(Link(PurePath(link), output))
            for batch in chunks(links):
                self.host.perform(batch).check()
        except (QueryFailedError, OSError, HostDownError) as error:
            log.warning("query_failed", job=submission.job_id, cluster=self.name, error=error)

    def _refuse_to_verify_if_spooled(self, submitter: Mapping[str, str]) -> None:
        if responses.is_about_spooling(
            self._dry_run(_HELD_JOB, frozenset(submitter.items())).stderr
        ):
            raise InputError(
                "the tracker cannot verify the job's files, because with -spool or -remote they "
                "stay with the schedd until condor_transfer_data fetches them"
            )

    def _list_jobs(self, submitter: Mapping[str, str], text: str) -> Sequence[QueuedJob]:
        return self._cached_jobs(text, frozenset(submitter.items()))

    @cached_property
    def _cached_jobs(self) -> Callable[[str, _Variables], Sequence[QueuedJob]]:
        """Return a function that lists a description's jobs, with one dry run for all its tasks."""
        return lru_cache(maxsize=8)(lambda text, env: queued_jobs.parse(self._dry_run(text, env)))

    def _dry_run(self, text: str, submitter: _Variables) -> Result:
        return self.host.run(
            [*self.settings.commands.condor_submit, "-terse", "-disable", "-dry-run", "-", "-"],
            env=submit_file.environment(dict(submitter), self.environment),
            cwd="/",
            stdin=encode_text(text),
        )

    def _adoptable_jobs(
        self, found: Iterable[Attributes], *, in_queue: bool
    ) -> dict[str, AdoptableJob]:
        jobs = (ads.adoptable_job(ad, self.user, in_queue=in_queue) for ad in found)
        return {job.native_id: job for job in jobs}

    def _queue(self, constraint: str, attributes: Sequence[str]) -> list[Attributes]:
        argv = [*self.settings.commands.condor_q, "-allusers", *_query(constraint, attributes)]
        return self._parse("condor_q", self.run(argv))

    def _history_of(self, native_ids: Sequence[str], attributes: Sequence[str]) -> list[Attributes]:
        found: list[Attributes] = []
        for ids in chunks(native_ids, _IDS_PER_COMMAND):
            limit = len(ids) if all("." in id_ for id_ in ids) else None
            found += self._history(_among(ids), attributes, limit) or ()
        return found

    def _history(
        self, constraint: str, attributes: Sequence[str], limit: int | None = None
    ) -> list[Attributes] | None:
        """Return the matching ads, oldest first, or None if the history is switched off.

        If `limit` is given, only that many of the latest ads are read.
        """
        argv = [*self.settings.commands.condor_history, *_query(constraint, attributes)]
        result = self.run([*argv, "-match", str(limit)] if limit else argv)
        if _NO_HISTORY.search(result.stderr):
            return None
        return self._parse("condor_history", result)[::-1]

    def _parse(self, program: str, result: Result) -> list[Attributes]:
        found = ads.parse(program, _trusted(result))
        self.choose_projects(found)
        return found


def _query(constraint: str, attributes: Sequence[str]) -> list[str]:
    return ["-json", "-attributes", ",".join(attributes), "-constraint", constraint]


def _among(native_ids: Sequence[str]) -> str:
    """Return a constraint that matches these jobs. A bare `ClusterId` matches all of its procs."""
    jobs = ",".join(f'"{id_}"' for id_ in _IDS.keep_valid(native_ids))
    clusters = ",".join(id_ for id_ in native_ids if id_.isdigit())
    return f'(member(strcat(ClusterId,".",ProcId),{{{jobs}}}) || member(ClusterId,{{{clusters}}}))'


def _idle_among(native_ids: Sequence[str]) -> str:
    return f"JobStatus == 1 && {_among(native_ids)}"


def _owned_by(owners: Iterable[str]) -> str:
    quoted = (re.sub(r'["\\]', r"\\\g<0>", owner) for owner in owners)
    return "identicalMember(Owner,{" + ",".join(f'"{owner}"' for owner in quoted) + "})"


def _trusted(result: Result) -> str:
    """Return a query's output as `trusted` does, with a clearer error if the schedd is down."""
    try:
        return trusted(result, r"(?ai)warning")
    except QueryFailedError:
        if "condor_schedd is not" not in result.stderr:
            raise
    raise QueryFailedError(f"{result.program} cannot find the schedd; is it running?")
