from typing import ClassVar


class Local:
    """It has no commands and no other users, so part of the contract does not apply."""

    settings: ClassVar = {"scheduler": "local", "max_running": 4, "kill_wait": "1s"}
    commands: ClassVar = {}
    short_limit = "1s"

    def __init__(self, request, folder):
        self.folder = folder

    def close(self):
        """The site ends its jobs."""
