"""The `slurm` scheduler: which commands are run, and in what environment."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated

from pydantic import BeforeValidator, Field

from tracker.core.errors import InputError
from tracker.core.evidence import Answer, Record, Rejected, TryLater, Unclear
from tracker.core.states import Action
from tracker.core.validation import Strict
from tracker.schedulers import patterns
from tracker.schedulers.base import (
    Asked,
    ClusterSettings,
    CouldNotTellError,
    Refusal,
    Scheduler,
    Submission,
)
from tracker.schedulers.slurm import answers, options, records
from tracker.shell import CommandError, NotStartedError, Result, TooLongError, find

_IDS_PER_QUERY = 5000
_IDS_PER_ACTION = 500

_FILTERS = ("SQUEUE_", "SACCT_", "SCANCEL_", "SCONTROL_", "SLURM_CLUSTERS", "SLURM_DEBUG")
"""Variables that would hide jobs from a query, or make an action do nothing."""
_BREAK_THE_HANDSHAKE = ("SBATCH_WAIT", "SBATCH_ARRAY_INX", "SLURM_RESTART_COUNT")
_CONNECTION = ("SLURM_CONF", "SLURM_CONF_SERVER")
"""These come from the tracker, not the submitter, so that it polls the controller that it asked."""

Argv = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda value: (value,) if isinstance(value, str) else value),
    Field(min_length=1),
]


class Commands(Strict):
    sbatch: Argv = ("sbatch",)
    squeue: Argv = ("squeue",)
    sacct: Argv = ("sacct",)
    scontrol: Argv = ("scontrol",)
    scancel: Argv = ("scancel",)


class SlurmSettings(ClusterSettings):
    accounting: bool = True
    commands: Commands = Field(default_factory=Commands)


class Slurm(Scheduler[SlurmSettings]):
    """Its realm is the name that `--clusters` takes, or empty for the default cluster."""

    Settings = SlurmSettings
    run_variable = "SLURM_RESTART_COUNT"
    default_variables = ("SBATCH_", "SLURM_CLUSTERS")

    def check_installed(self) -> None:
        for name, argv in self.settings.commands:
            if name == "sacct" and not self.settings.accounting:
                continue
            try:
                find(argv[0])
            except NotStartedError as error:
                raise InputError(
                    f"the cluster {self.name!r} needs Slurm's {name}, but {error}; "
                    f"mend PATH, or set clusters.{self.name}.commands.{name}"
                ) from None

    def interpret(
        self, directives: Sequence[str], flags: Sequence[str], environment: Mapping[str, str]
    ) -> Asked:
        flags = options.as_flags(flags)
        found = options.read(directives, flags, environment)
        return Asked(
            options=flags,
            name=found.get("job-name"),
            workdir=found.get("chdir"),
            output=found.get("output"),
            error=found.get("error"),
            hold="hold" in found,
            realm=found.get("clusters", ""),
        )

    def submit(self, submission: Submission) -> Answer:
        unwanted = (*_BREAK_THE_HANDSHAKE, *_CONNECTION)
        environment = {k: v for k, v in submission.environment.items() if k not in unwanted}
        environment.update((k, v) for k, v in self.environment.items() if k in _CONNECTION)
        workdir = submission.spec.workdir  # It becomes the job's SLURM_SUBMIT_DIR.
        try:
            result = self.shell.run(
                [*self.settings.commands.sbatch, *_sbatch_arguments(submission)],
                env=environment,
                cwd=workdir,
            )
        except TooLongError as error:
            return Rejected(str(error))
        except NotStartedError as error:
            return TryLater(str(error), outage=True)
        except CommandError as error:
            return Unclear(str(error))
        return answers.to_submission(result)

    def queue(self, realm: str) -> list[Record]:
        terminator = f"\x1e{os.urandom(4).hex()}"  # No job's text can hold what is not known yet.
        arguments = ["--noheader", "--all", "--me", "--states=all"]
        arguments.append(f"--Format={records.queue_format(terminator)}")
        result = self._run(self.settings.commands.squeue, realm, arguments)
        return records.parse_queue(_trusted(result), terminator, named_realm=bool(realm))

    def accounting(self, realm: str, native_ids: Sequence[str]) -> list[Record]:
        if not self.settings.accounting:
            return []
        arguments = ["--noheader", "--allocations", "--duplicates", "--parsable"]
        arguments.append(f"--delimiter={records.SEPARATOR}")
        arguments.append(f"--format={','.join(records.ACCOUNTING_FIELDS)}")
        found = []
        for ids in _batches(native_ids, _IDS_PER_QUERY):
            jobs = f"--jobs={','.join(ids)}"
            result = self._run(self.settings.commands.sacct, realm, [*arguments, jobs])
            if "accounting storage is disabled" in result.stderr:
                return []
            found += records.parse_accounting(_trusted(result))
        return found

    def act(self, action: Action, realm: str, native_ids: Sequence[str]) -> dict[str, Refusal]:
        commands = self.settings.commands
        # A plain `hold` by an operator would be one that the job's owner cannot lift.
        verb = "uhold" if action is Action.HOLD else "release"
        refusals = {}
        for ids in _batches(native_ids, _IDS_PER_ACTION):
            try:
                if action is Action.CANCEL:
                    result = self._run(commands.scancel, realm, ids)
                else:
                    result = self._run(commands.scontrol, realm, [verb, ",".join(ids)])
            except CouldNotTellError as error:
                refusals.update(dict.fromkeys(ids, Refusal(str(error))))
            else:
                refusals.update(answers.to_action(result, ids))
        return refusals

    def _run(self, command: Sequence[str], realm: str, arguments: Sequence[str]) -> Result:
        environment = {k: v for k, v in self.environment.items() if not k.startswith(_FILTERS)}
        environment["SLURM_TIME_FORMAT"] = "%s"
        where = [f"--clusters={realm}"] if realm else []
        try:
            return self.shell.run([*command, *where, *arguments], env=environment, cwd="/")
        except CommandError as error:
            raise CouldNotTellError(str(error)) from error


def _sbatch_arguments(submission: Submission) -> list[str]:
    spec = submission.spec
    found = options.read(submission.directives, spec.scheduler_options, submission.environment)
    comment = f"{found.get('comment', '')} {records.COMMENT_PREFIX}{submission.token}".lstrip()
    values = {
        "job-name": spec.name,
        "chdir": spec.workdir,
        "output": spec.output or patterns.literal(str(submission.default_output)),
        "open-mode": None if spec.output or spec.error else "append",  # Keeps each run's output.
        "error": spec.error,
        "export": "ALL" if spec.export else _export(found.get("export"), submission.overridden),
        "cpus-per-task": spec.cpus,
        "ntasks": spec.ntasks,
        "nodes": spec.nodes,
        "gpus": spec.gpus if spec.gpus != "0" else None,
        "mem": None if spec.memory_mb is None else f"{spec.memory_mb}M",
        "time": None if spec.time_seconds is None else math.ceil(spec.time_seconds / 60),
        "partition": spec.partition,
        "account": spec.account,
        "comment": comment,
    }
    ours = [f"--{name}={value}" for name, value in values.items() if value is not None]
    # The last value of a flag counts, and a user's flag that lacks its value swallows the next.
    return ["--parsable", "--hold", *spec.scheduler_options, *ours, str(submission.wrapper)]


def _export(asked: str | None, overridden: Sequence[str]) -> str | None:
    """Lets `--env` through a script's `--export=NONE`, by name: others can read the command."""
    if not asked or not overridden or asked.upper().startswith("ALL"):
        return None
    return ",".join([*([] if asked.upper() in ("NONE", "NIL") else [asked]), *overridden])


def _trusted(result: Result) -> str:
    """A query's output, unless it failed or said anything but a warning beside it."""
    remarks = [line for line in result.stderr.splitlines() if line.strip()]
    if result.status or not all(re.match(r"\w+: warning: ", line) for line in remarks):
        raise CouldNotTellError(result.complaint)
    return result.stdout


def _batches(native_ids: Sequence[str], size: int) -> Iterator[list[str]]:
    """One malformed id would make Slurm refuse all the others."""
    valid = [native_id for native_id in native_ids if re.fullmatch(r"\d+(_\d+)?", native_id)]
    return (valid[start : start + size] for start in range(0, len(valid), size))
