"""Notices that the settings file has changed, and builds a context with the new settings."""

import os
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from tracker import config as settings
from tracker.config import Config, SettingsFile
from tracker.context import Components, Context
from tracker.core.errors import InputError, TrackerError
from tracker.core.settings_problem import SettingsProblem
from tracker.system import log

SETTLE_SECONDS = 0.25
"""A changed file is used once it has stayed the same this long, so that none is half written."""
_MAX_READS = 20
_RETRY_AFTER = timedelta(seconds=10)
"""Settings that did not load are tried again, since the fault may lie in a file that they name."""


class _Reading(NamedTuple):
    """What was found in the files at one moment."""

    text: str | None
    error: str | None
    other_files: tuple[tuple[int, int, int] | None, ...]
    """The inode, size and time of each file from which a source takes settings."""


def bad_settings(error: str) -> SettingsProblem:
    words = "the settings do not load, so the old ones stay in effect"
    return SettingsProblem("bad_settings", words, "fix the file; no restart is needed", error)


def no_settings_error(origin: SettingsFile, text: str | None) -> InputError:
    """Describe a file that has lost its settings, as one does while it is being written."""
    return InputError(
        f"{origin.path} is {'gone' if text is None else 'empty'}; put the settings back, or stop "
        "the daemon to go on without any"
    )


class SettingsWatch:
    """A watch keeps a context up to date with its settings file. Any thread may use it.

    All its contexts share one database. Whoever uses them closes their components.

    A command that waits for jobs gives their clusters as `needed`. It then ignores settings that
    lack those clusters or name another database, because a script may reuse one file for many jobs.
    """

    def __init__(
        self, context: Context, *, needed: Collection[str] | None = None, is_daemon: bool = False
    ) -> None:
        self.context = self._watched(context)
        self.problem: SettingsProblem | None = None
        """This says why the context's settings are not those in the file."""
        self._first = context.config
        self._needed = needed
        self._is_daemon = is_daemon
        self._lock = threading.Lock()
        self._seen = self._in_effect = _Reading(context.config.text, None, self._other_files())
        self._tried_at = context.now()
        self._is_a_stream = _is_a_stream(context.config.origin.path)

    def refresh(self) -> Context:
        """Take up the file if it has changed, and return the context that is in effect.

        The file's content is compared and not its time, which NFS caches for up to a minute.
        """
        with self._lock:
            if self._is_a_stream:
                return self.context
            if (reading := self._read()) != self._seen:
                self._take_up(self._settled(reading))
            elif self.problem and abs(self.context.now() - self._tried_at) > _RETRY_AFTER:
                self._take_up(reading)
            return self.context

    def _read(self) -> _Reading:
        origin, had_settings = self._first.origin, self.context.config.text
        try:
            if _is_a_stream(origin.path):
                raise InputError(f"{origin.path} is not a regular file")
            text = origin.read()
            if had_settings and not text:
                raise no_settings_error(origin, text)
        except InputError as error:
            return _Reading(None, str(error), ())
        return _Reading(text, None, self._other_files())

    def _other_files(self) -> tuple[tuple[int, int, int] | None, ...]:
        sources = self.context.sources.values()
        return tuple(_version_of(file) for source in sources for file in source.settings_files())

    def _settled(self, reading: _Reading) -> _Reading:
        for _ in range(_MAX_READS):
            time.sleep(SETTLE_SECONDS)
            earlier, reading = reading, self._read()
            if reading == earlier:
                break
        return reading

    def _take_up(self, reading: _Reading) -> None:
        self._seen, self._tried_at = reading, self.context.now()
        problem: SettingsProblem | None
        try:
            problem = bad_settings(reading.error) if reading.error else self._load(reading)
        except TrackerError as error:
            problem = bad_settings(str(error))
        except Exception as error:  # A plugin's fault must not end the process.
            problem = bad_settings(repr(error))
        if problem and problem != self.problem:
            log.warning(problem.cause, error=problem.explanation, next_step=problem.next_step)
        self.problem = problem

    def _load(self, reading: _Reading) -> SettingsProblem | None:
        """Replace the context if the settings differ, and return what needs a restart."""
        first, old = self._first, self.context
        wanted = settings.parse(first.origin, reading.text)
        config = replace(wanted, state_dir=first.state_dir, database=first.database)
        if self._needed is not None and config != wanted:
            return None
        if config != old.config or reading.other_files != self._in_effect.other_files:
            new = Context(config, old.database, Components(config, old.now).checked(), old.now)
            if not all(name in new.clusters for name in self._needed or ()):
                new.components.close()
                return None
            self.context = self._watched(new)
            if len(other_files := self._other_files()) != len(reading.other_files):
                reading = reading._replace(other_files=other_files)
            self._seen = self._in_effect = reading
            log.info("settings_reloaded", file=config.file)
        return _restart_needed(first, wanted, is_daemon=self._is_daemon)

    def _watched(self, context: Context) -> Context:
        return replace(context, is_outdated=lambda: self.refresh().config is not context.config)


def _restart_needed(first: Config, wanted: Config, *, is_daemon: bool) -> SettingsProblem | None:
    """Describe the changes that a running process cannot take up."""
    fixed = ("state_dir", "database", "log_file") if is_daemon else ("state_dir", "database")
    changed = [name for name in fixed if getattr(first, name) != getattr(wanted, name)]
    if is_daemon:
        unset = {*_unset_variables(wanted)} - {*_unset_variables(first)}
        changed += sorted(name for name, _ in unset)
    if not changed:
        return None
    return SettingsProblem(
        "needs_restart",
        f"the change to {' and '.join(changed)} needs a restart",
        "restart the daemon, and `tracker serve` if it runs; or undo the change",
    )


def _unset_variables(config: Config) -> Iterator[tuple[str, str]]:
    """Yield each setting that names a variable which this process lacks, with that variable."""
    for section, tables in (("sources", config.sources), ("reporters", config.reporters)):
        for name, table in tables.items():
            yield from _unset_in(f"{section}.{name}", table)


def _unset_in(place: str, table: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if key.endswith("_env") and str(value) not in os.environ:
            yield f"{place}.{key}", str(value)
        elif key == "profiles" and isinstance(value, dict):
            for name, profile in value.items():
                if isinstance(profile, dict):
                    yield from _unset_in(f"{place}.{key}.{name}", profile)


def _is_a_stream(path: Path) -> bool:
    """Return whether the path is a pipe or a device, which may block, and can be read only once."""
    return os.path.exists(path) and not os.path.isfile(path)  # noqa: PTH110, PTH113 (Path may raise)


def _version_of(file: Path) -> tuple[int, int, int] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
