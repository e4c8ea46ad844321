"""This module fills in a queue's template as Harvester's own submitter for the scheduler does."""

import codecs
import math
import os
import re
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from tracker import InputError, TrackerError
from tracker.harvester.plugin import Worker

_LARGEST = 4 * 2**20
_MEGABYTE = 2**20
_HARVESTERS_SETTINGS = "pandaharvester.harvesterconfig.harvester_config"
_PASSED_ON = ("tokenDir", "tokenName", "tokenOrigin", "submitMode")
_OUTPUT_DIRECTIVE = re.compile(r"^#(?:COBALT|PBS)\b.*\s-([oe])[ \t]+(\S+)", re.MULTILINE)
_OWN_ID = re.compile(r"\$(COBALT_JOBID|PBS_JOBID|jobid)")
_STREAMS = {"o": "stdout", "e": "stderr"}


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
            raise InputError(f"the template's {{{name}}} needs the setting {value.setting}")
        raise InputError(f"the template has the unknown placeholder {{{name}}}")


class Template:
    """A template makes the batch scripts for one queue."""

    def __init__(self, settings: Mapping[str, Any], scheduler: str) -> None:
        """Read the file that the settings name. Raise `TrackerError` if it cannot be used."""
        self._settings, self._scheduler = settings, scheduler
        self._text = _read(settings.get("templateFile"))

    def set_cores(self, worker: Worker) -> None:
        """Give the worker the queue's number of cores, unless workers choose their own."""
        if (cores := self._number("nCore")) > 0 and not self._sizes_dynamically:
            worker.nCore = cores

    def fill(self, worker: Worker) -> str:
        """Return the worker's batch script. Raise `InputError` if the template is wrong."""
        values = self._names(worker) | self._sizes(worker)
        if self._scheduler == "pbs":
            values |= self._pbs_values(worker)
        placeholders = _Placeholders(values, self._text, keeps_unknown=self._scheduler == "slurm")
        try:
            return self._text.format_map(placeholders)
        except (ValueError, LookupError, AttributeError, TypeError) as error:
            hint = "write {{ and }} for braces that are not a placeholder's"
            raise InputError(f"the template cannot be filled in ({error}); {hint}") from None

    def set_log_files(self, worker: Worker) -> None:
        """Tell a submitted worker where people will find its output, if the settings say so."""
        if self._scheduler not in ("cobalt", "pbs"):
            for stream, suffix in (("stdout", "out"), ("stderr", "err")):
                if url := self._log_url(worker, suffix):
                    worker.set_log_file(stream, url)
        elif self._settings.get("uploadLog"):
            base = self._settings.get("logBaseURL") or worker.get_access_point()
            for letter, given in dict(_OUTPUT_DIRECTIVE.findall(self.fill(worker))).items():
                name = _OWN_ID.sub(str(worker.batchID), given)
                name = name.removeprefix(worker.get_access_point().rstrip("/") + "/")
                worker.set_log_file(_STREAMS[letter], f"{base}/{name}")

    @property
    def _sizes_dynamically(self) -> bool:
        return self._scheduler == "pbs" and self._settings.get("dynamicSizing") is True

    def _names(self, worker: Worker) -> dict[str, object]:
        settings, log_dir = self._settings, self._settings.get("logDir")
        hour = f"{datetime.now(UTC):%y-%m-%d_%H}"
        return {
            "accessPoint": worker.get_access_point(),
            "workerID": worker.workerID,
            "harvesterID": self._setting("harvesterID", _harvester_id()),
            "computingSite": getattr(worker, "computingSite", None),
            "jobType": getattr(worker, "jobType", None),
            "pandaQueueName": self._setting("queueName"),
            "localQueueName": self._setting("localQueueName", "grid"),
            "logDir": self._setting("logDir"),
            "logSubDir": Path(log_dir, hour) if log_dir else _Missing("logDir"),
            "gtag": self._log_url(worker, "out") or "unknown",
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

    def _core_factor(self, worker: Worker) -> int:
        """Return `nCoreFactor`, which is a number, or a table by job type and resource type."""
        factors = self._settings.get("nCoreFactor")
        if not isinstance(factors, Mapping):
            return max(self._number("nCoreFactor"), 1)
        by_resource_type = factors.get(getattr(worker, "jobType", None), {})
        return int(by_resource_type.get(getattr(worker, "resourceType", None), 1))

    def _log_url(self, worker: Worker, suffix: str) -> str | None:
        base, log_dir = self._settings.get("logBaseURL"), self._settings.get("logDir")
        if not (base and log_dir):
            return None
        file = Path(worker.get_access_point(), f"{worker.workerID}.{suffix}")
        return f"{base.rstrip('/')}/{os.path.relpath(file, log_dir)}"

    def _setting(self, name: str, default: object = None) -> object:
        return self._settings.get(name) or default or _Missing(name)

    def _number(self, name: str, default: int = 0) -> int:
        given = self._settings.get(name, default)
        try:
            return int(given or 0)
        except (TypeError, ValueError):
            raise TrackerError(f"the setting {name} must be a number, not {given!r}") from None


def _read(path: str | None) -> str:
    if not path:
        raise TrackerError("the submitter needs the setting templateFile")
    try:
        if Path(path).is_fifo():  # Opening it could wait for ever.
            raise TrackerError(f"the template {path} is not a regular file")
        with Path(path).open("rb") as file:
            content = file.read(_LARGEST + 1)
    except OSError as error:
        raise TrackerError(f"cannot read the template {path}: {error.strerror}") from None
    if len(content) > _LARGEST:
        raise TrackerError(f"the template {path} is larger than {_LARGEST >> 20} MB")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", "replace")
    else:
        text = content.decode("utf-8-sig", "surrogateescape")
    return re.sub(r"\r\n?", "\n", text)


def _harvester_id() -> str | None:
    """Return the id from Harvester's own settings, which are loaded before any plugin is."""
    master = getattr(sys.modules.get(_HARVESTERS_SETTINGS), "master", None)
    return getattr(master, "harvester_id", None)


def _as_clock_time(length: int) -> str:
    minutes, seconds = divmod(length, 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
