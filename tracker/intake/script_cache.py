"""This module holds the scripts of a submission from when they are read until they are stored."""

import io
import tempfile
import weakref
from collections.abc import Iterator
from functools import lru_cache

from tracker.core.errors import TrackerError
from tracker.jobfiles.scripts import Script
from tracker.system.files import describe, encode_text

_MAX_BYTES_IN_MEMORY = 16 * 2**20
_PARSED_SCRIPTS = 16


class ScriptCache:
    """Each script is read once, since it may be a pipe. Most of them wait in a temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._by_path: dict[str, tuple[str, str]] = {}
        """This has the name and the digest of the script at each path."""
        self._places: dict[str, tuple[int, int]] = {}
        """This has the offset and the size of the text with each digest."""
        self._load = lru_cache(_PARSED_SCRIPTS)(self._read_back)

    def get(self, path: str) -> Script:
        """Return the script that was at this path at the first call, or raise `InputError`."""
        if path not in self._by_path:
            script = Script.read(path)
            if script.digest not in self._places:
                self._places[script.digest] = self._append(encode_text(script.text))
            self._by_path[path] = (script.name, script.digest)
        return self._load(*self._by_path[path])

    def by_digest(self, name: str, digest: str) -> Script:
        """Return a script that has been read."""
        return self._load(name, digest)

    def __iter__(self) -> Iterator[Script]:
        return (self._load(*key) for key in dict.fromkeys(self._by_path.values()))

    def _append(self, content: bytes) -> tuple[int, int]:
        try:
            return self._file.seek(0, io.SEEK_END), self._file.write(content)
        except OSError as error:
            where = tempfile.gettempdir()
            raise TrackerError(f"cannot keep the scripts in {where}: {describe(error)}") from error

    def _read_back(self, name: str, digest: str) -> Script:
        offset, size = self._places[digest]
        self._file.seek(offset)
        return Script(name, self._file.read(size).decode(errors="surrogateescape"))
