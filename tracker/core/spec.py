"""A spec says what a job runs and which resources it asks for. It changes between attempts."""

import json
from dataclasses import dataclass
from pathlib import PurePath

from tracker.core.serialization import Stored
from tracker.core.transfers import Upload


@dataclass(frozen=True, slots=True, kw_only=True)
class Spec(Stored):
    name: str
    argv: tuple[str, ...]
    """This is the whole command. For a script, it starts with the interpreter."""
    workdir: str
    environment: str
    """This refers to the job's variables, which are kept in a private file."""
    script: str | None = None
    """This is the path of the stored copy of the script."""
    output: str | None = None
    """The output is an absolute path in which sbatch's fields, such as `%j`, are not expanded."""
    error: str | None = None
    export: str | None = None
    cpus: int | None = None
    ntasks: int | None = None
    nodes: int | None = None
    gpus: str | None = None
    memory_mb: int | None = None
    time_seconds: int | None = None
    partition: str | None = None
    account: str | None = None
    scheduler_options: tuple[str, ...] = ()
    realm: str = ""
    prepare: str | None = None
    cleanup: str | None = None
    require_line: tuple[str, ...] = ()
    require_file: tuple[str, ...] = ()
    array_shape: tuple[int, ...] = ()
    """A task has the number of tasks in its whole array, the lowest index and the highest index."""
    sweep_name: str | None = None
    """A row of a table or a grid has the name for an array of such rows, whose own names differ."""
    calls: str | None = None
    """A job that calls a Python function has this directory on its host, with the arguments."""
    upload: tuple[str, ...] = ()
    """These paths on the tracker's machine are put in the work directory before each attempt."""
    upload_digests: tuple[str, ...] = ()
    """Each path has the digest of its snapshot, or `LATE`."""
    download: tuple[str, ...] = ()
    submitted_from: str | None = None
    """This directory is on the tracker's machine. It is known if the job may need it."""
    has_own_directory: bool = False
    """The tracker makes the work directory, and removes it when the job is pruned."""

    @property
    def uploads(self) -> list[tuple[Upload, str]]:
        """Return each upload with the digest of its snapshot."""
        uploads = (Upload.of(path, str(self.submitted_from)) for path in self.upload)
        return list(zip(uploads, self.upload_digests, strict=True))

    @property
    def has_task_directories(self) -> bool:
        """Return whether each task runs in a directory of its own, which is named by its index."""
        return self.has_own_directory and bool(self.array_shape)

    def directory_of(self, index: int | None) -> PurePath:
        """Return where the job runs, or the task with this index."""
        is_below = self.has_task_directories and index is not None
        return PurePath(self.workdir, str(index) if is_below else "")

    @property
    def program(self) -> tuple[str, ...]:
        """Return the interpreter and the script, or nothing if the job has no script."""
        return self.argv[: self.argv.index(self.script) + 1] if self.script else ()

    @property
    def arguments(self) -> tuple[str, ...]:
        """Return the script's arguments, or the whole command if the job has no script."""
        return self.argv[len(self.program) :]

    @property
    def command_as_typed(self) -> tuple[str, ...]:
        """Return the command with the script's name in place of its interpreter and stored path."""
        return (PurePath(self.script).name, *self.arguments) if self.script else self.argv


def sweep_array_key(stored: str) -> object:
    """Return what the stored specs of a sweep's rows must share to be in one native array."""
    spec = json.loads(stored)
    spec["environment"] = spec["environment"].partition(":")[0]
    for name in ("name", "argv", "output", "error", "require_line", "require_file"):
        spec[name] = bool(spec.get(name))
    for name in ("upload", "upload_digests", "download"):
        spec.pop(name, None)
    return repr(sorted(spec.items()))
