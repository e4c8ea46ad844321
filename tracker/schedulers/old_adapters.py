"""This module lets another package's adapter run, if it was written for release f493d26.

That release had no `tracker.adapters`, and many of its names have changed since.
Nothing here is used unless the settings lead to another package's adapter.
"""

import re
import sys
from functools import cache, cached_property, partial
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

from tracker.core.errors import InputError
from tracker.schedulers.commands import CommandScheduler
from tracker.schedulers.ids import IdFormat

_MOVED_MODULES = {
    "core.evidence": "core.records",
    "processes": "system.processes",
    "schedulers.patterns": "jobfiles.output_patterns",
    "schedulers.scripts": "jobfiles.scripts",
    "schedulers.setting": "jobfiles.wrapper_env",
    "schedulers.wrapper": "jobfiles.wrapper",
    "shell": "system.shell",
}
_RENAMED = {
    "core.evidence": {
        "Answer": "SubmitResult",
        "Listing": "AdoptableJob",
        "Record": "SchedulerRecord",
    },
    "schedulers.base": {
        "Asked": "NativeOptions",
        "CouldNotTellError": "QueryFailedError",
        "Refusal": "ActionFailure",
        "Sought": "AccountingQuery",
    },
    "schedulers.wrapper": {"Variables": "SchedulerVariables", "folder_of": "job_directory"},
}
_RENAMED_METHODS = {"examine": "check_health", "survey": "list_adoptable", "tend": "maintain"}


@cache
def restore_names() -> None:
    """Make the old modules, and the old names in them, importable."""
    for old, new in _MOVED_MODULES.items():
        module = sys.modules[f"tracker.{old}"] = ModuleType(f"tracker.{old}")
        names = vars(import_module(f"tracker.{new}"))
        vars(module).update({name: it for name, it in names.items() if not name.startswith("_")})
    for path, renamed in _RENAMED.items():
        names = vars(import_module(f"tracker.{path}"))
        names.update({old: names[new] for old, new in renamed.items()})
    commands, validation = map(
        import_module, ("tracker.schedulers.commands", "tracker.core.validation")
    )
    vars(commands)["Argv"] = validation.Argv


def brought_up_to_date(adapter: Any) -> Any:
    """Return an adapter's class, with what it needs to run today. An old one has no `id_format`."""
    if hasattr(adapter, "id_format"):
        return adapter

    def check_installed(self: Any) -> None:
        if self.host.is_remote:
            raise InputError(f"the adapter of the cluster {self.name!r} is too old to use SSH")
        adapter.check_installed(self)

    def directives_for(self: Any, script: Any, spec: Any) -> Any:
        return adapter.directives_for(self, script.directives, spec)

    members: dict[str, object] = {
        "check_installed": check_installed,
        "hand_over": CommandScheduler.run_submit_command,
        "id_format": IdFormat(re.compile(r"\w\S*"), "a job"),
        "shell": cached_property(lambda self: SimpleNamespace(run=partial(self.host.run, cwd="/"))),
        "state_dir": cached_property(lambda self: self.host.local.state_dir),
    }
    members |= {
        new: getattr(adapter, old) for old, new in _RENAMED_METHODS.items() if hasattr(adapter, old)
    }
    if adapter.directives_for is not CommandScheduler.directives_for:
        members["directives_for"] = directives_for
    return type(adapter.__name__, (adapter,), members)
