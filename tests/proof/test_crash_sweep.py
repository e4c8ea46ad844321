"""The tracker dies before and after each commit, command and request of one scenario, in turn."""

import pytest

SHARES = 6
RUNS = [*(("sqlite", share, SHARES) for share in range(SHARES)), ("postgres", 0, 15)]
"""PostgreSQL is slower, so it gets every 15th point. An odd step falls both before and after."""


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


@pytest.mark.parametrize(("world_engine", "first", "step"), RUNS)
def test_it_recovers_from_a_death_at_any_point(new_world, first, step):
    with new_world() as world:
        scenario(world)
    points = world.points
    doors = {name.partition(" ")[2] for name in points}
    assert doors == {"a commit", "a request", "a hook", "sbatch", "squeue", "scontrol", "scancel"}

    for number in range(first, len(points), step):
        with new_world() as world:
            world.dies_at = number
            try:
                scenario(world)
            except AssertionError as error:
                error.add_note(f"It died at point {number}, {points[number]}.")
                raise
            assert world.deaths == 1
