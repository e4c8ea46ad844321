"""A job's warnings say what did not go as its user expects, although its outcome stands.

Each is a note in the job's history, which starts with the name of the step that it is about.
"""

from enum import StrEnum


class Topic(StrEnum):
    DOWNLOAD = "download"
    CHECK = "result check"

    def note(self, text: str) -> str:
        return f"{self}: {text}"
