"""Cancels jobs that carry one of our tokens and must not run: submissions that landed late."""

from collections import defaultdict

from tracker.context import Context, Shift
from tracker.core.records import Phase, Record
from tracker.core.states import Action
from tracker.engine.poll import Poll
from tracker.store import watches
from tracker.system import log


def cancel_strays(shift: Shift, poll: Poll) -> None:
    """This needs no outbox: every poll that sees a stray cancels it."""
    context, cluster = shift.context, shift.cluster
    by_realm = defaultdict(list)
    for record, job in find(context, poll).items():
        by_realm[record.realm].append(record.native_id)
        log.warning("cancel_stray", job=job, cluster=cluster.name, native_id=record.native_id)
    for realm, native_ids in by_realm.items():
        cluster.act(Action.CANCEL, realm, native_ids)

    ended = {r.token for r in poll.unmatched if r.phase.final} - {r.token for r in _live(poll)}
    if caught := [token for token in poll.watched if token in ended]:
        with shift.lease.write() as connection:
            watches.end(connection, caught)


def find(context: Context, poll: Poll) -> dict[Record, int]:
    """Each stray, with the id of the job that it was submitted for."""
    if not (live := _live(poll)):
        return {}
    with context.database.read() as connection:
        owners = watches.forbidden(connection, [record.token for record in live if record.token])
    # The same job can be listed under two realms, so a second copy is one with another id.
    kept = {m.record.token: (job, m.record.native_id) for job, m in poll.matched.items()}
    strays = {}
    for record in live:
        job, native_id = kept.get(record.token, (owners.get(record.token or ""), None))
        if job is not None and record.native_id != native_id:
            strays[record] = job
    return strays


def _live(poll: Poll) -> list[Record]:
    over = (Phase.ENDING, Phase.INTERRUPTED)
    return [r for r in poll.unmatched if not (r.phase.final or r.phase in over)]
