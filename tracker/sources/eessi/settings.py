"""This module defines the `eessi` source's settings, and fills in missing ones from app.cfg."""

from typing import Annotated, Self

from pydantic import BeforeValidator, StringConstraints, model_validator

from tracker.clients.github_access import API_URL
from tracker.core.validation import FullPath
from tracker.schedulers.slurm.adapter import Slurm
from tracker.sources.base import SourceSettings
from tracker.sources.eessi.app_cfg import AppCfg, Handover
from tracker.system.http import Url


def _parse_job_ids(value: object) -> list[str]:
    """Parse Slurm ids from a list, or from text with commas as in the job manager's `--jobs`."""
    items = value if isinstance(value, list | tuple) else [value]
    ids = [word for item in items for word in str(item).replace(",", " ").split()]
    if bad := [word for word in ids if not (word.isascii() and word.isdigit())]:
        raise ValueError(f"{bad[0]!r} is not the id of a Slurm job")
    if not ids:
        raise ValueError("must name a job; leave it out to take them all")
    return ids


class EessiSettings(SourceSettings):
    app_cfg: FullPath | None = None
    reporter: str | None = None
    api_url: Url = API_URL
    handover: Handover = "hold_release"
    job_name: Annotated[str, StringConstraints(min_length=1)] | None = None
    job_ids_dir: FullPath | None = None
    only_jobs: Annotated[frozenset[str], BeforeValidator(_parse_job_ids)] | None = None

    @model_validator(mode="after")
    def _check_github_access(self) -> Self:
        if not (self.reporter or self.app_cfg):
            raise ValueError("give app_cfg, or a `github` reporter whose credentials to use")
        if self.reporter and "api_url" in self.model_fields_set:
            raise ValueError(f"set api_url in [reporters.{self.reporter}] instead")
        return self


def for_the_source(settings: EessiSettings, cfg: AppCfg) -> EessiSettings:
    """Return the source's settings, with app.cfg's values for those that were not set."""
    readers = (cfg.poll_interval, cfg.handover, cfg.job_name, cfg.job_ids_dir)
    found = {
        read.__name__: read() for read in readers if read.__name__ not in settings.model_fields_set
    }
    return settings.model_copy(update={name: value for name, value in found.items() if value})


def set_up_cluster(cluster: Slurm, cfg: AppCfg) -> None:
    """Give the cluster app.cfg's commands and poll interval, where its settings have none."""
    settings = cluster.settings
    own = settings.commands.model_fields_set
    slurm_cluster = None if "squeue" in own else cfg.slurm_cluster()
    flags = [f"--clusters={slurm_cluster}"] if slurm_cluster else []
    commands = {
        program: cfg.command(program, slurm_cluster) or (*usual, *flags)
        for program, usual in settings.commands
        if program not in own
    }
    update: dict[str, object] = {"commands": settings.commands.model_copy(update=commands)}
    if "poll_interval" not in settings.model_fields_set:
        update["poll_interval"] = cfg.poll_interval()
    cluster.settings = settings.model_copy(update=update)
    if "scontrol" not in own:
        cluster.scontrol_for_job = cfg.scontrol_for_job(slurm_cluster)
