"""This module reads a site's app.cfg, old or new, and converts its values to the tracker's terms.

Values that the tracker does not need are not checked.
"""

import configparser
import os
import re
import shlex
from datetime import timedelta
from pathlib import Path
from typing import Literal, NoReturn, cast, get_args

from tracker.core.errors import InputError
from tracker.core.validation import suggest
from tracker.sources.eessi import ini, templates
from tracker.sources.eessi.templates import TEMPLATES, Templates

Handover = Literal["hold_release", "delayed_begin"]

_DEFAULT_POLL_SECONDS = 60
_OLD_NAMES = {"awaits_launch": "awaits_lauch"}
_COMMANDS = {"squeue": "poll_command", "scontrol": "scontrol_command"}
_NEEDS_A_SHELL = re.compile(r"[$`;&|<>~\n]|^\w+=")
_CLUSTERS = re.compile(r"(?<!\S)(?:--clusters?[= ]|-M) *(\S+)")
_CLUSTER_FIELD = "%(cluster)s"


class AppCfg:
    """This class reads the bot's app.cfg. Its methods raise `InputError` for an invalid value."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._parser = ini.read(path, interpolated=True)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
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
        """Return the site's argument list for a Slurm program, or None if app.cfg gives none.

        The bot runs its commands through a shell. The tracker does so only if a command needs one.
        """
        if (key := _COMMANDS.get(program)) is None or not (text := self._get("job_manager", key)):
            return None
        if slurm_cluster:
            text = text.replace(_CLUSTER_FIELD, slurm_cluster)
        else:
            text = _CLUSTERS.sub(lambda flag: "" if flag[1] == _CLUSTER_FIELD else flag[0], text)
        if field := re.search(r"%\(\w+\)s", text):
            remedy = f"set the cluster's commands.{program}"
            self._refuse("job_manager", key, f"{field[0]} cannot be filled in; {remedy}")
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
        return str(literal if os.path.lexists(literal) else expanded)

    def _get(self, section: str, key: str) -> str | None:
        try:
            return self._parser.get(section, key, fallback="").strip() or None
        except configparser.InterpolationError:
            self._refuse(section, key, "write each % as %%")

    def _refuse(self, section: str, key: str, problem: str) -> NoReturn:
        raise InputError(f"{self.path}: [{section}] {key}: {problem}") from None
