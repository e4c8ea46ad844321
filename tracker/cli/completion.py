"""What a shell offers for a value. Nothing here opens the database or makes a file."""

from collections.abc import Callable, Iterable

import click
from click.shell_completion import CompletionItem

from tracker.core.errors import InputError
from tracker.core.states import State


class _Completed(click.types.StringParamType):
    """Text that is taken as it is typed. Whoever uses it checks it, and has the better message."""

    def __init__(
        self, name: str, offer: Callable[[click.Context, str], list[CompletionItem]]
    ) -> None:
        self.name = name
        self._offer = offer

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return self._offer(ctx, incomplete)


def _starting(typed: str, words: Iterable[str]) -> list[CompletionItem]:
    return [CompletionItem(str(word)) for word in words if word.startswith(typed)]


def _clusters(ctx: click.Context, typed: str) -> list[CompletionItem]:
    """Those in the settings; or with none there, the schedulers."""
    from importlib.metadata import entry_points

    from tracker import config

    try:
        configured = config.load(ctx.find_root().params["config"]).clusters
    except (InputError, OSError):
        return []  # The command will say what is wrong, when it is run.
    return _starting(typed, configured or sorted(entry_points(group="tracker.schedulers").names))


CLUSTER = _Completed("name", _clusters)
FILE = _Completed("file", lambda _, typed: [CompletionItem(typed, type="file")])
FOLDER = _Completed("dir", lambda _, typed: [CompletionItem(typed, type="dir")])
STATE = _Completed("state", lambda _, typed: _starting(typed, State))
