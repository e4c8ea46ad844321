"""This module lets a scheduler read one file, and record a path that later leads to another.

Scripts find the files beside them through the path that Slurm recorded, which `scontrol show job`
prints as `Command`. But sbatch reads the job's text from that same path, and the text must be the
wrapper or the stored copy. So sbatch is given a path like `LINK/../../../home/ada/job.sh`.

While sbatch runs, LINK is a symbolic link into a temporary tree. The `..` parts then stop at the
top of that tree, which has our file at `home/ada/job.sh`. Before the job is released, LINK is
replaced by an empty directory. From then on the `..` parts stop at `/`, and the path means the
user's script, both to the kernel and to a program that shortens the path as text.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tracker.system.files import levels_to_root, make_private_directory


@contextmanager
def standing_in(content: Path, original: Path, link: Path) -> Iterator[Path]:
    """Yield a path that leads to `content` inside the block, and to `original` afterwards."""
    tree, levels = link.with_suffix(".tree"), levels_to_root(link.parent) + 1
    if ".." in original.parts:  # These could lead out of the tree.
        original = original.parent.resolve() / original.name
    relative = Path(*original.parts[1:])
    forget(link)
    shutil.rmtree(tree, ignore_errors=True)
    bottom = tree.joinpath(*[".level"] * levels)
    for directory in (bottom, tree / relative.parent):
        make_private_directory(directory)
    (tree / relative).symlink_to(content)
    link.symlink_to(bottom)
    try:
        yield link.joinpath(*[".."] * levels, relative)
    finally:
        # The scheduler may have the job by now, and an error here must not hide its response.
        with suppress(OSError):
            link.unlink()
            link.mkdir(mode=0o700)
            shutil.rmtree(tree)


def forget(link: Path) -> None:
    """Remove what an earlier submission with the same token has left at `link`."""
    if link.is_symlink():
        link.unlink()
    elif link.exists():
        link.rmdir()
