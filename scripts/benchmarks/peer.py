"""This module drives PSI/J on Slurm, and makes it poll only when a trial asks."""

import logging
from datetime import timedelta
from pathlib import Path
from typing import cast

import psij
from psij.executors.batch.slurm import SlurmExecutorConfig, SlurmJobExecutor

_NEVER = 10**6

logging.getLogger("psij").setLevel(logging.ERROR)


class Peer:
    def __init__(self, directory: Path) -> None:
        settings = SlurmExecutorConfig(
            work_directory=directory / "psij", initial_queue_polling_delay=_NEVER
        )
        executor = psij.JobExecutor.get_instance("slurm", config=settings)
        self._executor = cast(SlurmJobExecutor, executor)

    def submit(self, program: str, *arguments: str) -> psij.Job:
        attributes = psij.JobAttributes(duration=timedelta(minutes=10))
        job = psij.Job(psij.JobSpec(program, list(arguments), attributes=attributes))
        self._executor.submit(job)
        return job

    def attach(self, native_id: str) -> psij.Job:
        job = psij.Job()
        self._executor.attach(job, native_id)
        return job

    def poll(self) -> None:
        """Poll once, as PSI/J's own thread does at each interval."""
        self._executor._queue_poll_thread._poll()
