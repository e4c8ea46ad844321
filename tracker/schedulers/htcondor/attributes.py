"""This module reads the attributes of a job's ad or of an event."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from tracker.core.records import Allocation

_LARGEST = 2**31
_LARGEST_AMOUNT = 2**36
_LATEST = 2**35
_CONTROL = re.compile(r"[\x00-\x1f\ud800-\udfff]+")
_LONGEST_TEXT = 2000


class Attributes:
    """An `Attributes` gives typed access to an ad.

    Callers must write names in lower case. An attribute may be missing, be spelt in another case,
    or hold an expression. The getters return None unless there is a valid value of their type.
    """

    __slots__ = ("_values",)

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = dict(zip(_in_lower_case(*values), values.values(), strict=True))

    def __contains__(self, name: str) -> bool:
        return self._values.get(name) is not None

    def update(self, other: "Attributes") -> None:
        self._values |= other._values

    def keep_whole_group(self) -> None:
        """Make `project` return the whole `AccountingGroup`, if the ad has that."""
        if group := self.text("accountinggroup"):
            self._values["acctgroup"] = group

    def number(self, name: str) -> int | None:
        value = self._values.get(name)
        return value if type(value) is int and 0 <= value < _LARGEST else None

    def amount(self, name: str) -> float | None:
        """Return a number that need not be whole."""
        value = self._values.get(name)
        return value if isinstance(value, int | float) and 0 <= value < _LARGEST_AMOUNT else None

    def flag(self, name: str) -> bool | None:
        value = self._values.get(name)
        return value if isinstance(value, bool) else None

    def text(self, name: str) -> str | None:
        value = self._values.get(name)
        if not isinstance(value, str) or value.startswith("/Expr("):
            return None
        value = value[:_LONGEST_TEXT]
        return (value if value.isprintable() else _CONTROL.sub(" ", value)) or None

    def time(self, name: str) -> datetime | None:
        value = self._values.get(name)
        is_valid = type(value) is int and 0 < value < _LATEST
        return datetime.fromtimestamp(value, UTC) if is_valid else None  # type: ignore[arg-type]

    def inner(self, name: str) -> "Attributes":
        """Return the attributes of a nested ad, which are empty if there is no such ad."""
        value = self._values.get(name)
        return Attributes(value if isinstance(value, dict) else {})

    @property
    def host(self) -> str | None:
        """Return the host of the present run, or else of the last run."""
        slot = self.text("remotehost") or self.text("slotname") or self.text("lastremotehost")
        if slot:
            return slot.rpartition("@")[2]
        address = self.text("executehost") or ""
        found = re.search(r"[?&]alias=([\w.-]+)", address) or re.match(r"<(\S+):\d+[?>]", address)
        return found[1] if found else None

    @property
    def project(self) -> str | None:
        """Return the accounting group, without the user's name that ends `AccountingGroup`."""
        group, owner = self.text("accountinggroup") or "", self.text("owner")
        return self.text("acctgroup") or group.removesuffix(f".{owner}") or None

    @property
    def allocation(self) -> Allocation:
        """Return the resources of the job's HTCondor slot, which may exceed what it asked for."""
        slot, gpu_ids = self.inner("executeprops"), self.text("assignedgpus")
        ids = gpu_ids.replace(",", " ").split() if gpu_ids else []
        counts = (self.number("gpusprovisioned"), slot.number("gpus"), self.number("gpus"))
        return Allocation(
            project=self.project,
            cpus=self.number("cpusprovisioned") or slot.number("cpus") or self.number("cpus"),
            gpus=len(ids) or next((count for count in counts if count is not None), None),
            gpu_ids=",".join(ids) or None,
        )


@lru_cache(maxsize=64)
def _in_lower_case(*names: str) -> tuple[str, ...]:
    """Return the names in lower case. This is cached, as events of one kind have the same names."""
    return tuple(map(str.lower, names))
