"""This module defines the `clustercockpit` reporter's settings, and reads the files they name."""

import json
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError, field_validator, model_validator

from tracker.core.errors import InputError
from tracker.core.states import Sharing
from tracker.core.validation import FullPath, PositiveDuration, SecretFile, suggest
from tracker.reporters.base import ReporterSettings
from tracker.reporters.clustercockpit import hosts
from tracker.system import credentials
from tracker.system.file_processes import read_at_most
from tracker.system.files import decode_text, describe
from tracker.system.http import Url
from tracker.system.processes import host_name

_MAX_FILE_BYTES = 16 * 2**20

Accelerators = dict[str, dict[str, str]]
"""For each node or pattern of nodes, this maps the scheduler's GPU ids to the server's."""

Name = Annotated[str, Field(min_length=1)]


class CockpitSettings(ReporterSettings):
    url: Url
    token_env: str | None = None
    token_file: SecretFile | None = None
    clusters: dict[str, Name] = Field(min_length=1)
    api_version: tuple[int, int] | None = None
    partition: Name = "main"
    sharing: Sharing | None = None
    accelerators: Accelerators = Field(default_factory=dict)
    accelerators_path: FullPath | None = None
    submitnodes: dict[str, Annotated[int, Field(ge=0, le=3)]] = Field(default_factory=dict)
    submitnode: Name | None = None
    array_job_id: Literal["cluster_and_node", "cluster"] = "cluster_and_node"
    sweep_interval: PositiveDuration | None = None
    sweep_unmatched: bool = False

    @field_validator("api_version", mode="before")
    @classmethod
    def _parse_version(cls, given: object) -> tuple[int, int]:
        if not (version := re.fullmatch(r"v?1\.(\d\d?)(\.\d+)?", str(given), re.ASCII)):
            raise ValueError('must be the version of the server, such as "1.4" or "1.5.2"')
        return 1, int(version[1])

    @field_validator("accelerators", mode="before")
    @classmethod
    def _refuse_split_names(cls, given: object) -> object:
        """Explain the nested tables that TOML makes of a full host name without quotes."""
        for node, gpus in given.items() if isinstance(given, dict) else ():
            if isinstance(gpus, dict) and any(isinstance(it, dict) for it in gpus.values()):
                raise ValueError(f'put a name with dots in quotes, as in "{node}.example.org"')
        return given

    @field_validator("submitnodes")
    @classmethod
    def _shorten_names(cls, given: dict[str, int]) -> dict[str, int]:
        short = {hosts.short(node): number for node, number in given.items()}
        if any(short[hosts.short(node)] != number for node, number in given.items()):
            raise ValueError("two nodes with the same short name have different numbers")
        return short

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        credentials.one_of("token", self.token_env, self.token_file)
        if "?" in self.url or "#" in self.url:
            raise ValueError("url must be the address of the server, with no ? or #")
        if self.submitnode and hosts.short(self.submitnode) not in self.submitnodes:
            hint = f"; {suggest(self.submitnode, self.submitnodes)}" if self.submitnodes else ""
            raise ValueError(f"submitnode {self.submitnode!r} is not in submitnodes{hint}")
        if self.sweep_unmatched and not self.sweep_interval:
            raise ValueError("sweep_unmatched needs sweep_interval")
        if self.sweep_unmatched and len({*self.clusters.values()}) < len(self.clusters):
            raise ValueError(
                "sweep_unmatched needs a reporter for each schedd, with its submitnode"
            )
        return self

    def token(self) -> str:
        return credentials.read("token", self.token_env, self.token_file)

    def submit_number(self) -> int:
        """Return the submit node's number, or raise `InputError` if `submitnodes` lacks the node.

        This is not checked when the settings are loaded, because hosts that deliver no reports may
        share them.
        """
        node = hosts.short(self.submitnode or host_name())
        if self.submitnodes and node not in self.submitnodes:
            raise InputError(f"this host, {node}, is not in submitnodes; add it, or set submitnode")
        return self.submitnodes.get(node, 0)

    def all_accelerators(self) -> Accelerators:
        """Return the accelerators from the settings and from `accelerators_path`, by short name.

        The file is read again on each call. For a node that is in both, the settings take
        precedence.
        """
        own = _by_short_name(self.accelerators)
        if not (path := self.accelerators_path):
            return own
        try:
            content = json.loads(decode_text(read_at_most(Path(path), _MAX_FILE_BYTES)))
            return _by_short_name(TypeAdapter(Accelerators).validate_python(content)) | own
        except OSError as error:
            raise InputError(f"cannot read the accelerators in {describe(error)}") from None
        except (ValueError, RecursionError) as error:
            form = '{"NODE": {"GPU": "ID"}}'
            problem = f"the accelerators in {path} must be JSON, as in {form}"
            raise InputError(f"{problem}{_locate(error)}") from None


def _locate(error: Exception) -> str:
    """Return the end of a message, which says where the file of accelerators is wrong."""
    if isinstance(error, json.JSONDecodeError):
        return f"; see line {error.lineno}, column {error.colno}: {error.msg}"
    if isinstance(error, ValidationError) and (keys := error.errors()[0]["loc"]):
        return f"; see the entry {str(keys[0])[:100]!r}"
    return ""


def _by_short_name(accelerators: Accelerators) -> Accelerators:
    """Cut the domain from each node's name or pattern, as it is cut from a run's hosts."""
    found: Accelerators = {}
    for node, gpus in accelerators.items():
        found.setdefault(hosts.short(node), {}).update(gpus)
    return found
