"""This module gives a `World` faults that last, and checks that none holds a job up unseen."""

import re
from contextlib import ExitStack
from unittest import mock

from tracker.jobfiles import environments
from tracker.status import stuck
from tracker.store import jobs
from tracker.system import log

PARTS = (
    "tracker.daemon.cluster_worker.submit_batch",
    "tracker.daemon.cluster_worker.send_actions",
    "tracker.lifecycle.rules.follow",
)
"""A bug can be put into each of these. The last one is called for one job at a time."""
LONGEST_PAUSE = 301
"""No back-off is longer than this many seconds."""


class Troubles(ExitStack):
    """Each method adds a fault, which lasts until `close` is called."""

    def __init__(self, world):
        super().__init__()
        self.world, self.rig, self.cluster = world, world.rig, world.cluster
        self._broken = set()

    def break_the_environment(self, job_id, fault):
        spec = self.rig.read(jobs.get_specs, [job_id])[job_id]
        self._break(environments.file_of(self.rig.site.state, spec.environment), fault)

    def break_the_exit_file(self, job_id, fault):
        job = self.rig.read(jobs.get, job_id)
        if self.rig.attempts(job_id):
            files = self.rig.context.files(job)
            self._break(files.directory / f"exit-{files.token}-0", fault)

    def add_a_bug(self, part):
        self.enter_context(mock.patch(part, side_effect=KeyError("a bug")))
        self.enter_context(mock.patch.object(log, "crash"))

    def set_a_quota(self, most_jobs):
        self.enter_context(mock.patch.object(self.cluster, "quota", most_jobs))

    def check_progress(self):
        """Let `stuck_after` pass. Each live job must have moved, wait its turn, or be listed."""
        api, patience = self.rig.api, self.rig.context.clusters["hpc"].settings.stuck_threshold
        self.cluster.accept_late_submissions()
        self.cluster.catch_up()
        self._let_the_tracker_try()
        before = {job.id: self._moves(job) for job in api.list()}
        self.world.turn(patience.total_seconds())
        self.world.turn(LONGEST_PAUSE)

        found = stuck.find(self.rig.context)
        listed = {item.job_id for item in found}
        if not any(item.cluster and not item.job_id for item in found):
            for job in api.list():
                is_fine = job.state.ended or job.id in listed or self._moves(job) > before[job.id]
                assert is_fine or self._waits_its_turn(job, listed), f"it stalls unseen: {job}"

    def follow_the_advice(self):
        """Do what `stuck` says about each job and cluster, and check that it is then not listed."""
        listed = self._listed()
        for advice in listed.values():
            if re.search("fix|doctor|administrators", advice):
                self.close()
                self.cluster.down = set()
            if command := re.match(r"(?:.* then )?`tracker (release|replay) (\d+)`", advice):
                action, job_id = command[1], int(command[2])
                if action == "replay":
                    self.world.surviving(self.rig.replay, job_id)
                else:
                    self.world.ask(action, job_id)
        self._let_the_tracker_try()
        still = {which: listed[which] for which in listed.keys() & self._listed().keys()}
        assert not still, f"the advice did not help: {still}"

    def _break(self, path, fault):
        if path not in self._broken:
            self.enter_context(fault(path))
            self._broken.add(path)
            self.callback(self._broken.remove, path)

    def _let_the_tracker_try(self):
        for _ in range(2):
            self.world.turn(LONGEST_PAUSE)

    def _listed(self):
        found = (item for item in stuck.find(self.rig.context) if item.cluster)
        return {(item.job_id, item.cause): item.next_step for item in found}

    def _moves(self, job):
        return sum(transition.event != "note" for transition in self.rig.api.history(job))

    def _waits_its_turn(self, job, listed):
        """Judge by what the cluster really holds, and not by what the tracker believes."""
        if job.state == "pending" and job.wish != "cancel":
            # Until the queue is empty, nobody can tell a quota of 0 from one that is full.
            quota, in_queue = self.cluster.quota, len(self.cluster.ours("PENDING", "RUNNING"))
            is_full = quota is not None and in_queue >= max(quota, 1)
            ahead = re.search(r"behind job (\d+)", self.rig.why(job.id))
            return is_full or (ahead is not None and int(ahead[1]) in listed)
        really = {"submitted": self.cluster.startable(), "running": self.cluster.ours("RUNNING")}
        native_ids = [row["JobArrayID"] for row in really.get(job.state, ())]
        return job.native_id in native_ids and not job.wish
