"""This module reads job scripts.

A copy is kept when a job is created, so later edits to the script do not affect the job.
"""

import hashlib
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from tracker.core.errors import InputError
from tracker.system.files import decode_text, encode_text, write_private

LARGEST = 4 * 2**20
"""The maximum size of a script, in bytes, is the same as Slurm's default limit."""


def revision_of(path: str) -> str | None:
    """Return a value that changes when the file is written or replaced, or None if it is gone."""
    try:
        # Opening the file makes a network file system fetch its attributes anew.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    return f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"


@dataclass(frozen=True)
class Script:
    name: str
    text: str

    @classmethod
    def read(cls, given: str) -> Self:
        """Read the script at this path. Raise `InputError` if the file is not a usable script."""
        path = Path(given)
        try:
            with path.open("rb") as file:
                content = file.read(LARGEST + 1)
            text = decode_text(content, errors="surrogateescape")
        except FileNotFoundError:
            hint = "" if "/" in given or "." in given else f"; to run a program, write `-- {given}`"
            raise InputError(f"the script {given} does not exist{hint}") from None
        except OSError as error:
            raise InputError(f"cannot read the script {given}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise InputError(f"the script {given} is not text") from None
        if "\0" in text:
            raise InputError(f"{given} is not a script; to run a program, write `-- {given}`")
        if len(content) > LARGEST:
            raise InputError(f"the script {given} is larger than {LARGEST >> 20} MB")
        if not text.strip():
            raise InputError(f"the script {given} is empty")
        return cls(path.name, text)

    @cached_property
    def interpreter(self) -> tuple[str, ...]:
        """Return the interpreter and its argument, reading the `#!` line as the kernel does.

        The wrapper runs the interpreter itself, so that scripts work on `noexec` mounts. Unlike the
        kernel, this allows white space before the `#!`, as a script in an indented string has.
        """
        match = re.match(r"\s*#![ \t]*(\S+)[ \t]*(.*?)[ \t]*$", self.text, re.MULTILINE)
        return tuple(filter(None, match.groups())) if match else ("/bin/bash",)

    @property
    def is_executable_as_is(self) -> bool:
        """Return whether the first line names an interpreter by its full path."""
        return re.match(r"#![ \t]*/", self.text) is not None

    @cached_property
    def directives(self) -> tuple[str, ...]:
        """Return the comment lines before the first command, where schedulers look for options."""
        lines = []
        for line in self.text.split("\n"):
            if line.strip() and not line.lstrip().startswith("#"):
                break
            if line.startswith("#") and not line.startswith("#!"):
                lines.append(line.rstrip("\r"))
        return tuple(lines)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(encode_text(self.text)).hexdigest()[:32]

    def home(self, state_dir: Path) -> Path:
        """Return the path of the script's copy, which all jobs with the same script share."""
        return state_dir / "scripts" / self.digest / self.name

    def keep(self, state_dir: Path) -> None:
        """Store a copy of the script in the state folder, unless it is already there."""
        home = self.home(state_dir)
        if home.exists():
            home.touch()  # A recent modification time keeps `prune` from removing the copy.
        else:
            write_private(home, encode_text(self.text), durable=True)
            home.chmod(0o700)  # A script may run itself again, as in `srun "$0" worker`.
