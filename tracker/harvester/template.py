"""This module fills in a queue's template as Harvester's own submitter for the scheduler does."""

import math
import os
import re
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from tracker import TrackerError
from tracker.harvester import log_files
from tracker.harvester.plugin import Worker, number
from tracker.harvester.worker_jobs import access_point

_LARGEST = 4 * 2**20
_MEGABYTE = 2**20
_HARVESTERS_SETTINGS = "pandaharvester.harvesterconfig.harvester_config"
_PASSED_ON = ("tokenDir", "tokenName", "tokenOrigin", "submitMode")
_COMMENT_LINE = re.compile(r"^#.*\n?", re.MULTILINE)


class _Missing(NamedTuple):
    """This stands for the value of a placeholder whose setting the queue does not have."""

    setting: str


class _Placeholders(dict[str, object]):
    """These values fill a template. `str.format_map` looks each one up when it is needed."""

    def __init__(self, values: Mapping[str, object], text: str, *, keeps_unknown: bool) -> None:
        super().__init__(values)
        self._text, self._keeps_unknown = text, keeps_unknown

    def __getitem__(self, name: str) -> object:
        value = self.get(name)
        if name in self and not isinstance(value, _Missing):
            return value
        is_a_shell_variable = f"${{{name}}}" in self._text
        if is_a_shell_variable or (self._keeps_unknown and name not in self):
            return f"{{{name}}}"
        if isinstance(value, _Missing):
            raise TrackerError(f"the template's {{{name}}} needs the setting {value.setting}")
        raise TrackerError(f"the template has the unknown placeholder {{{name}}}")


class Template:
    """A template makes the batch scripts for one queue."""

    def __init__(self, settings: Mapping[str, Any], scheduler: str) -> None:
        """Read the file that the settings name. Raise `TrackerError` if it cannot be used."""
        self._settings, self._scheduler = settings, scheduler
        self._text = _read(settings.get("templateFile"))
        if scheduler == "htcondor" and not self._text.startswith("#!"):
            self._text = _COMMENT_LINE.sub("", self._text)  # Braces in a comment need no escape.
        self._hour = f"{datetime.now(UTC):%y-%m-%d_%H}"

    def set_cores(self, worker: Worker) -> None:
        """Give the worker the queue's number of cores, unless workers choose their own."""
        if (cores := self._number("nCore")) > 0 and not self._sizes_dynamically:
            worker.nCore = cores

    def script_path(self, worker: Worker) -> Path:
        suffix = "sdf" if self._scheduler == "htcondor" else "sh"
        return access_point(worker) / f"{worker.workerID}_submit.{suffix}"

    def make_log_directory(self) -> None:
        """Make this hour's directory, if the template has HTCondor's `{logSubdir}`."""
        if "{logSubdir}" in self._text and (log_dir := self._settings.get("logDir")):
            try:
                Path(str(log_dir), self._hour).mkdir(exist_ok=True)
            except OSError as error:
                raise TrackerError(f"cannot make {error.filename}: {error.strerror}") from None

    def fill(self, worker: Worker) -> str:
        """Return the worker's batch script. Raise `TrackerError` if the template is wrong."""
        values = self._names(worker) | self._sizes(worker)
        if self._scheduler == "pbs":
            values |= self._pbs_values(worker)
        elif self._scheduler == "htcondor":
            values |= self._htcondor_values(worker)
        # The script may name its output file, whose address is a placeholder too.
        draft = self._format(values | {"gtag": "unknown"})
        return self._format(
            values | {"gtag": self.log_files(worker, draft).get("stdout", "unknown")}
        )

    def log_files(self, worker: Worker, script: str) -> dict[str, str]:
        return log_files.addresses(self._settings, self._scheduler, worker, script)

    def _format(self, values: Mapping[str, object]) -> str:
        placeholders = _Placeholders(values, self._text, keeps_unknown=self._scheduler == "slurm")
        try:
            return self._text.format_map(placeholders)
        except (ValueError, LookupError, AttributeError, TypeError) as error:
            hint = "write {{ and }} for braces that are not a placeholder's"
            raise TrackerError(f"the template cannot be filled in ({error}); {hint}") from None

    @property
    def _sizes_dynamically(self) -> bool:
        return self._scheduler == "pbs" and self._settings.get("dynamicSizing") is True

    def _names(self, worker: Worker) -> dict[str, object]:
        settings, log_dir = self._settings, self._settings.get("logDir")
        return {
            "accessPoint": worker.get_access_point(),
            "workerID": worker.workerID,
            "harvesterID": self._setting("harvesterID", _harvester_id()),
            "computingSite": getattr(worker, "computingSite", None),
            "jobType": getattr(worker, "jobType", None),
            "pandaQueueName": self._setting("queueName"),
            "localQueueName": self._setting("localQueueName", "grid"),
            "logDir": self._setting("logDir"),
            "logSubDir": Path(str(log_dir), self._hour) if log_dir else _Missing("logDir"),
            **{name: settings[name] for name in _PASSED_ON if name in settings},
        }

    def _sizes(self, worker: Worker) -> dict[str, object]:
        per_node = self._number("nCorePerNode", 1) or self._number("nCore") or 1
        cores, factor = getattr(worker, "nCore", None) or per_node, self._core_factor(worker)
        if self._scheduler == "cobalt":
            nodes = cores // per_node
        else:
            nodes = self._number("nNode") or math.ceil(cores / per_node)
        megabytes = max(getattr(worker, "minRamCount", None) or 0, cores)
        seconds = getattr(worker, "maxWalltime", None) or 0
        return {
            "nCorePerNode": per_node,
            "nCoreTotal": cores * factor,
            "nCoreFactor": factor,
            "nNode": nodes,
            "requestRam": megabytes * factor,
            "requestRamBytes": megabytes * _MEGABYTE * factor,
            "requestRamPerCore": math.ceil(megabytes / cores),
            "requestRamBytesPerCore": math.ceil(megabytes * _MEGABYTE / cores),
            "requestDisk": (getattr(worker, "maxDiskCount", None) or 0) * 1024 or 1,
            "requestWalltime": seconds,
            "requestWalltimeMinute": math.ceil(seconds / 60),
            "requestCputime": seconds * cores,
            "requestCputimeMinute": math.ceil(seconds * cores / 60),
        }

    def _pbs_values(self, worker: Worker) -> dict[str, object]:
        seconds = self._number("maxWalltime")
        if self._sizes_dynamically:
            seconds = getattr(worker, "maxWalltime", None) or 0
        missing = _Missing("maxWalltime")
        return {
            "localQueue": self._setting("localQueue"),
            "projectName": self._setting("projectName"),
            "walltime": _as_clock_time(seconds) if seconds else missing,
            "yodaWallClockLimit": seconds / 60 if seconds else missing,
        }

    def _htcondor_values(self, worker: Worker) -> dict[str, object]:
        return {
            "sdfPath": self.script_path(worker),
            "logSubdir": self._hour,
            "executableFile": self._setting("executableFile"),
            "x509UserProxy": self._setting("x509UserProxy", os.environ.get("X509_USER_PROXY")),
            "ioIntensity": getattr(worker, "ioIntensity", None) or 0,
        }

    def _core_factor(self, worker: Worker) -> int:
        """Return `nCoreFactor`, which is a number, or a table by job type and resource type."""
        factors = self._settings.get("nCoreFactor")
        if not isinstance(factors, Mapping):
            return max(self._number("nCoreFactor"), 1)
        by_resource_type = factors.get(getattr(worker, "jobType", None), {})
        return int(by_resource_type.get(getattr(worker, "resourceType", None), 1))

    def _setting(self, name: str, default: object = None) -> object:
        return self._settings.get(name) or default or _Missing(name)

    def _number(self, name: str, default: int = 0) -> int:
        return int(number(self._settings, name, default))


def _read(path: object) -> str:
    if not path:
        raise TrackerError("the submitter needs the setting templateFile")
    try:
        if Path(str(path)).is_fifo():  # Opening it could wait for ever.
            raise TrackerError(f"the template {path} is not a regular file")
        with Path(str(path)).open(encoding="utf-8-sig") as file:
            text = file.read(_LARGEST + 1)
    except OSError as error:
        raise TrackerError(f"cannot read the template {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise TrackerError(f"the template {path} is not UTF-8; save it as that") from None
    if len(text) > _LARGEST:
        raise TrackerError(f"the template {path} is larger than {_LARGEST >> 20} MB")
    if not text.strip():
        raise TrackerError(f"the template {path} is empty")
    return text


def _harvester_id() -> str | None:
    """Return the id from Harvester's own settings, which are loaded before any plugin is."""
    master = getattr(sys.modules.get(_HARVESTERS_SETTINGS), "master", None)
    return getattr(master, "harvester_id", None)


def _as_clock_time(length: int) -> str:
    minutes, seconds = divmod(length, 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
