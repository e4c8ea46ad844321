"""What all of a tracker's processes remember about a remote host, in files of the state folder."""

import hashlib
import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from tracker.hosts.ssh.settings import SshSettings
from tracker.system.files import make_private_directory, read_regular, write_private
from tracker.system.processes import host_name


class Memory:
    """A `Memory` names the files about one destination, and keeps small values in them."""

    def __init__(self, state_dir: Path, settings: SshSettings) -> None:
        self.directory = state_dir / "ssh"
        self.name = _digest(settings.host, settings.config_file)
        """The names of the files begin with this."""
        self.name_here = _digest(self.name, host_name())
        """This is for what is true only on this machine, since others may share the folder."""

    def get(self, name: str) -> Any:
        """Return a value, or None if there is none. A file that is damaged has none."""
        try:
            return json.loads(read_regular(self.directory / name))
        except (FileNotFoundError, ValueError):
            return None

    def put(self, name: str, value: object) -> None:
        write_private(self.directory / name, json.dumps(value).encode(), durable=True)

    def forget(self, name: str) -> None:
        (self.directory / name).unlink(missing_ok=True)

    def tracker_id(self) -> str:
        """Return the name that keeps this tracker's remote files apart from those of any other."""
        path = self.directory / "id"
        if not path.exists():
            make_private_directory(self.directory)
            with tempfile.NamedTemporaryFile(dir=self.directory, buffering=0) as draft:
                draft.write(os.urandom(6).hex().encode())
                os.fsync(draft.fileno())
                with suppress(FileExistsError):  # Another process was first.
                    path.hardlink_to(draft.name)
        return read_regular(path).decode().strip()


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:12]
