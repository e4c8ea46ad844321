"""Provenance says where a request to run a job came from."""

from typing import NamedTuple


class Provenance(NamedTuple):
    """What was true when someone submitted jobs, or asked for them to run again.

    The journal has the fields by position, so a new one must come last.
    """

    id: str
    """A random id, which the jobs of one command share if their scripts and commits are alike."""
    host: str
    command_line: str | None = None
    """The command, with its secrets hidden. Jobs from Python or from a source have none."""
    script: str | None = None
    """The path of the user's own file."""
    script_sha256: str | None = None
    git_commit: str | None = None
    git_dirty: bool | None = None
    """True if a file that git tracks differed from the commit."""
    git_error: str | None = None
    """Why the commit is not known, although the work directory may be in a repository."""
