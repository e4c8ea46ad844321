"""This module adopts many jobs by their native ids, so that one failure affects no other job."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from tracker.context import Context
from tracker.core.errors import InputError, JobNotFoundError, TrackerError
from tracker.core.records import AdoptableJob
from tracker.core.request import AdoptRequest
from tracker.core.validation import validate
from tracker.intake import adopt
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.registry import Cluster
from tracker.sources.base import Adoption

Outcomes = dict[str, list[int] | TrackerError]
"""Each native id has the tracker's ids for it, or the error that kept it from being adopted."""


def adopt_each(
    context: Context, cluster: Cluster, options: Mapping[str, Mapping[str, Any]]
) -> Outcomes:
    """Adopt the jobs with these native ids, each with its own options."""
    outcomes: Outcomes = {}

    @contextmanager
    def catching(native_id: str) -> Iterator[None]:
        try:
            yield
        except (InputError, JobNotFoundError) as error:
            outcomes[native_id] = error

    requests = {}
    for native_id, given in options.items():
        with catching(native_id):
            cluster.check_adoptable(native_id)
            request = validate(AdoptRequest, given, noun="option")
            adopt.check_request(cluster, request)
            requests[native_id] = request

    listed, failure = _look_up(cluster, list(requests))
    found = {}
    for native_id, matches in adopt.match(requests, listed).items():
        if failure and not matches:
            outcomes[native_id] = adopt.cannot_ask(cluster, failure)
            continue
        with catching(native_id):
            request = requests[native_id]
            adoptable = matches or _look_up_in_log(cluster, native_id, request)
            found[native_id] = adopt.as_requested(adoptable, request)

    try:
        outcomes |= _store(context, cluster, found)
    except InputError:  # Some job has a key that is taken, or a path that cannot be used.
        for native_id, adoptions in found.items():
            with catching(native_id):
                outcomes[native_id] = adopt.store(context, cluster, adoptions)
    return outcomes


def _look_up(
    cluster: Cluster, native_ids: Sequence[str]
) -> tuple[list[AdoptableJob], QueryFailedError | None]:
    """Return the jobs that were found, and the error if the search was not complete.

    A search may fail because of one id, or because accounting is down. The queue then still has
    our own user's live jobs.
    """
    try:
        return cluster.look_up(native_ids, None) if native_ids else [], None
    except QueryFailedError as error:
        with suppress(QueryFailedError):
            return cluster.list_adoptable(all_users=False), error
        return [], error


def _look_up_in_log(cluster: Cluster, native_id: str, request: AdoptRequest) -> list[AdoptableJob]:
    """Find a job that no query has found, or raise `JobNotFoundError`."""
    log = adopt.absolute_pattern(cluster.host, request.scheduler_log)
    try:
        if log and (logged := cluster.look_up_in_logs([native_id], log)):
            return logged
    except InputError as error:
        raise JobNotFoundError(str(error)) from None
    raise adopt.not_found(cluster, native_id, request)


def _store(context: Context, cluster: Cluster, found: Mapping[str, Sequence[Adoption]]) -> Outcomes:
    ids = iter(adopt.store(context, cluster, [item for items in found.values() for item in items]))
    return {native_id: list(islice(ids, len(items))) for native_id, items in found.items()}
