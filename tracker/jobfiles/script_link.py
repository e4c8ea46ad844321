"""This module lets a scheduler read one file, and record a path that later leads to another.

Scripts find the files beside them through the path that Slurm recorded, which `scontrol show job`
prints as `Command`. But sbatch reads the job's text from that same path, and the text must be the
wrapper or the stored copy. So sbatch is given a path through a symbolic link. While sbatch runs,
the link leads to our file. Before the job is released, it is pointed at the script's directory.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tracker.system.files import make_private_directory


@contextmanager
def standing_in(content: Path, original: Path, link: Path) -> Iterator[Path]:
    """Yield a path that leads to `content` inside the block, and to `original` afterwards.

    `link` is where the symbolic link is made. Nothing is ever written or deleted through it.
    """
    staging = link.with_suffix(".staged")
    make_private_directory(staging)
    _point(staging / original.name, content)
    _point(link, staging)
    try:
        yield link / original.name
    finally:
        # The scheduler may have the job by now, and an error here must not hide its response.
        with suppress(OSError):
            _point(link, original.parent)


def _point(link: Path, target: Path) -> None:
    link.unlink(missing_ok=True)
    link.symlink_to(target)
