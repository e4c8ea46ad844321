"""This module reads job scripts.

A copy is kept when a job is created, so later edits to the script do not affect the job.
"""

import errno
import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import Self

from tracker.core.errors import InputError
from tracker.hosts.base import Host
from tracker.hosts.operations import Read
from tracker.system.files import decode_text, encode_text, open_regular, write_private

LARGEST = 4 * 2**20
"""The maximum size of a script, in bytes, is the same as Slurm's default limit."""


def stored_copy(state_dir: PurePath, script: str) -> PurePath:
    """Return the path in the state folder of the script that a spec names.

    The spec has its path on the cluster's host, which may have a state folder of its own.
    """
    return state_dir.joinpath("scripts", *PurePath(script).parts[-2:])


def read_copy(host: Host, script: str) -> "Script":
    """Return the script that a spec names, from the tracker's own machine, or raise `OSError`."""
    path = stored_copy(host.state_dir, script)
    # Text that was saved as UTF-16 can be longer as UTF-8.
    return Script.of_copy(path, host.do(Read(path, 2 * LARGEST)).data)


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

    @classmethod
    def of_copy(cls, path: PurePath, content: bytes) -> Self:
        """Return the script that `keep` stored at this path. Raise `OSError` if it has changed."""
        script = cls(path.name, content.decode(errors="surrogateescape"))
        if script.digest != path.parent.name:
            raise OSError(errno.EIO, "It is not the script that was submitted", str(path))
        return script

    @cached_property
    def interpreter(self) -> tuple[str, ...]:
        """Return the interpreter and its argument, reading the `#!` line as the kernel does.

        The wrapper runs the interpreter itself, so that scripts work on `noexec` mounts. Unlike the
        kernel, this allows white space before the `#!`, as a script in an indented string has.
        """
        match = re.match(r"\s*#![ \t]*(\S+)(.*)", self.text)
        return tuple(filter(None, (match[1], match[2].strip(" \t")))) if match else ("/bin/bash",)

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

    def home(self, state_dir: PurePath) -> PurePath:
        """Return the path of the script's copy, which all jobs with the same script share."""
        return state_dir / "scripts" / self.digest / self.name

    def keep(self, state_dir: Path) -> None:
        """Store a copy of the script in the state folder, unless it is already there."""
        home = Path(self.home(state_dir))
        if self._is_at(home):
            home.touch()  # A recent modification time keeps `prune` from removing the copy.
        else:
            write_private(home, encode_text(self.text), durable=True)
            home.chmod(0o700)  # A script may run itself again, as in `srun "$0" worker`.

    def _is_at(self, path: Path) -> bool:
        with suppress(OSError), open_regular(path) as file:
            return file.read() == encode_text(self.text)
        return False
