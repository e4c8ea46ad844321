from typing import ClassVar

from tests.support.site import is_alive


class Local:
    """The local scheduler has no commands or other users, so some tests do not apply to it."""

    settings: ClassVar = {"scheduler": "local", "max_running": 4, "kill_wait": "1s"}
    commands: ClassVar = {}
    is_remote = False
    short_limit = "1s"

    def __init__(self, request, folder):
        self.folder = folder

    def is_alive(self, pid):
        return is_alive(pid)

    def inheriting(self, variables):
        return variables

    def close(self):
        """Do nothing, because the site ends its own jobs."""
