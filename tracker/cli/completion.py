"""These parameter types complete values in the shell. They open no database and create no file."""

from collections.abc import Callable, Iterable

import click
from click.shell_completion import CompletionItem

from tracker.core.errors import InputError
from tracker.core.states import Reason, State


class _CompletedText(click.types.StringParamType):
    """This type offers completions, but accepts any text.

    The code that uses the value validates it, and gives a better message than click could.
    """

    def __init__(
        self, name: str, complete: Callable[[click.Context, str], list[CompletionItem]]
    ) -> None:
        self.name = name
        self._complete = complete

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return self._complete(ctx, incomplete)


def _complete_words(prefix: str, words: Iterable[str]) -> list[CompletionItem]:
    return [CompletionItem(str(word)) for word in words if word.startswith(prefix)]


def _complete_cluster(ctx: click.Context, prefix: str) -> list[CompletionItem]:
    """Offer the clusters in the settings, or the schedulers if the settings have no cluster."""
    from importlib.metadata import entry_points

    from tracker import config

    try:
        configured = config.load(ctx.find_root().params["config"]).clusters
    except (InputError, OSError):
        return []  # The command will say what is wrong, when it is run.
    return _complete_words(
        prefix, configured or sorted(entry_points(group="tracker.schedulers").names)
    )


CLUSTER = _CompletedText("name", _complete_cluster)
FILE = _CompletedText("file", lambda _, prefix: [CompletionItem(prefix, type="file")])
DIRECTORY = _CompletedText("dir", lambda _, prefix: [CompletionItem(prefix, type="dir")])
REASON = _CompletedText("reason", lambda _, prefix: _complete_words(prefix, Reason))
STATE = _CompletedText("state", lambda _, prefix: _complete_words(prefix, State))
