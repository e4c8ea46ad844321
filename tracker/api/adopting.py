"""This module has the methods of `Tracker` that adopt jobs."""

from collections.abc import Iterable, Mapping
from typing import Unpack

from tracker.api.base import Base
from tracker.api.options import AdoptOptions
from tracker.core.errors import TrackerError
from tracker.core.public import Adopted, Job
from tracker.core.request import AdoptRequest
from tracker.core.validation import validate
from tracker.intake import adopt, adopt_each
from tracker.schedulers import registry


class Adopting(Base):
    def adopt(
        self,
        native_ids: str | int | Iterable[str | int] | None = None,
        *,
        cluster: str | None = None,
        name: str = "*",
        all_users: bool = False,
        **options: Unpack[AdoptOptions],
    ) -> list[Job]:
        """Start to track jobs that were submitted without the tracker, and return them.

        Without `native_ids`, adopt all your jobs in the queue whose names match the glob `name`.
        `all_users` adds other users' jobs, which are read-only. A job that is already tracked keeps
        its id, and the options do not apply to it.
        """
        context, request = self._context, validate(AdoptRequest, options, noun="option")
        adapter = registry.choose(context.config, context.clusters, cluster)
        adapter.check_installed()
        if native_ids is None:
            return self._load(adopt.by_name(context, adapter, name, request, all_users=all_users))
        ids = [native_ids] if isinstance(native_ids, str | int) else native_ids
        return self._load(adopt.by_id(context, adapter, list(map(str, ids)), request))

    def adopt_each(
        self,
        native_ids: Iterable[str | int] | Mapping[str, AdoptOptions],
        *,
        cluster: str | None = None,
        **options: Unpack[AdoptOptions],
    ) -> list[Adopted]:
        """Adopt as many of these jobs as possible, and return a result for each native id.

        An id that is unknown or malformed gets an `error`, and does not affect the others. Given a
        mapping, each id has its own options, which override `options`. The number of queries does
        not depend on the number of ids.
        """
        context = self._context
        validate(AdoptRequest, options, noun="option")
        adapter = registry.choose(context.config, context.clusters, cluster)
        adapter.check_installed()
        if isinstance(native_ids, Mapping):
            wanted = [(str(id_), {**options, **own}) for id_, own in native_ids.items()]
        else:
            given = [native_ids] if isinstance(native_ids, str | int) else native_ids
            wanted = [(str(id_), {**options}) for id_ in given]
        outcomes = adopt_each.adopt_each(context, adapter, dict(wanted))
        return [
            Adopted(native_id=id_, error=outcome)
            if isinstance(outcome := outcomes[id_], TrackerError)
            else Adopted(native_id=id_, jobs=tuple(self._load(outcome)))
            for id_, _ in wanted
        ]
