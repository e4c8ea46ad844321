"""The settings that every source of runners has, and its profiles."""

import re
from datetime import timedelta
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tracker.core import request as options
from tracker.core.notifications import When
from tracker.core.validation import PositiveDuration, Strict
from tracker.sources.base import SourceSettings

_NOT_FOR_RUNNERS = {
    *("script", "args", "command", "cluster", "name", "key", "hold", "array", "after_ok"),
    *("after_any", "require_line", "require_file", "retries", "retry_on", "retry_memory_factor"),
    *("retry_memory_cap", "retry_time_factor", "retry_time_cap", "upload", "download"),
}
"""The source decides what a job runs, when, how often and with what verdict."""


def _check_path(path: str) -> str:
    if not path.startswith(("/", "~/")) or not path.isprintable():
        raise ValueError(f"give {path!r} as a full path")
    return path


def _check_output(pattern: str) -> str:
    if re.search(r"(?<!%)(%%)*%\d*x", pattern):
        raise ValueError("cannot hold %x, because a runner's job takes the name of its CI job")
    return pattern


def _check_label_name(name: str) -> str:
    if name.startswith("ci_"):
        raise ValueError("the source itself sets the labels that start with ci_")
    return name


def _check_profile_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        raise ValueError("a profile's name may hold only letters, digits and _.-")
    return name


HostPath = Annotated[str, AfterValidator(_check_path)]
"""A path on the cluster's host. Only the host can expand its `~`."""
_Output = Annotated[HostPath, AfterValidator(_check_output)]
_LabelName = Annotated[options.LabelName, AfterValidator(_check_label_name)]


class Profile(Strict):
    """A profile has the resources of each CI job that asks for its name."""

    max_active: int | None = Field(None, ge=1)
    cpus: options.Count | None = None
    ntasks: options.Count | None = None
    nodes: options.Count | None = None
    gpus: options.Gpus | None = None
    memory: options.Megabytes | None = None
    time: options.TimeLimit | None = None
    partition: options.Word | None = None
    account: options.Word | None = None
    scheduler_options: Annotated[
        tuple[options.PathText, ...], BeforeValidator(options.as_tuple)
    ] = ()
    workdir: HostPath | None = None
    output: _Output | None = None
    error: _Output | None = None
    env: dict[options.VariableName, options.Text] = Field(default_factory=dict)
    export: options.Export | None = None
    labels: dict[_LabelName, options.LabelValue] = Field(default_factory=dict)
    notify: When | None = None
    group: options.Word | None = None
    prepare: options.PathText | None = None
    cleanup: options.PathText | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_options(cls, table: object) -> object:
        if isinstance(table, dict) and (refused := _NOT_FOR_RUNNERS & table.keys()):
            raise ValueError(f"a profile cannot set {min(refused)}, since its job is a runner")
        return table

    def as_options(self) -> dict[str, Any]:
        """Return the profile's options of `submit`, in the form that a `Request` takes."""
        return {name: getattr(self, name) for name in Profile.model_fields if name != "max_active"}


P = TypeVar("P", bound=Profile, covariant=True)


class RunnerSettings(SourceSettings, Generic[P]):
    profiles: dict[Annotated[str, AfterValidator(_check_profile_name)], P] = Field(min_length=1)
    allow_public: bool = False
    idle_timeout: PositiveDuration = timedelta(minutes=5)
    timeout: PositiveDuration = timedelta(seconds=30)

    @model_validator(mode="after")
    def _check_idle_timeout(self) -> Self:
        if self.idle_timeout < 2 * self.poll_interval:
            raise ValueError(
                "idle_timeout must be at least twice poll_interval, or a runner could give up "
                "before a poll has registered it"
            )
        return self
