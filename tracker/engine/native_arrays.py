"""Asks an adapter which of an array's tasks it can take in one submission, and by what indices."""

from collections.abc import Sequence

from tracker.core.spec import Spec
from tracker.engine import sweep_arrays
from tracker.jobfiles.scripts import Script
from tracker.schedulers.registry import Cluster


class ArrayRules:
    """An `ArrayRules` applies to the tasks of one array, or to the rows of one sweep.

    The scheduler may be asked for its limit when this is made, but not afterwards.
    """

    def __init__(self, cluster: Cluster, spec: Spec, script: Script | None) -> None:
        self._cluster, self._script = cluster, script
        is_split = cluster.variables.task and (spec.sweep_name or cluster.splits_arrays)
        self._largest = cluster.largest_array(spec.realm) if is_split else None

    def size(self, spec: Spec) -> int:
        """Return the most tasks with this spec that one submission may have."""
        allowed = self._cluster.allowed_array_size(spec)
        return max(1, allowed if self._largest is None else min(allowed, self._largest))

    def numbers(self, spec: Spec, indices: Sequence[int]) -> Sequence[int] | None:
        """Return the scheduler's indices for these tasks, or None if each is submitted alone."""
        if self.size(spec) == 1 or not self._cluster.can_be_array(spec, self._script, indices):
            return None
        if spec.sweep_name and self._largest:
            indices = sweep_arrays.native_indices(indices, self._largest)
        return self._cluster.number_tasks(indices)
