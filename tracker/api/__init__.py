"""This package is the Python API. Each module has the methods of `Tracker` for one kind of work."""

from tracker.api.options import AdoptOptions, Duration, JobRef, Options, PathLike
from tracker.api.tracker import Tracker

__all__ = ["AdoptOptions", "Duration", "JobRef", "Options", "PathLike", "Tracker"]
