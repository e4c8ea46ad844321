"""This module works out the addresses at which people will find a worker's output.

Each of Harvester's own submitters has its own rule for them, which is followed here.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tracker.harvester.plugin import Worker

_KINDS = {"o": "stdout", "e": "stderr", "output": "stdout", "error": "stderr", "log": "batch_log"}
_QSUB_DIRECTIVE = re.compile(r"^#(?:COBALT|PBS)\b.*\s-([oe])[ \t]+(\S+)", re.MULTILINE)
_QSUB_ID = re.compile(r"\$(COBALT_JOBID|PBS_JOBID|jobid)")
_CONDOR_COMMAND = re.compile(r"(?im)^[ \t]*(log|output|error)[ \t]*=[ \t]*(.*\S)")
_CONDOR_IDS = (re.compile(r"(?i)\$\(Cluster(Id)?\)"), re.compile(r"(?i)\$\(Proc(ess|Id)\)"))


def addresses(
    settings: Mapping[str, Any], scheduler: str, worker: Worker, script: str
) -> dict[str, str]:
    """Return the address of each kind of log file, or nothing if the settings ask for none."""
    if scheduler in ("cobalt", "pbs"):
        return _of_qsub(settings, worker, script) if settings.get("uploadLog") else {}
    base, log_dir = settings.get("logBaseURL"), settings.get("logDir")
    if not (base and log_dir):
        return {}
    files = {"stdout": f"{worker.workerID}.out", "stderr": f"{worker.workerID}.err"}
    if scheduler == "htcondor":
        files = _files_of_condor(worker, script)
    paths = {kind: Path(worker.get_access_point(), file) for kind, file in files.items()}
    return {
        kind: f"{base.rstrip('/')}/{os.path.relpath(path, log_dir)}" for kind, path in paths.items()
    }


def _of_qsub(settings: Mapping[str, Any], worker: Worker, script: str) -> dict[str, str]:
    directory = worker.get_access_point()
    base, found = settings.get("logBaseURL") or directory, {}
    for letter, given in _QSUB_DIRECTIVE.findall(script):
        name = _QSUB_ID.sub(str(worker.batchID), given).removeprefix(directory.rstrip("/") + "/")
        found[_KINDS[letter]] = f"{base}/{name}"
    return found


def _files_of_condor(worker: Worker, script: str) -> dict[str, str]:
    """Return the files that a description names. Until it is submitted, they keep their macros."""
    if worker.batchID:
        for macro, value in zip(_CONDOR_IDS, str(worker.batchID).split("."), strict=False):
            script = macro.sub(value, script)
    return {_KINDS[name.lower()]: file for name, file in _CONDOR_COMMAND.findall(script)}
