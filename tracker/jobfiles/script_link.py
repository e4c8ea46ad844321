"""This module lets a scheduler read one file, and record a path that later leads to another.

Scripts find the files beside them through the path that Slurm recorded, which `scontrol show job`
prints as `Command`. But sbatch reads the job's text from that same path, and the text must be the
wrapper or the stored copy. So sbatch is given a path like `LINK/../../../home/ada/job.sh`.

While sbatch runs, LINK is a symbolic link into a temporary tree. The `..` parts then stop at the
top of that tree, which has our file at `home/ada/job.sh`. Before the job is released, LINK is
replaced by an empty directory. From then on the `..` parts stop at `/`, and the path means the
user's script, both to the kernel and to a program that shortens the path as text.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePath

from tracker.hosts.base import Host, HostDownError
from tracker.hosts.operations import Link, MakeDirectory, Remove, Stat


@contextmanager
def standing_in(
    host: Host, content: PurePath, original: PurePath, link: PurePath
) -> Iterator[PurePath]:
    """Yield a path that leads to `content` inside the block, and to `original` afterwards."""
    tree, directory = link.with_suffix(".tree"), Stat(link.parent)
    # An earlier submission with the same token may have left these.
    outcomes = host.perform([Remove(link), Remove(tree), directory])
    outcomes.check()
    status = outcomes[directory]
    levels = levels_to_root(link.parent, PurePath(status.real_path if status else "/")) + 1
    # The `..` parts of the original path could lead out of the tree.
    if ".." in original.parts and (parent := host.do(Stat(original.parent))):
        original = PurePath(parent.real_path, original.name)
    relative = PurePath(*(part for part in original.parts[1:] if part != ".."))
    bottom = tree.joinpath(*[".level"] * levels)
    host.perform(
        [MakeDirectory(bottom), Link(tree / relative, content), Link(link, bottom)]
    ).check()
    try:
        yield link.joinpath(*[".."] * levels, relative)
    finally:
        # The scheduler may have the job by now, and an error here must not hide its response.
        with suppress(OSError, HostDownError):
            host.do(Remove(link))
            host.perform([MakeDirectory(link), Remove(tree)])


def levels_to_root(directory: PurePath, real_path: PurePath) -> int:
    """Return how many `..` certainly lead from a directory to `/`, where any more do no harm.

    A few are added, because symbolic links may make the directory deeper on another node.
    """
    return max(len(directory.parts), len(real_path.parts)) + 2
