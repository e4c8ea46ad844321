"""Hypothesis plays the cluster, the users and bad luck, in whatever order it likes."""

from contextlib import ExitStack

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.support import fake_slurm, file_faults
from tests.support.rig import COMMANDS
from tests.support.server import DROP, Answer
from tests.support.troubles import PARTS, Troubles
from tests.support.world import ENDS, WITH_SCHEDULER
from tracker.core.identity import CLOCK_SKEW

EXAMPLES = {"sqlite": 30, "postgres": 4}
"""The long form tries twice as many."""
WHICH = st.integers(0, 5)
FILE_FAULTS = st.sampled_from([file_faults.pipe, file_faults.io_error])


def pick(things, which):
    return things[which % len(things) :][:1] if things else []


class Simulation(RuleBasedStateMachine):
    def __init__(self, new_world):
        super().__init__()
        self.stack = ExitStack()
        self.world = self.stack.enter_context(new_world())
        self.cluster, self.jobs = self.world.cluster, []
        self.troubles = Troubles(self.world)

    def teardown(self):
        with self.stack:
            with self.troubles:
                self.troubles.check_progress()
                self.troubles.follow_the_advice()
            self.world.settle()
            self.world.check()
            assert [job.id for job in self.world.rig.api.list()] == self.jobs, "a job is forgotten"
            strangers = [job for job in self.cluster["queue"] if "tracker-" not in job["Command"]]
            assert all(job["State"] == "RUNNING" for job in strangers), "a stranger was cancelled"

    @initialize()
    def some_jobs_are_under_way(self):
        for retries in range(2):
            self.world.back_up()
            self.submit(hold=False, retries=retries, reply=None)
        self.start(0)

    @rule(
        hold=st.booleans(),
        retries=st.integers(0, 2),
        reply=st.sampled_from([None, "arrives", "arrives late", "never arrives"]),
    )
    def submit(self, hold, retries, reply):
        self.cluster.next_submission = reply
        self.jobs.append(self.world.submit(f"job-{len(self.jobs)}", hold=hold, retries=retries))
        self.turn(1, None)

    @rule(action=st.sampled_from(["cancel", "hold", "release"]), which=WHICH)
    def a_user_asks(self, action, which):
        self.world.ask(action, *pick(self.jobs, which))

    @rule(seconds=st.sampled_from([1, 30, 130]), dies_in=st.none() | st.integers(0, 25))
    def turn(self, seconds, dies_in):
        def with_the_scheduler():
            return {job.id: job.state for job in self.world.rig.api.list(state=WITH_SCHEDULER)}

        before = {} if self.world.is_behind else with_the_scheduler()
        self.world.dies_at = None if dies_in is None else len(self.world.points) + dies_in
        self.world.turn(seconds)
        if "squeue" in self.cluster.down:
            assert before.items() <= with_the_scheduler().items(), "an outage changed a job"

    @rule(down=st.sets(st.sampled_from(COMMANDS), max_size=2), long=st.booleans())
    def an_outage_begins_or_ends(self, down, long):
        self.cluster.down = down
        if long and {"squeue", "sacct"} & down:  # Longer than `lost_after`.
            self.turn(130, None)
            self.turn(4000, None)

    @rule(fault=FILE_FAULTS)
    def a_new_job_cannot_be_set_up(self, fault):
        self.turn(1, None)
        self.jobs.append(self.world.submit(f"job-{len(self.jobs)}"))
        self.troubles.break_the_environment(self.jobs[-1], fault)

    @rule(which=WHICH, fault=FILE_FAULTS)
    def an_exit_file_becomes_unreadable(self, which, fault):
        self.turn(1, None)
        self.troubles.break_the_exit_file(*pick(self.jobs, which), fault)

    @rule(part=st.sampled_from(PARTS))
    def the_tracker_has_a_bug(self, part):
        self.troubles.add_a_bug(part)
        self.submit(hold=False, retries=0, reply=None)

    @rule(most_jobs=st.integers(0, 2))
    def a_quota_is_set(self, most_jobs):
        self.troubles.set_a_quota(most_jobs)
        self.submit(hold=False, retries=0, reply=None)

    @rule(wait_first=st.booleans())
    def lasting_faults_are_mended(self, wait_first):
        if wait_first:
            self.troubles.check_progress()
            self.troubles.follow_the_advice()
        self.troubles.close()

    @rule()
    def a_backup_is_made(self):
        self.world.back_up()

    @rule(which=WHICH, restart=st.booleans())
    def a_backup_is_restored(self, which, restart):
        self.world.restore(-1 - which % len(self.world.backups))
        if restart:
            self.world.surviving(self.world.rig.restart)

    @rule(fault=st.sampled_from([None, DROP, Answer(500), Answer(503)]), arrives=st.booleans())
    def the_webhook_fails(self, fault, arrives):
        self.world.webhook.clear_faults()
        if fault:
            self.world.webhook.fail(fault, times=3, takes_effect=arrives)

    @rule(which=WHICH)
    def start(self, which):
        for job in pick(self.cluster.startable(), which):
            self.cluster.run(job)

    @rule(which=WHICH, end=st.sampled_from([*ENDS, "requeue"]), purged=st.booleans())
    def a_run_ends(self, which, end, purged):
        self.world.rig.advance(1)
        for job in pick(self.cluster.ours("RUNNING"), which):
            self.cluster.requeue(job) if end == "requeue" else self.cluster.finish(job, end)
        if purged:
            self.ended_jobs_are_purged()

    @rule(which=WHICH)
    def somebody_cancels(self, which):
        for job in pick(self.cluster.ours("PENDING", "RUNNING"), which):
            fake_slurm.scancel(self.cluster.state, [job["JobArrayID"]])

    @rule(which=WHICH, dies_in=st.none() | st.integers(0, 5))
    def somebody_cancels_and_then_requeues(self, which, dies_in):
        self.cluster.down = set()  # An ended job is reopened only if a poll sees it in the queue.
        self.troubles.close()
        for job in pick(self.cluster.ours("RUNNING"), which):
            fake_slurm.scancel(self.cluster.state, [job["JobArrayID"]])
            self.turn(130, None)
            self.cluster.requeue(job)
            self.turn(130, dies_in)

    @rule()
    def ended_jobs_are_purged(self):
        for job in self.cluster.ours("CANCELLED", *ENDS):
            self.cluster.forget(job)

    @rule()
    def accounting_catches_up(self):
        self.cluster.catch_up()

    @rule()
    def a_submission_arrives_late(self):
        self.cluster.accept_late_submissions()

    @rule()
    def an_id_goes_to_another_job_of_the_same_user(self):
        if self.cluster.free_ids:
            # Any sooner, it could be our job with its comment replaced, on a clock that is ahead.
            self.world.rig.advance(CLOCK_SKEW.total_seconds() + 1)
            self.cluster.catch_up()  # No accounting lags by that much.
            native_id = self.cluster.free_ids.pop()
            self.cluster.add(native_id)
            self.cluster.start(native_id)


def test_the_guarantees_hold_whatever_happens(new_world, world_engine, is_long):
    chosen = settings(
        max_examples=EXAMPLES[world_engine] * (2 if is_long else 1),
        stateful_step_count=30,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Simulation(new_world), settings=chosen)
