"""The tracker dies after each commit, command and request of a scenario, in turn.

In the long form it also dies before each of them, which mostly leaves the same state behind.
Its connection to the cluster is cut at each call in the same way.
"""

import pytest

from tests.support import file_faults
from tests.support.troubles import LONGEST_PAUSE, Troubles
from tests.support.world import CUTS

SHARES = 3
RUNS = [*(("sqlite", share, SHARES) for share in range(SHARES)), ("postgres", 0, 15)]
"""PostgreSQL is slower, so it gets every 15th point."""


def scenario(world):
    cluster, folder = world.cluster, world.rig.site.folder
    plain, cancelled = world.submit("plain"), world.submit("cancelled")
    retried = world.submit("retried", retries=1, cleanup=f"echo clean >> {folder}/cleanups")
    for _ in range(5):  # An abandoned submission takes another turn.
        if len(cluster.startable()) == 3:
            break
        world.turn()
    for job in cluster.startable():
        cluster.run(job)
    world.turn()
    world.ask("cancel", cancelled)
    cluster.finish(cluster.ran[plain][0], "COMPLETED")
    cluster.finish(cluster.ran[retried][0], "BOOT_FAIL")
    world.settle()

    world.check()
    assert [job.state for job in world.rig.api.list()] == ["finished", "cancelled", "finished"]
    assert [len(cluster.ran[job]) for job in (plain, cancelled, retried)] == [1, 1, 2]
    assert (folder / "cleanups").read_text() == "clean\n" * 2


def scenario_with_faults(world):
    """A job meets an unreadable file and a quota, and runs. An older backup is then restored."""
    cluster, job = world.cluster, world.submit("troubled")
    world.back_up()
    with Troubles(world) as troubles:
        troubles.break_the_environment(job, file_faults.io_error)
        world.turn()
    with Troubles(world) as troubles:
        troubles.set_a_quota(0)
        world.turn(LONGEST_PAUSE)
    for _ in range(5):
        if cluster.startable():
            break
        world.turn(LONGEST_PAUSE)
    cluster.run(*cluster.startable())
    world.restore(0)
    world.settle()

    world.check()
    assert (world.rig.api.get(job).state, len(cluster.ran[job])) == ("finished", 1)


def scenario_for_cuts(world):
    """One job runs. The other is cancelled while its submission or its release may be under way."""
    plain, cancelled = world.submit("plain"), world.submit("cancelled")
    world.turn()
    world.ask("cancel", cancelled)
    world.turn(LONGEST_PAUSE)
    world.turn(LONGEST_PAUSE)
    world.settle()

    world.check()
    assert [job.state for job in world.rig.api.list()] == ["finished", "cancelled"]
    assert [len(world.cluster.ran[job]) for job in (plain, cancelled)] == [1, 0]


@pytest.mark.parametrize(("world_engine", "first", "step"), RUNS)
def test_it_recovers_from_a_death_at_any_point(sweep, first, step):
    doors = {name.partition(" ")[2] for name in sweep(scenario, first, step)}
    assert doors == {"a commit", "a request", "a hook", "sbatch", "squeue", "scontrol", "scancel"}


@pytest.mark.parametrize(("world_engine", "step"), [("sqlite", 3), ("postgres", 15)])
def test_it_also_recovers_from_a_death_among_other_faults(sweep, step):
    assert sweep(scenario_with_faults, 0, step).count("before sbatch") == 2


@pytest.mark.parametrize("world_engine", ["sqlite"])
@pytest.mark.parametrize("kind", CUTS)
def test_it_recovers_from_a_cut_at_any_call_to_the_host(new_world, kind):
    with new_world() as world:
        scenario_for_cuts(world)
    calls = world.calls
    assert set(calls) == {"files", "sbatch", "squeue", "scontrol", "scancel"}
    for number, call in enumerate(calls):
        if kind != CUTS[0] and call == "squeue":
            continue  # A query has no effect that could land.
        with new_world() as world:
            world.cut_at, world.cut_kind = number, kind
            try:
                scenario_for_cuts(world)
            except AssertionError as error:
                error.add_note(f"Call {number}, {call}, was cut.")
                raise
