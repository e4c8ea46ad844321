"""The files through which the tracker and a runner's batch job talk, in the state folder.

Each runner has up to three, which are named after it. The node appends to the *state* file, and the
tracker replaces the *order* file. Both hold `name=value` lines. The *secret* file has the
registration, which thus never passes through the scheduler or the database.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from enum import StrEnum
from pathlib import PurePath
from typing import NamedTuple

from tracker.hosts.base import Host
from tracker.hosts.operations import Collect, Content, Remove, Write
from tracker.sources.runners.service import Pool

_FILE_NAME = re.compile(r"(tracker-[0-9a-f]+)\.(state|order)")
_LARGEST_FILE = 2**14


class End(StrEnum):
    """How `runner.sh` says that a runner ended."""

    DONE = "done"
    STOPPED = "stopped"
    """The tracker ordered it to stop."""
    UNREGISTERED = "unregistered"
    IDLE = "idle"
    SIGNALLED = "signalled"
    TOO_OLD = "too_old"
    BROKEN = "broken"


class Order(StrEnum):
    """What the tracker tells a runner's batch job."""

    WAIT = "wait"
    """The tracker has begun to register the runner."""
    GO = "go"
    STOP = "stop"
    """The runner is not needed. It stops, unless it has just taken a CI job."""
    REFUSED = "refused"
    KILL = "kill"
    """The runner is to stop, although it seems to be busy."""


class Notes(NamedTuple):
    """What one runner's files say."""

    state: Mapping[str, str] = {}
    orders: Mapping[str, str] = {}

    @property
    def exist(self) -> bool:
        return bool(self.state or self.orders)

    @property
    def is_ready(self) -> bool:
        """Return whether the batch job has started, and has got as far as to want its secret."""
        return "ready" in self.state

    @property
    def job(self) -> str | None:
        return self.state.get("job")

    @property
    def end(self) -> str | None:
        return self.state.get("end")

    @property
    def last_words(self) -> str:
        return self.state.get("said", "")

    @property
    def order(self) -> str | None:
        return self.orders.get("order")

    @property
    def why(self) -> str:
        return self.orders.get("why", "")

    @property
    def pool(self) -> Pool:
        return Pool(self.orders.get("profile", ""), self.orders.get("scope", ""))

    @property
    def wants_secret(self) -> bool:
        return self.is_ready and not self.end and self.order in (None, Order.WAIT)


class RunnerFiles:
    """The files of one source's runners. Each method may raise `OSError` or `HostDownError`."""

    def __init__(self, host: Host, source: str) -> None:
        self._host = host
        self.directory = host.state_dir / "runners" / source

    def read(self) -> dict[str, Notes]:
        """Return the notes of each runner that has files, by its name. No secret is read."""
        listings = [Collect(self.directory, f"*.{k}", _LARGEST_FILE) for k in ("state", "order")]
        outcomes = self._host.perform(listings)
        found: dict[str, dict[str, Mapping[str, str]]] = defaultdict(dict)
        for file, content in (item for listing in listings for item in outcomes[listing].items()):
            if (parts := _FILE_NAME.fullmatch(file)) and not isinstance(content, FileNotFoundError):
                found[parts[1]][parts[2]] = _parse(content)
        return {
            name: Notes(files.get("state", {}), files.get("order", {}))
            for name, files in found.items()
        }

    def give_order(self, name: str, pool: Pool, order: Order, why: str = "") -> None:
        values = {"order": order, **pool._asdict(), "why": " ".join(why.split())}
        text = "".join(f"{key}={value}\n" for key, value in values.items())
        self._host.do(Write(self.directory / f"{name}.order", text.encode(errors="replace")))

    def give_secret(self, name: str, secret: bytes) -> None:
        self._host.do(Write(self.directory / f"{name}.secret", secret))

    def remove(self, name: str, notes: Notes) -> None:
        """Remove all that a runner has left. The files that tell of the rest go last."""
        private = PurePath(notes.state.get("directory", ""))
        # A CI job can write to the state file, so no other directory is ever removed.
        own = [private] if private.is_absolute() and private.name == name else []
        self._host.perform(map(Remove, [*own, self.directory / f"{name}.secret"])).check()
        notices = (self.directory / f"{name}.{kind}" for kind in ("state", "order"))
        self._host.perform(map(Remove, notices)).check()


def _parse(content: Content | OSError) -> dict[str, str]:
    """Return a file's values. A last line with no newline is still being written."""
    if isinstance(content, OSError):
        raise content
    *lines, _ = content.data.decode(errors="replace").split("\n")
    pairs = ("".join(filter(str.isprintable, line)).partition("=") for line in lines)
    return {name: value for name, _, value in pairs}
