"""This module reads a site's app.cfg, old or new, and converts its values to the tracker's terms.

Values that the tracker does not need are not checked.
"""

import configparser
import os
import re
import shlex
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Literal, NoReturn, cast, get_args

from tracker.core.errors import InputError
from tracker.core.validation import suggest
from tracker.schedulers.slurm.job_fields import JobFields
from tracker.sources.eessi import ini, templates
from tracker.sources.eessi.interpolation import value_of
from tracker.sources.eessi.templates import TEMPLATES, Templates
from tracker.system.file_processes import read_at_most

Handover = Literal["hold_release", "delayed_begin"]

_DEFAULT_POLL_SECONDS = 60
_OLD_NAMES = {"awaits_launch": "awaits_lauch"}
_COMMANDS = {"squeue": "poll_command", "scontrol": "scontrol_command"}
_ESCAPE_OR_FIELD = re.compile(r"%%|%\((?P<name>\w+)\)(?P<form>-?\d{0,3}(?:\.\d{1,3})?s)?")
_NOT_IN_A_WORD = re.compile(r"[^\w,.:=+@/-]", re.ASCII)
_NEEDS_A_SHELL = re.compile(r"[$`;&|<>~\n]|^\w+=")
_CLUSTERS = re.compile(r"(?<!\S)(?:--clusters?[= ]|-M) *(\S+)")


class AppCfg:
    """This class reads the bot's app.cfg. Its methods raise `InputError` for an invalid value."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            content = read_at_most(path, ini.LARGEST)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        self._parser = ini.parse(path, content, interpolated=True)
        if not self._parser.has_section("job_manager"):
            raise InputError(f"{path} has no [job_manager], so it is not the bot's app.cfg")

    def job_name(self) -> str | None:
        return self._get("buildenv", "job_name")

    def handover(self) -> Handover | None:
        where, choices = ("buildenv", "job_handover_protocol"), get_args(Handover)
        if (word := self._get(*where)) and word not in choices:
            self._refuse(*where, f"{word!r} is not known; {suggest(word, choices)}")
        return cast(Handover | None, word)

    def job_ids_dir(self) -> str | None:
        return self._path("job_manager", "job_ids_dir")

    def poll_interval(self) -> timedelta:
        text = self._get("job_manager", "poll_interval") or "0"
        if not re.fullmatch(r"[+-]?\d{1,8}", text, re.ASCII):
            self._refuse("job_manager", "poll_interval", f"{text!r} is not a number of seconds")
        return timedelta(seconds=int(text) if int(text) > 0 else _DEFAULT_POLL_SECONDS)

    def app(self) -> dict[str, str]:
        """Return the GitHub App's credentials, in the form of the `github` reporter's settings."""
        found = {key: self._get("github", key) for key in ("app_id", "installation_id")}
        found["private_key"] = self._path("github", "private_key")
        for key, value in found.items():
            if value is None:
                self._refuse("github", key, "it is required, unless the source names a `reporter`")
        found["private_key_file"] = found.pop("private_key")
        return cast(dict[str, str], found)

    def templates(self) -> Templates:
        found = {}
        for name, (section, _) in TEMPLATES.items():
            key = name if self._get(section, name) else _OLD_NAMES.get(name, name)
            if text := self._get(section, key):
                try:
                    templates.check(name, text)
                except ValueError as error:
                    self._refuse(section, key, str(error))
                found[name] = text
        return Templates(found)

    def slurm_cluster(self) -> str | None:
        """Return the Slurm cluster that `poll_command` names, or None for the default one."""
        named = _CLUSTERS.search(self._get("job_manager", "poll_command") or "")
        if named and (named[1] == "all" or "," in named[1]):
            remedy = "give each its own [clusters] table, with `commands`, and its own source"
            self._refuse("job_manager", "poll_command", f"it asks several clusters; {remedy}")
        return named[1] if named else None

    def command(self, program: str, slurm_cluster: str | None) -> tuple[str, ...] | None:
        """Return the site's argument list for a Slurm program.

        Return None if app.cfg gives none, or one that differs from job to job.
        """
        if (key := _COMMANDS.get(program)) is None or not (text := self._get("job_manager", key)):
            return None
        if program == "scontrol":
            if self.scontrol_for_job(slurm_cluster):
                return None
            text = _fill_in(text, {"cluster": slurm_cluster or ""})
        elif self._fields_in(key):
            self._refuse("job_manager", key, "only scontrol_command can have placeholders")
        return self._argv(program, text)

    def scontrol_for_job(
        self, slurm_cluster: str | None
    ) -> Callable[[JobFields], tuple[str, ...]] | None:
        """Return a function that fills in `scontrol_command`, if that depends on the job."""
        key = _COMMANDS["scontrol"]
        if not self._fields_in(key) - ({"cluster"} if slurm_cluster else set()):
            return None
        text = str(self._get("job_manager", key))

        def for_job(job: JobFields) -> tuple[str, ...]:
            return self._argv("scontrol", _fill_in(text, job._asdict()))

        for_job(JobFields._make(JobFields._fields))  # This finds a fault before any job does.
        return for_job

    def _fields_in(self, key: str) -> set[str]:
        """Return the names of a command's placeholders, and refuse any that the bot would."""
        found = _ESCAPE_OR_FIELD.finditer(self._get("job_manager", key) or "")
        fields = [field for field in found if field["name"]]
        for field in fields:
            if (name := field["name"]) not in JobFields._fields:
                hint = suggest(name, JobFields._fields)
                self._refuse("job_manager", key, f"there is no placeholder {name!r}; {hint}")
            if not field["form"]:
                self._refuse("job_manager", key, f"write the placeholder as %%({name})s")
        return {field["name"] for field in fields}

    def _argv(self, program: str, text: str) -> tuple[str, ...]:
        """Return the argument list for a command line.

        The bot runs its commands through a shell. The tracker does so only if a command needs one.
        """
        key = _COMMANDS[program]
        try:
            first, *rest = shlex.split(text)
        except ValueError:
            self._refuse("job_manager", key, "it is not a command; is a quote not closed?")
        if _NEEDS_A_SHELL.search(text):
            return ("/bin/sh", "-c", f'{text} "$@"', program)
        return (str(self.path.parent / first) if "/" in first else first, *rest)

    def _path(self, section: str, key: str) -> str | None:
        """Return a path, with `~` and variables expanded unless the literal path exists.

        The bot takes `$HOME/jobs` literally, so it may have made a directory that is named `$HOME`.
        """
        if (text := self._get(section, key)) is None:
            return None
        if not text.isprintable() or len(text) > 1000:
            self._refuse(section, key, "it must be the path of a file, on one line")
        literal = self.path.parent / text
        expanded = self.path.parent / os.path.expandvars(os.path.expanduser(text))  # noqa: PTH111
        return str(literal if literal == expanded or os.path.lexists(literal) else expanded)

    def _get(self, section: str, key: str) -> str | None:
        try:
            value_of(self._parser, section, key)  # The parser itself has no limit on the length.
            return self._parser.get(section, key, fallback="").strip() or None
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        except configparser.InterpolationError:
            self._refuse(section, key, "write each % as %%")

    def _refuse(self, section: str, key: str, problem: str) -> NoReturn:
        raise InputError(f"{self.path}: [{section}] {key}: {problem}") from None


def _fill_in(command: str, values: Mapping[str, str]) -> str:
    """Fill in a command's placeholders, and unescape its `%%` a second time, as the bot does.

    Each value is made one plain word, because a shell may read the command.
    """
    words = {name: _NOT_IN_A_WORD.sub("_", value) for name, value in values.items()}
    return _ESCAPE_OR_FIELD.sub(lambda found: found[0] % words, command)
