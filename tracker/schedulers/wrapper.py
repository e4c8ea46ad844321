"""An attempt's files: the wrapper that the scheduler runs, and the exit files that it leaves."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from tracker.core.arrays import whole_of
from tracker.core.evidence import ExitFile
from tracker.core.spec import Spec
from tracker.files import encode_text, write_private
from tracker.schedulers import patterns

TOKEN = r"[0-9a-f]{20}"
NAME = re.compile(rf"/tracker-({TOKEN})\.sh\b")
"""Finds the token in a wrapper's path. No job can change that path, as it can its comment."""

_MOST_RUNS_DIGITS = 5


def new_token() -> str:
    return os.urandom(10).hex()


def folder_of(state_dir: Path, job_id: int) -> Path:
    """An array's tasks share that of the first."""
    return state_dir / "jobs" / str(job_id // 1000) / str(job_id)


@dataclass(frozen=True, slots=True)
class AttemptFiles:
    state_dir: Path
    job_id: int
    token: str
    array_id: int | None = None
    index: int | None = None

    @property
    def home(self) -> Path:
        return folder_of(self.state_dir, self.array_id or self.job_id)

    @property
    def folder(self) -> Path:
        """What is this job's alone."""
        return self.home if self.index is None else self.home / str(self.index)

    @property
    def output(self) -> str:
        """The pattern for the job's output, unless it has its own."""
        task = "" if self.index is None else "_%a"
        return patterns.absolute(f"output-{whole_of(self.token)}{task}.log", str(self.home))

    def write_wrapper(
        self,
        spec: Spec,
        directives: Sequence[str],
        *,
        run_variable: str | None = None,
        task_variable: str | None = None,
        tasks: Mapping[int, int] | None = None,
    ) -> Path:
        """`tasks` has the job id for each index, if the wrapper is to serve a native array."""
        token, home = whole_of(self.token), _quote(str(self.home))
        run = f'"${{{run_variable}:-0}}"' if run_variable else "0"
        if self.index is None:
            identity = [f"export TRACKER_JOB_ID={self.job_id}"]
            exit_file = f"{home}/exit-{token}-{run}"
        else:
            identity = self._as_a_task(spec, task_variable, tasks or {self.index: self.job_id})
            exit_file = f"{home}/$TRACKER_ARRAY_INDEX/exit-{token}_$TRACKER_ARRAY_INDEX-{run}"
        lines = [
            "#!/bin/bash -p",
            *directives,
            "",
            *identity,
            f"tracker_command=({' '.join(map(_quote, spec.argv))})",
            f"tracker_workdir={_quote(spec.workdir)}",
            f"tracker_exit_file={exit_file}",
            "",
            _body(),
        ]
        path = self.home / f"tracker-{token}.sh"
        write_private(path, encode_text("\n".join(lines)))
        return path

    def _as_a_task(self, spec: Spec, variable: str | None, tasks: Mapping[int, int]) -> list[str]:
        """It sees the whole array as Slurm would show it, however few were submitted with it."""
        index = f'"${variable}"' if variable else f"{self.index} SLURM_ARRAY_JOB_ID={self.array_id}"
        shape = zip(("COUNT", "MIN", "MAX"), spec.array_shape, strict=True)
        return [
            f"export TRACKER_ARRAY_INDEX={index}",
            "export SLURM_ARRAY_TASK_ID=$TRACKER_ARRAY_INDEX",
            *(f"export SLURM_ARRAY_TASK_{name}={value}" for name, value in shape),
            f"tracker_ids=({' '.join(f'[{index}]={id_}' for index, id_ in tasks.items())})",
            "export TRACKER_JOB_ID=${tracker_ids[TRACKER_ARRAY_INDEX]}",
            f"command -p mkdir -p {_quote(str(self.home))}/$TRACKER_ARRAY_INDEX 2>/dev/null",
        ]

    def exits(self) -> list[ExitFile]:
        """Raises `OSError` if there is no telling, as when the file system is away."""
        name = re.compile(rf"exit-{self.token}-(\d{{1,{_MOST_RUNS_DIGITS}}})")
        try:
            matches = [(name.fullmatch(path.name), path) for path in self.folder.iterdir()]
        except FileNotFoundError:
            return []
        files = (_parse(int(match[1]), path.read_bytes()) for match, path in matches if match)
        return [file for file in files if file]


@cache
def _body() -> str:
    return Path(__file__).with_suffix(".sh").read_text()


def _quote(word: str) -> str:
    """sbatch refuses a script that holds a CRLF, even inside quotes."""
    return shlex.quote(word).replace("\r", "'$'\\r''")


def _parse(run: int, content: bytes) -> ExitFile | None:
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
        )
    except (KeyError, ValueError, OverflowError, OSError):
        return None


def _time(seconds: str) -> datetime:
    return datetime.fromtimestamp(float(seconds.replace(",", ".")), UTC)  # Bash obeys the locale.
