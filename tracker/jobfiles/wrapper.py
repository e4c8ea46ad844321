"""This module writes the wrapper that a scheduler runs, and reads the wrapper's exit files."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum, auto
from functools import lru_cache
from importlib import resources
from pathlib import PurePath
from typing import NamedTuple

from tracker.core.arrays import end_of, split_task, step_of, whole_of
from tracker.core.records import ExitFile
from tracker.core.spec import Spec
from tracker.hosts.base import Host
from tracker.hosts.operations import Collect, Outcomes, Read, Write
from tracker.jobfiles import hints, output_patterns, wrapper_env
from tracker.jobfiles.wrapper_env import JobSetup, quote
from tracker.system import limits
from tracker.system.files import encode_text

TOKEN = r"[0-9a-f]{20}"
TASK_TOKEN = rf"{TOKEN}(?:_\d+)?"
"""This pattern also matches the token of a single task, which ends in the task's index."""
TOKEN_PREFIX = "tracker:"
"""This prefix marks a token in free text, such as a job's comment."""
NAME = re.compile(rf"/tracker-({TOKEN})\.sh\b")
"""This pattern finds the token in a wrapper's path.

A job can change its comment, but not that path.
"""

LINK_SUFFIX = ".sh.link"
_RECORD_OUTPUT_PATHS = (
    'command -p readlink -z /proc/$$/fd/1 /proc/$$/fd/2 >"$tracker_exit_files.paths"'
)
_USE_TASK_DIRECTORY = """command -p mkdir -p "$tracker_workdir"
for tracker_name in SLURM_SUBMIT_DIR PBS_O_WORKDIR SGE_O_WORKDIR LS_SUBCWD; do
    [[ -v $tracker_name ]] && export "$tracker_name=$tracker_workdir"
done"""
"""Many scripts begin with `cd` to one of these variables, and must not leave their directory."""
_RUN = re.compile(r"\d{1,5}", re.ASCII)
_LARGEST_RECORD = 2**14
_LARGEST_EXIT_FILE = 4096


def new_token() -> str:
    return os.urandom(10).hex()


@lru_cache(maxsize=64)
def job_directory(state_dir: PurePath, job_id: int) -> PurePath:
    """Return a job's directory in the state folder.

    An array's tasks share that of the first task.
    """
    return state_dir / f"jobs/{job_id // 1000}/{job_id}"


class Launch(Enum):
    """A `Launch` says what the scheduler is given to run."""

    WRAPPER = auto()
    """The wrapper stays beside the job as its parent, and records how it ends."""
    LAUNCHER = auto()
    """A few lines set the job's variables, and then replace themselves with the job."""
    DIRECT = auto()
    """The job's own script is all that runs."""


_BODIES = {
    Launch.WRAPPER: (resources.files("tracker.jobfiles") / "wrapper.sh").read_text(),
    Launch.LAUNCHER: (resources.files("tracker.jobfiles") / "launcher.sh").read_text(),
}
"""These are read at once, so that a running daemon keeps its own when the package is upgraded."""


class SchedulerVariables(NamedTuple):
    """A scheduler tells a job about itself through the environment variables named here."""

    run: str | None = None
    """This variable counts the earlier runs. Without one, the wrapper counts exit files."""
    task: str | None = None
    """This variable holds a task's index. Only a scheduler with native arrays has one."""
    lone_task: str | None = None
    """The wrapper puts a task's index in this variable, if the task was submitted alone."""
    shape: tuple[str | None, str, str] | None = None
    """These variables hold an array's lowest index, the end of its range and its step."""
    name: str | None = None
    """This variable holds the job's name, which a row of a sweep replaces with its own."""
    native_id: str | None = None
    """This variable holds the job's native id, or in a task of a native array that of the array.

    If it is named, the wrapper, and not the scheduler, loads the job's environment and opens its
    output files.
    """
    is_id_of_task: bool = False
    """In a task, `native_id` holds the task's own id. `%A` is then the tracker's id for the array.
    """
    reserved_statuses: tuple[int, ...] = ()
    """These exit statuses tell the scheduler to do something, such as to run the job again.

    The wrapper records such a status in its exit file, and exits with 128 more.
    """

    def for_lone_job(self) -> "SchedulerVariables":
        """Return the variables of a job that is in no native array, although it may be a task."""
        return self._replace(task=None, lone_task=self.task)

    def array_id(self, trackers: int | None) -> str:
        """Return the shell's expression for `%A` in a task of a native array."""
        return str(trackers) if self.is_id_of_task else f"${{{self.native_id}}}"


@dataclass(frozen=True, slots=True)
class AttemptFiles:
    """An `AttemptFiles` locates, writes and reads the files of one attempt."""

    host: Host
    job_id: int
    token: str
    array_id: int | None = None
    index: int | None = None

    @property
    def shared_directory(self) -> PurePath:
        """Return the directory with the wrapper, which all the tasks of an array share."""
        return job_directory(self.host.state_dir, self.array_id or self.job_id)

    @property
    def directory(self) -> PurePath:
        """Return the directory for the files that belong to this job alone."""
        return (
            self.shared_directory if self.index is None else self.shared_directory / str(self.index)
        )

    @property
    def native_index(self) -> int | None:
        """Return the task's index in its submission, which for a row of a sweep may be another."""
        in_token = split_task(self.token)[1]
        return self.index if self.index is None or in_token is None else in_token

    @property
    def output(self) -> str:
        """Return the file name pattern for the output of a job that names no file of its own."""
        is_renumbered = self.native_index != self.index
        return self._output(f"_{self.native_index}") if is_renumbered else self.submitted_output

    @property
    def submitted_output(self) -> str:
        """Return the pattern that gives the scheduler that file, for each task of a submission."""
        return self._output("" if self.index is None else "_%a")

    def _output(self, task: str) -> str:
        return output_patterns.absolute(
            f"output-{whole_of(self.token)}{task}.log", str(self.shared_directory)
        )

    @property
    def wrapper(self) -> PurePath:
        """Return the path of the wrapper or the launcher."""
        return self.shared_directory / f"tracker-{whole_of(self.token)}.sh"

    @property
    def scheduler_log(self) -> PurePath:
        """Return the file for the scheduler's own messages about the attempt."""
        return self.shared_directory / f"scheduler-{whole_of(self.token)}.log"

    @property
    def kept_outputs(self) -> tuple[PurePath, PurePath]:
        """Return where the output and the errors are copied before another attempt begins."""
        return self.directory / f"kept-{self.token}.out", self.directory / f"kept-{self.token}.err"

    @property
    def results(self) -> PurePath:
        """Return the file for what the calls of a Python function returned or raised."""
        return self.directory / f"exit-{self.token}.results"

    @property
    def script_link(self) -> PurePath:
        """Return the path for the link of `script_link`, in which `NAME` finds the token too."""
        return self.shared_directory / f"tracker-{whole_of(self.token)}{LINK_SUFFIX}"

    def write_wrapper(
        self,
        spec: Spec,
        directives: Sequence[str],
        variables: SchedulerVariables,
        tasks: Mapping[int, int] | None = None,
        *,
        stepped_array: str | None = None,
        launch: Launch = Launch.WRAPPER,
        native_indices: Sequence[int] | None = None,
        row_loader: str | None = None,
    ) -> PurePath:
        """Write the wrapper or the launcher, and return its path.

        If the wrapper is for a native array, `tasks` gives the job id for each index, and
        `native_indices` the scheduler's index for each of them, if that may be another. The shell
        code in `row_loader` gives a row of a sweep its own command.
        """
        token, shared = whole_of(self.token), quote(str(self.shared_directory))
        if self.index is None:
            identity = [f"export TRACKER_JOB_ID={self.job_id}"]
            exit_files = f"{shared}/exit-{token}"
        else:
            tasks = tasks or {self.index: self.job_id}
            identity = [
                *self._index_lines(variables.task, list(tasks), list(native_indices or tasks)),
                *self._task_lines(spec, variables, tasks, stepped_array),
            ]
            exit_files = f"{shared}/$TRACKER_ARRAY_INDEX/exit-{token}_$tracker_task"
        values = {
            "command": f"({' '.join(map(quote, spec.argv))})",
            "workdir": quote(spec.workdir) + "/$TRACKER_ARRAY_INDEX" * spec.has_task_directories,
            "exit_files": exit_files,
            "hints": quote(str(hints.path_in(self.host.state_dir))),
            "runs": f'"${{{variables.run}:-0}}"' if variables.run else "",
            "reserved": quote(" ".join(map(str, variables.reserved_statuses))),
            "measured": "1" if spec.require_line else "",
            **self._setup_values(spec, variables),
        }
        setup = [f"tracker_{name}={value}" for name, value in values.items()]
        if spec.has_task_directories:
            setup.append(_USE_TASK_DIRECTORY)
        if spec.calls:
            setup.append('export TRACKER_RESULTS="$tracker_exit_files.results"')
        if row_loader:
            setup.append(row_loader)
        if not variables.native_id and output_patterns.has_unknown_fields(spec.output, spec.error):
            setup.append(_RECORD_OUTPUT_PATHS)
        lines = [
            "#!/bin/bash -p",
            *directives,
            "",
            *identity,
            *setup,
            "",
            limits.EXEC_FUNCTION,
            _BODIES[launch],
        ]
        self.host.do(Write(self.wrapper, encode_text("\n".join(lines)), is_executable=True))
        return self.wrapper

    def write_environment(
        self,
        variables: Mapping[str, str],
        overridden: Collection[str],
        umask: int,
        setup: JobSetup,
        names: SchedulerVariables,
    ) -> None:
        """Write the file from which the wrapper loads the job's variables and umask.

        The umask applies to the output files too.
        """
        text = wrapper_env.setup_code(variables, overridden, umask, setup)
        self.host.do(Write(self._environment(names), encode_text(text)))

    def _environment(self, variables: SchedulerVariables) -> PurePath:
        """Return the file with the job's variables, which the tasks of a native array share."""
        if variables.task and self.index is not None:
            return self.shared_directory / f"environment-{whole_of(self.token)}.sh"
        return self.directory / "environment.sh"

    def _setup_values(self, spec: Spec, variables: SchedulerVariables) -> dict[str, str]:
        """Return the values with which the wrapper loads variables and opens output files."""
        if variables.native_id is None:
            return {"environment": ""}
        own_id, is_native = (
            f"${{{variables.native_id}}}",
            bool(variables.task and self.index is not None),
        )
        task = None if self.index is None else (str(self.array_id), self.index)

        def file_name(pattern: str | None) -> str:
            name, user = spec.name, self.host.user.name
            if not is_native:
                return wrapper_env.file_name(
                    pattern or self.output, name=name, user=user, task=task
                )
            # The default file is named by the scheduler's index, and any other by the task's own.
            index = "$TRACKER_ARRAY_INDEX" if pattern else "$tracker_task"
            late = {"A": variables.array_id(self.array_id), "a": index}
            pattern = pattern or self.submitted_output
            return wrapper_env.file_name(pattern, name=name, user=user, task=None, on_node=late)

        return {
            "id": own_id + "_$tracker_task" * (is_native and not variables.is_id_of_task),
            "environment": quote(str(self._environment(variables))),
            "output": file_name(spec.output),
            "error": file_name(spec.error or spec.output),
            # The default output file is not truncated, so that it keeps every run's output.
            "afresh": "1" if spec.output or spec.error else "",
        }

    def _index_lines(
        self, variable: str | None, indices: list[int], native_indices: list[int]
    ) -> list[str]:
        """Return the shell lines that tell a task its index.

        A task that the scheduler knows by another index is told its own in that variable too, so
        that files which are named by it do not collide with those of another submission.
        """
        native = f"tracker_task={f'${variable}' if variable else self.index}"
        if indices == native_indices:
            return [native, "export TRACKER_ARRAY_INDEX=$tracker_task"]
        table = " ".join(map("[{}]={}".format, native_indices, indices))
        return [
            native,
            f"tracker_indices=({table})",
            "export TRACKER_ARRAY_INDEX=${tracker_indices[tracker_task]}",
            f"export {variable}=$TRACKER_ARRAY_INDEX",
        ]

    def _task_lines(
        self,
        spec: Spec,
        variables: SchedulerVariables,
        tasks: Mapping[int, int],
        stepped: str | None,
    ) -> list[str]:
        """Return the shell lines that tell a task its job id, and about its array.

        Slurm's own variables are left alone if it has the whole array. If only some tasks are
        submitted, as for a retry, they are told about the whole, so that each does the same work.
        """
        shared = quote(str(self.shared_directory))
        count, minimum, maximum = spec.array_shape
        as_written = minimum, end_of(stepped) or maximum, step_of(stepped)
        shape = zip(variables.shape or (), as_written, strict=False)
        missing: dict[str, object] = {}
        is_on_slurm = variables.task == "SLURM_ARRAY_TASK_ID"
        if not is_on_slurm:
            missing |= {"JOB_ID": self.array_id, "TASK_ID": "$TRACKER_ARRAY_INDEX"}
        if not is_on_slurm or len(tasks) < count:
            missing |= {
                "TASK_COUNT": count,
                "TASK_MIN": minimum,
                "TASK_MAX": maximum,
                "TASK_STEP": step_of(stepped),
            }
        return [
            *(f"export SLURM_ARRAY_{name}={value}" for name, value in missing.items()),
            *(f"export {name}={value}" for name, value in shape if name),
            *(f"export {name}=$TRACKER_ARRAY_INDEX" for name in [variables.lone_task] if name),
            f"tracker_ids=({' '.join(f'[{index}]={id_}' for index, id_ in tasks.items())})",
            "export TRACKER_JOB_ID=${tracker_ids[TRACKER_ARRAY_INDEX]}",
            f"command -p mkdir -p {shared}/$TRACKER_ARRAY_INDEX 2>/dev/null",
        ]

    def recorded_outputs(self) -> list[PurePath]:
        """Return the output file and the error file that the latest run had open.

        The list is empty unless the names have unknown fields, and the job has started.
        """
        content = self._read_record(f"exit-{self.token}.paths")
        return [PurePath(os.fsdecode(path)) for path in content.split(b"\0")[:-1]]

    def sizes_before(self, run: int) -> list[int]:
        """Return the sizes that the output and error files had when a run began.

        The list is empty if the wrapper has not recorded them.
        """
        sizes = self._read_record(f"exit-{self.token}-{run}.sizes").split()
        return list(map(int, sizes)) if len(sizes) == 2 and all(map(bytes.isdigit, sizes)) else []

    @property
    def exit_files(self) -> Collect:
        """Return the operation that reads the attempt's exit files, for a batch."""
        return Collect(self.directory, f"exit-{self.token}-*[0-9]", _LARGEST_EXIT_FILE)

    def exits(self, batch: Outcomes | None = None) -> list[ExitFile]:
        """Return the attempt's valid exit files, or raise `OSError` if one cannot be read.

        `batch` has the outcome of `exit_files`, if that has been performed already.
        """
        contents = batch[self.exit_files] if batch else self.host.do(self.exit_files)
        found = []
        for name, content in contents.items():
            if _RUN.fullmatch(run := name.removeprefix(f"exit-{self.token}-")):
                if isinstance(content, OSError):
                    raise content
                found.append(_parse(int(run), content.data))
        return [file for file in found if file]

    def _read_record(self, name: str) -> bytes:
        """Return the content of a small file that the job may have written as it started."""
        try:
            return self.host.do(Read(self.directory / name, _LARGEST_RECORD)).data
        except FileNotFoundError:
            return b""


def _parse(run: int, content: bytes) -> ExitFile | None:
    """Parse the content of an exit file. Return None if it is incomplete or damaged."""
    lines = content.decode(errors="replace").splitlines()
    values = {key: value for key, _, value in (line.partition("=") for line in lines)}
    try:
        status = int(values["status"]) if values["status"] else None
        if not (0 <= (status or 0) <= 255 and all(map(str.isprintable, lines))):
            return None
        return ExitFile(
            run=run,
            started_at=_time(values["started"]),
            written_at=_time(values["written"]),
            host=values["host"] or None,
            status=status,
            killed=bool(values["killed"]),
            signal=values["signal"] or None,
            own_id=values.get("id") or None,
            start_failure=values.get("failure") or None,
        )
    except (KeyError, ValueError, OverflowError, OSError):
        return None


def _time(seconds: str) -> datetime:
    # Bash writes the decimal point as the locale says, which may be a comma.
    return datetime.fromtimestamp(float(seconds.replace(",", ".")), UTC)
