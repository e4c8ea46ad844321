"""The `qsub` of PBS, and that of Grid Engine, take a few variables from whoever runs them."""

from collections.abc import Collection, Mapping

from tracker.schedulers.base import Submission


def for_submission(
    submission: Submission, from_tracker: Mapping[str, str], submitters: Collection[str]
) -> dict[str, str]:
    """Return the environment for qsub, with the submitter's values of the variables `submitters`.

    The rest is the tracker's own, so that the job goes to the same server that the tracker polls.
    """
    from_user = {k: v for k, v in submission.environment.items() if k in submitters}
    # With `--export none`, it is not known whether the submitter had a variable.
    dropped = () if submission.spec.export == "none" else submitters
    return {k: v for k, v in from_tracker.items() if k not in dropped} | from_user
