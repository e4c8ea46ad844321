"""This module defines the `buildkite` source's settings, and reads the API token."""

import re
from datetime import timedelta
from string import Formatter
from typing import Annotated, Self
from urllib.parse import urljoin
from uuid import UUID

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tracker.clients.buildkite import ID
from tracker.core.request import LabelName, LabelValue, TimeLimit, Word
from tracker.core.validation import Argv, FullPath, PositiveDuration, SecretFile, suggest
from tracker.sources.base import SourceSettings
from tracker.sources.buildkite import exclusions
from tracker.system import credentials
from tracker.system.http import Url

FIELDS = ("pipeline", "build_id", "build_number", "job_id", "date")
"""Templates may use these fields. None of them holds text that a pull request can choose."""

_API = "https://api.buildkite.com/v2"
_AGENT_API = "https://agent.buildkite.com/v3"

_FORBIDDEN_SLURM_OPTIONS = (
    *("array", "chdir", "clusters", "comment", "error", "export-file", "get-user-env", "gid"),
    *("hold", "input", "job-name", "open-mode", "output", "parsable", "test-only", "uid", "wait"),
    "wrap",
)
_FORBIDDEN_PBS_OPTIONS = "CIJNSVWXehjkouv"


def _check_template(text: str) -> str:
    try:
        fields = [parts for parts in Formatter().parse(text) if parts[1] is not None]
    except ValueError as error:
        raise ValueError(f"{error}; write a brace twice to keep it") from None
    for _, name, form, conversion in fields:
        if name not in FIELDS or form or conversion:
            raise ValueError(f"there is no field {{{name}}}; {suggest(name or '', FIELDS)}")
    return text


def spelling(tag: str) -> str:
    """Return a tag's canonical name.

    A Slurm tag may have hyphens for underscores. A PBS tag is left as it is, because PBS treats the
    two spellings as different names.
    """
    return tag.replace("-", "_") if tag.startswith("slurm_") else tag


def _check_allowed_tag(tag: str) -> str:
    """Return the canonical name of an `allow_tags` entry, or raise `ValueError` if it is unsafe."""
    scheduler, _, name = tag.partition("_")
    if not re.fullmatch(
        r"(slurm|pbs_l|sge_l|sge_pe)_[a-z][\w-]+|pbs_[A-Za-z]|sge_[APpq]|lsf_(?:[GPUm]|app|sla)",
        tag,
        re.ASCII,
    ):
        raise ValueError(f"{tag!r} is not a tag such as slurm_qos, pbs_A or sge_l_scratch")
    # sbatch accepts any prefix of an option's name.
    is_forbidden = any(
        option.startswith(name.replace("_", "-")) for option in _FORBIDDEN_SLURM_OPTIONS
    )
    if is_forbidden if scheduler == "slurm" else name in _FORBIDDEN_PBS_OPTIONS:
        raise ValueError(
            f"{tag} would let a pull request override the handshake, output or variables"
        )
    return spelling(tag)


def _check_one_word(text: str) -> str:
    if re.search(r"[\s,]", text):
        raise ValueError("must be one word, with no commas")
    return text


def _check_uuid(text: str) -> str:
    try:
        return str(UUID(text))
    except ValueError:
        raise ValueError("must be the UUID of a Buildkite cluster, as in its page's URL") from None


class BuildkiteSettings(SourceSettings):
    organization: Annotated[str, Field(pattern=f"^{ID}$")]
    queue: Annotated[Word, AfterValidator(_check_one_word)]
    cluster_id: Annotated[str, AfterValidator(_check_uuid)] | None = None
    token_env: str | None = None
    token_file: SecretFile | None = None
    api_url: Url = _API
    lookback: PositiveDuration = timedelta(hours=96)
    requests_per_minute: int = Field(45, ge=6)
    timeout: PositiveDuration = timedelta(seconds=30)
    adopt_queued: bool = True

    agent_command: Argv = ("buildkite-agent",)
    agent_config: FullPath | None = None
    agent_token_env: str | None = None
    agent_token_file: SecretFile | None = None
    agent_api_url: Url | None = None
    workdir: FullPath = Field("~/", validate_default=True)
    output: Annotated[FullPath, AfterValidator(_check_template)] | None = None
    group: Annotated[Word, AfterValidator(_check_template)] = "{pipeline}"
    labels: dict[LabelName, LabelValue] = Field(default_factory=dict)

    allow_tags: tuple[Annotated[str, AfterValidator(_check_allowed_tag)], ...] = ()
    default_time: TimeLimit = timedelta(minutes=65)
    partition: Word | None = None
    gpu_partition: Word | None = None
    reservation: Word | None = None
    gpu_reservation: Word | None = None
    gpu_reservation_max: int = Field(2, ge=1)
    gpu_type: Word | None = None
    gpu_spill_types: tuple[Annotated[Word, AfterValidator(_check_one_word)], ...] = ()
    gpu_spill_threshold: int = Field(10, ge=0)
    account: Word | None = None
    exclude: Annotated[str | None, BeforeValidator(exclusions.parse_setting)] = None

    @model_validator(mode="after")
    def _check_secrets(self) -> Self:
        credentials.one_of("token", self.token_env, self.token_file)
        credentials.one_of(
            "agent_token", self.agent_token_env, self.agent_token_file, required=False
        )
        return self

    @model_validator(mode="after")
    def _check_spill_over(self) -> Self:
        if self.gpu_spill_types and not self.gpu_type:
            raise ValueError("gpu_spill_types needs gpu_type, the type that steps get by default")
        if "gpu_spill_threshold" in self.model_fields_set and not self.gpu_spill_types:
            raise ValueError("gpu_spill_threshold needs gpu_spill_types")
        return self

    @property
    def stacks_url(self) -> str:
        """Return the base URL of the Stacks API.

        If `api_url` names another server, the default is on that server too, so that its token is
        never sent to Buildkite.
        """
        is_buildkite = self.api_url.rstrip("/") == _API
        url = self.agent_api_url or (_AGENT_API if is_buildkite else urljoin(self.api_url, "/v3"))
        return url.rstrip("/")

    def token(self) -> str:
        return credentials.read("Buildkite API token", self.token_env, self.token_file)
