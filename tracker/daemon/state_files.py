"""Notices that the state folder or the SQLite file has been deleted, or replaced by another.

A process keeps a deleted database open, so it would go on working where nobody can see it.
"""

import os
from contextlib import suppress
from pathlib import Path

from tracker.config import Config
from tracker.core.errors import TrackerError
from tracker.system import log


class StateFiles:
    """Holds on to the state folder and the SQLite file, so that their inodes cannot be reused."""

    def __init__(self, config: Config) -> None:
        paths = [path for path in (config.state_dir, config.database) if isinstance(path, Path)]
        self._descriptors: dict[Path, int | None] = dict.fromkeys(paths)
        for path in paths:
            with suppress(FileNotFoundError):
                # Closing any other kind of descriptor would drop SQLite's locks on the file.
                self._descriptors[path] = os.open(path, os.O_PATH)

    def missing(self) -> Path | None:
        """Return a path that no longer leads to what it did, or None if they all do."""
        for path, descriptor in self._descriptors.items():
            try:
                if descriptor is None or not os.path.samestat(path.stat(), os.fstat(descriptor)):
                    return path
            except (FileNotFoundError, NotADirectoryError):
                return path
            except OSError:
                continue  # A file system that fails just now may still have it.
        return None

    def require(self) -> None:
        if path := self.missing():
            log.warning("state_deleted", path=path)
            raise TrackerError(f"{path} has been deleted or replaced, so this process cannot go on")

    def close(self) -> None:
        for descriptor in self._descriptors.values():
            if descriptor is not None:
                os.close(descriptor)
