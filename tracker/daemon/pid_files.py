"""Notes each daemon's process in a file, so that it can be stopped whatever else is broken.

The files lie outside the state folder, and can be found without the database or valid settings.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tracker.config import Config, SettingsFile, records_directory
from tracker.system.files import read_regular, write_private
from tracker.system.processes import Process, host_name


@contextmanager
def noting_this_process(config: Config) -> Iterator[None]:
    file = records_directory() / "daemons" / f"{host_name()}-{os.getpid()}"
    record = {"process": Process.of(os.getpid()), "keys": [config.origin.key, _key_of(config)]}
    with suppress(OSError):  # Without the file, `tracker stop` asks the database.
        write_private(file, json.dumps(record).encode())
    try:
        yield
    finally:
        with suppress(OSError):
            file.unlink()


def find(origin: SettingsFile, config: Config | None) -> list[Process]:
    """Return this host's daemons that were started with this file, or that use this database.

    The files of daemons that have died are deleted.
    """
    keys, found = {origin.key, config and _key_of(config)}, []
    with suppress(OSError):
        for file in sorted((records_directory() / "daemons").iterdir()):
            with suppress(OSError, ValueError, TypeError, KeyError):
                record = json.loads(read_regular(file))
                process = Process(*record["process"])
                if process.is_dead:
                    file.unlink()
                elif process.is_here and keys.intersection(record["keys"]):
                    found.append(process)
    return found


def _key_of(config: Config) -> str:
    return hashlib.sha256(os.fsencode(config.database)).hexdigest()
