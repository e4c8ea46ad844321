"""This module finds out from the files in the local state folder which submissions were made.

They are the only evidence of what the first release did after a backup, since it kept no journal.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from tracker.core.arrays import of_task
from tracker.core.spec import Spec
from tracker.jobfiles.wrapper import TOKEN, job_directory
from tracker.jobfiles.wrapper_env import quote

_WITH_TOKEN = re.compile(rf"(?:tracker|output)-({TOKEN})\.(?:sh|sh\.link|log)")


class Trace(NamedTuple):
    """What one submission of a job, or of one task, has left in the state folder."""

    job_id: int
    token: str
    at: datetime
    has_started: bool
    wrapper: str
    """This is the wrapper's text. It is empty if the job was launched without one."""
    array_id: int | None = None
    array_index: int | None = None

    def fits(self, spec: Spec) -> bool:
        """Return False if the wrapper runs something else, as one of another database would."""
        command = f"\ntracker_command=({' '.join(map(quote, spec.argv))})\n"
        is_among_rows = spec.sweep_name is not None and "\ntracker_rows=" in self.wrapper
        return not self.wrapper or command in self.wrapper or is_among_rows


def directories_after(state_dir: Path, job_id: int) -> list[int]:
    """Return the ids above this one that have a directory."""
    jobs = state_dir / "jobs"
    thousands = (number for number in _numbers_in(jobs) if number >= job_id // 1000)
    return sorted(id_ for n in thousands for id_ in _numbers_in(jobs / str(n)) if id_ > job_id)


def tokens_in(state_dir: Path, directory_id: int) -> dict[str, Path]:
    """Return each submission's token with its wrapper, or else with another of its files."""
    directory = Path(job_directory(state_dir, directory_id))
    wrappers_last = sorted(_names_in(directory), key=lambda name: name.endswith(".sh"))
    matches = filter(None, map(_WITH_TOKEN.fullmatch, wrappers_last))
    return {match[1]: directory / match[0] for match in matches}


def read(state_dir: Path, directory_id: int) -> list[Trace]:
    """Return the traces of a job, or of all the tasks of an array, with the oldest first."""
    found = (
        trace
        for token, path in tokens_in(state_dir, directory_id).items()
        for trace in _traces_of(directory_id, token, path)
    )
    return sorted(found, key=lambda trace: trace.at)


def environment_files(state_dir: Path) -> list[Path]:
    return list((state_dir / "environments").glob("*.json"))


def written_at(path: Path) -> datetime | None:
    """Return when a file was last written, or None if it is missing."""
    with suppress(OSError):
        return datetime.fromtimestamp(path.lstat().st_mtime, UTC)
    return None


def _traces_of(directory_id: int, token: str, path: Path) -> Iterator[Trace]:
    if (at := written_at(path)) is None:
        return
    text = ""
    if path.suffix == ".sh" and path.is_file():
        with suppress(OSError):
            text = os.fsdecode(path.read_bytes())
    if tasks := _table_in(text, "tracker_ids"):
        native_indices = {index: native for native, index in _table_in(text, "tracker_indices")}
        for index, id_ in tasks:
            own = of_task(token, int(native_indices.get(index, index)))
            has_started = _has_started(path.parent / index, own)
            yield Trace(int(id_), own, at, has_started, text, directory_id, int(index))
    else:
        yield Trace(directory_id, token, at, _has_started(path.parent, token), text)


def _table_in(wrapper: str, name: str) -> list[tuple[str, str]]:
    """Return the keys and values of one of the wrapper's tables of numbers."""
    table = re.search(rf"^{name}=\((.*)\)$", wrapper, re.MULTILINE)
    return re.findall(r"\[(\d+)\]=(\d+)", table[1]) if table else []


def _has_started(directory: Path, token: str) -> bool:
    return any(name.startswith(f"exit-{token}-") for name in _names_in(directory))


def _numbers_in(directory: Path) -> list[int]:
    return [int(name) for name in _names_in(directory) if re.fullmatch(r"[0-9]{1,15}", name)]


def _names_in(directory: Path) -> list[str]:
    try:
        return [path.name for path in directory.iterdir()]
    except OSError:
        return []
