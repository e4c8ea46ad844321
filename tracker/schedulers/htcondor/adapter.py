"""The `htcondor` adapter decides which commands are run, and about which jobs."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path

from pydantic import Field

from tracker.core.chunks import chunks
from tracker.core.errors import InputError
from tracker.core.identity import ANYONE
from tracker.core.records import AdoptableJob, Rejected, SchedulerRecord, SubmitResult, TryLater
from tracker.core.request import Request
from tracker.core.states import Action
from tracker.core.validation import Argv, Strict
from tracker.jobfiles.scripts import Script
from tracker.jobfiles.wrapper import SchedulerVariables
from tracker.schedulers.base import (
    AccountingQuery,
    ActionFailure,
    NativeOptions,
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
from tracker.schedulers.htcondor import ads, event_records, responses
from tracker.schedulers.htcondor import submission as submit_file
from tracker.schedulers.htcondor.attributes import Attributes
from tracker.schedulers.ids import IdFormat
from tracker.system.files import describe, encode_text, write_private
from tracker.system.processes import user_name
from tracker.system.shell import Result

_IDS = IdFormat(
    re.compile(r"\d{1,9}\.\d{1,9}", re.ASCII),
    "an HTCondor job",
    adoptable=re.compile(r"\d{1,9}(\.\d{1,9})?", re.ASCII),
)
_IDS_PER_COMMAND = 2000
_NO_HISTORY = re.compile(r"HISTORY is unset|No history file is defined|history is disabled")
_ACTION_COMMANDS = {
    Action.CANCEL: ActionCommand("condor_rm", ["-long"]),
    # Given plain ids, condor_hold would evict a job that has started since the last poll.
    Action.HOLD: ActionCommand(
        "condor_hold", ["-long", "-constraint"], lambda ids: [_idle_among(ids)]
    ),
    Action.RELEASE: ActionCommand("condor_release", ["-long"]),
}


class Commands(Strict):
    condor_submit: Argv = ("condor_submit",)
    condor_q: Argv = ("condor_q",)
    condor_history: Argv = ("condor_history",)
    condor_hold: Argv = ("condor_hold",)
    condor_release: Argv = ("condor_release",)
    condor_rm: Argv = ("condor_rm",)


class HTCondorSettings(CommandSettings):
    user: str | None = Field(None, min_length=1)
    commands: Commands = Field(default_factory=Commands)


class HTCondor(CommandScheduler[HTCondorSettings]):
    """This adapter drives one schedd. A record's `uid` is the name of the job's owner."""

    Settings = HTCondorSettings
    title = "HTCondor"
    id_format = _IDS
    action_commands = _ACTION_COMMANDS
    variables = SchedulerVariables(native_id=submit_file.NATIVE_ID)

    @cached_property
    def user(self) -> str:
        """Return the name of the user who owns the tracker's jobs.

        HTCondor takes no jobs from root, so root's commands must switch to another user. In that
        case HTCondor is asked for the name, unless the settings give it.
        """
        if self.settings.user or os.geteuid():
            return self.settings.user or user_name()
        try:
            name = _trusted(self.run(["condor_config_val", "USERNAME"])).strip()
        except QueryFailedError as error:
            hint = f"as root, set clusters.{self.name}.user to the owner of the jobs"
            raise QueryFailedError(f"{error}; {hint}") from None
        if not re.fullmatch(r"\S+", name):
            raise unreadable("condor_config_val", name)
        return name

    def interpret(
        self, request: Request, script: Script | None, environment: Mapping[str, str]
    ) -> NativeOptions:
        return submit_file.interpret(request, script)

    def submit(self, submission: Submission) -> SubmitResult:
        file = submission.wrapper.with_suffix(".sub")
        try:
            write_private(file, encode_text(submit_file.describe(submission)))
        except InputError as error:
            return Rejected(str(error))
        except OSError as error:
            return TryLater(f"cannot set the job up: {describe(error)}", outage=True)
        return self.run_submit_command(
            [*self.settings.commands.condor_submit, "-terse", "-maxjobs", "1", str(file)],
            responses.to_submission,
            env=submit_file.environment(submission, self.environment),
            cwd=submission.spec.workdir,
        )

    def queue(self, realm: str, uids: Collection[str] = ()) -> list[SchedulerRecord]:
        constraint = "true" if ANYONE in uids else _owned_by([self.user, *sorted(uids)])
        return [
            ads.record(ad, self.user, in_queue=True)
            for ad in self._queue(constraint, ads.RECORD_ATTRIBUTES)
        ]

    def accounting(self, realm: str, jobs: Sequence[AccountingQuery]) -> list[SchedulerRecord]:
        """Look the jobs up in the history, and then in their own logs.

        A busy schedd soon drops a job from its history, but the job's log still has its end.
        """
        found = self._history_of([job.native_id for job in jobs], ads.RECORD_ATTRIBUTES)
        records = [ads.record(ad, self.user, in_queue=False) for ad in found]
        known = {record.native_id for record in records}
        logged = (
            event_records.final_record_in(Path(job.scheduler_log), job.native_id)
            for job in jobs
            if job.scheduler_log and job.native_id not in known
        )
        return [*records, *filter(None, logged)]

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

    def check_health(self) -> str:
        self.queue("")
        if self._history("true", ads.RECORD_ATTRIBUTES, limit=1) is None:
            return f"condor_q answers for {self.user}; there is no history"
        return f"condor_q and condor_history answer for {self.user}"

    def _adoptable_jobs(
        self, found: Iterable[Attributes], *, in_queue: bool
    ) -> dict[str, AdoptableJob]:
        jobs = (ads.adoptable_job(ad, self.user, in_queue=in_queue) for ad in found)
        return {job.native_id: job for job in jobs}

    def _queue(self, constraint: str, attributes: Sequence[str]) -> list[Attributes]:
        argv = [*self.settings.commands.condor_q, "-allusers", *_query(constraint, attributes)]
        return ads.parse("condor_q", _trusted(self.run(argv)))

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
        return ads.parse("condor_history", _trusted(result))[::-1]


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
