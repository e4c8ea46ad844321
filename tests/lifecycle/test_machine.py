from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transitions import MachineError

from tracker.core.job import Attempt, JobSnapshot
from tracker.core.records import Accepted, Phase, SchedulerRecord
from tracker.core.states import Action, Reason, State
from tracker.lifecycle import control, handshake, rules
from tracker.lifecycle.events import Event
from tracker.lifecycle.machine import JobUpdate

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)
LIVE = "pending submitted held running"
LIFE_CYCLE = {
    "submit": ("pending", "submitted"),
    "hold": ("submitted running held", "held"),
    "release": ("held", "submitted"),
    "start": ("submitted held", "running"),
    "requeue": ("running", "submitted"),
    "finish": ("submitted held running", "finished"),
    "fail": (LIVE, "failed"),
    "cancel": (LIVE, "cancelled"),
    "retry": ("submitted held running finished failed cancelled", "pending"),
}


def step_in(state):
    job = JobSnapshot(1, 1, "hpc", State(state), NOW, latest=Attempt(1, "token", NOW))
    return JobUpdate(job, NOW)


def accepted():
    update = step_in("pending")
    handshake.accept(update, Accepted("101"))
    return update


@pytest.mark.parametrize("event", LIFE_CYCLE)
def test_an_event_is_allowed_from_exactly_its_states(event):
    sources, destination = LIFE_CYCLE[event]
    for state in State:
        update = step_in(state)
        if state in sources.split():
            update.fire(Event(event))
            assert update.job.state == destination
            assert [(c.from_state, c.to_state) for c in update.history] == [(state, destination)]
        else:
            with pytest.raises(MachineError):
                update.fire(Event(event))
            assert not update.changed


@pytest.mark.parametrize(("reason", "effects"), [("handshake", ["release"]), ("user", [])])
def test_only_the_handshakes_hold_queues_a_release(reason, effects):
    update = step_in("submitted")
    update.fire(Event("hold", Reason(reason)))
    assert [effect.action for effect in update.effects] == effects


def test_a_retry_closes_the_attempt_and_supersedes_its_release():
    update = JobUpdate(accepted().job, NOW)
    update.fire(Event("retry", Reason.NODE_FAILURE))
    assert (update.settled, update.job.wish, update.job.attempt.outcome) == (
        "superseded",
        None,
        "failed",
    )
    handshake.begin_submission(update, "second", "")
    assert (update.job.attempt.number, update.job.attempt.token) == (2, "second")


def test_whole_seconds_do_not_put_a_start_before_its_submission():
    update = JobUpdate(step_in("pending").job, NOW + timedelta(seconds=0.7))
    handshake.accept(update, Accepted("101"))
    rules.follow(update, SchedulerRecord("101", Phase.RUNNING, "RUNNING", started_at=NOW))
    times = [change.occurred_at for change in update.history]
    assert times == sorted(times)
    assert update.job.started_at == NOW


def test_threads_share_the_machine_without_mixing_their_jobs():
    def live(number):
        update = accepted()
        update.fire(Event("finish" if number % 2 else "fail", exit_code=number))
        return update.job.state, update.job.exit_code

    with ThreadPoolExecutor(4) as pool:
        ends = list(pool.map(live, range(2000)))
    assert ends == [("finished" if n % 2 else "failed", n) for n in range(2000)]


RECORDS = st.builds(
    SchedulerRecord,
    native_id=st.just("101"),
    phase=st.sampled_from(Phase),
    detail=st.just("words"),
    reason=st.sampled_from([Reason.USER, Reason.SCHEDULER]),
    restarts=st.none() | st.integers(0, 3),
    queued_at=st.sampled_from([None, NOW]),
    started_at=st.sampled_from([None, NOW]),
    ended_at=st.sampled_from([None, NOW]),
)


@given(st.lists(RECORDS | st.sampled_from(Action), max_size=12))
def test_any_reports_and_wishes_make_a_legal_path_with_at_most_one_effect_waiting(happenings):
    update = accepted()
    for happening in happenings:
        if isinstance(happening, SchedulerRecord):
            rules.follow(update, happening)
            rules.annotate(update, happening)
            assert rules.next_event(update.job, happening) is None, (
                "a repeated poll changes nothing"
            )
        elif event := control.event_for(update.job, happening, "someone"):
            update.fire(event)

        waiting = [effect.action for effect in update.effects if effect.status == "waiting"]
        assert waiting == ([update.job.wish.action] if update.job.wish else [])
    states = [change.to_state for change in update.history]
    assert [change.from_state for change in update.history[1:]] == states[:-1]
    assert not any(state.ended for state in states[:-1])
    assert update.job.has_open_attempt != update.job.state.ended
