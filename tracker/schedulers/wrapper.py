"""An attempt's files: the wrapper that the scheduler runs, and the exit files that it leaves."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from tracker.core.evidence import ExitFile
from tracker.core.spec import Spec
from tracker.files import encode_text, write_private

TOKEN = r"[0-9a-f]{20}"
NAME = re.compile(rf"/tracker-({TOKEN})\.sh\b")
"""Finds the token in a wrapper's path. No job can change that path, as it can its comment."""

_MOST_RUNS_DIGITS = 5


def new_token() -> str:
    return os.urandom(10).hex()


@dataclass(frozen=True, slots=True)
class AttemptFiles:
    state_dir: Path
    job_id: int
    token: str

    @property
    def folder(self) -> Path:
        return self.state_dir / "jobs" / str(self.job_id // 1000) / str(self.job_id)

    @property
    def output(self) -> Path:
        """Where the job's output goes, unless it says otherwise."""
        return self.folder / f"output-{self.token}.log"

    def write_wrapper(
        self, spec: Spec, directives: Sequence[str], run_variable: str | None
    ) -> Path:
        run = f'"${{{run_variable}:-0}}"' if run_variable else "0"
        lines = [
            "#!/bin/bash -p",
            *directives,
            "",
            f"export TRACKER_JOB_ID={self.job_id}",
            f"tracker_command=({' '.join(map(_quote, spec.argv))})",
            f"tracker_workdir={_quote(spec.workdir)}",
            f"tracker_exit_file={_quote(str(self.folder / f'exit-{self.token}-'))}{run}",
            "",
            _body(),
        ]
        path = self.folder / f"tracker-{self.token}.sh"
        write_private(path, encode_text("\n".join(lines)))
        return path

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
        )
    except (KeyError, ValueError, OverflowError, OSError):
        return None


def _time(seconds: str) -> datetime:
    return datetime.fromtimestamp(float(seconds.replace(",", ".")), UTC)  # Bash obeys the locale.
