"""This trial times separate jobs over SSH, against the same jobs without it. No job ever runs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.delay import delaying_proxy
from benchmarks.figures import Figure, Target, Work
from benchmarks.measuring import long_rounds
from benchmarks.sites import Site
from benchmarks.slurm import slurm_with_partition_down, time_until_released
from sandboxes import Sandbox, start_sandbox

_WITHOUT = "without SSH"
_DELAYS = {
    Work("Separate jobs until released, over SSH", _WITHOUT, Target(1.3, 1_000)): 0,
    Work("The same, with 50 ms added to each round trip", _WITHOUT): 0.05,
}


def trial(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    (rows := directory / "jobs.jsonl").write_text('{"command": ["true"]}\n' * size)
    turns: dict[Work, list[tuple[float, float]]] = {work: [] for work in _DELAYS}
    for turn in long_rounds(rounds):
        with slurm_with_partition_down():
            _, without, _ = time_until_released(directory / f"{turn}", size, "", "--from", rows)
        for work, delay in _DELAYS.items():
            ours = _time_over_ssh(directory / f"{turn}-{delay}", rows, size, delay)
            turns[work].append((ours, without))
    return (Figure.of_turns(work, size, taken) for work, taken in turns.items())


def _time_over_ssh(directory: Path, rows: Path, size: int, delay: float) -> float:
    with (
        start_sandbox("ssh", "--slurm", "--no-accounting", SLURM_SANDBOX_MIN_JOB_AGE="2") as node,
        _client_config(node, delay) as file,
    ):
        node.run("scontrol", "update", "PartitionName=main", "State=DOWN")
        settings = f'ssh = {{ host = "login", config_file = "{file}" }}'
        try:
            return time_until_released(directory, size, settings, "--from", rows, node=node)[1]
        finally:
            Site(directory).run("connect", "--close")


@contextmanager
def _client_config(node: Sandbox, delay: float) -> Iterator[Path]:
    """Yield a configuration for ssh, with which each round trip takes this much longer."""
    direct, delayed = node.directory / "ssh_config", node.directory / "delayed_config"
    if not delay:
        yield direct
        return
    (port,) = re.findall(r"Port (\d+)", direct.read_text())
    with delaying_proxy(int(port), delay) as proxy:
        delayed.write_text(f"Port {proxy}\nHostKeyAlias [127.0.0.1]:{port}\n{direct.read_text()}")
        yield delayed
