"""A snapshot is a site's settings, state folder and database as text, portable between machines.

`save` replaces what belongs to this machine with placeholders, and `restore` fills them in.
"""

import json
import os
import re
import sqlite3
import stat
import sys
from contextlib import closing
from pathlib import Path

from tests.support import fake_slurm
from tracker.system.processes import Process, host_name, user_name

DIRECTORY = Path(__file__).with_name("releases")
RELEASES = sorted(path for path in DIRECTORY.iterdir() if path.is_dir())
"""Each release has a directory, named for its number in order and its commit, as `01-f493d26`."""

DATABASE = "state/tracker.db"


class Placeholders:
    def __init__(self, site, hook):
        self._values = {
            "@SITE@": str(site.folder),
            "@WEBHOOK@": hook.address,
            "@PYTHON@": sys.executable,
            "@FAKE_SLURM@": fake_slurm.__file__,
            "@HOST@": host_name(),
            "@USER@": user_name(),
        }

    def insert(self, text):
        """Replace this machine's values. Its processes come to look as if a reboot ended them."""
        this = Process.of(os.getpid())
        earlier_boot = {"earlier-boot": this.birth.partition(":")[0], "pid:[0]": this.namespace}
        for placeholder, value in (self._values | earlier_boot).items():
            text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", placeholder, text)
        return text

    def fill(self, text):
        for placeholder, value in self._values.items():
            text = text.replace(placeholder, value)
        return text

    def read_json(self, file):
        return json.loads(self.fill(file.read_text()))


def save(site, release, placeholders):
    """Write the snapshot. Git keeps neither modes nor empty directories, so `modes.txt` does."""
    with closing(sqlite3.connect(site.folder / DATABASE)) as database:
        dump = "".join(f"{statement}\n" for statement in database.iterdump())
    (release / "database.sql").write_text(placeholders.insert(dump))
    modes = []
    for path in sorted(site.folder.rglob("*")):
        name = placeholders.insert(str(path.relative_to(site.folder)))
        if name.startswith(DATABASE):
            continue
        modes.append(f"{path.stat().st_mode:06o} {name}\n")
        if path.is_file():
            copy = release / "files" / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(placeholders.insert(path.read_text()))
    (release / "modes.txt").write_text("".join(modes))


def restore(site, release, placeholders):
    for line in (release / "modes.txt").read_text().splitlines():
        octal, name = line.split(" ", 1)
        path, mode = site.folder / placeholders.fill(name), int(octal, 8)
        if stat.S_ISDIR(mode):
            path.mkdir()
        else:
            path.write_text(placeholders.fill((release / "files" / name).read_text()))
        path.chmod(stat.S_IMODE(mode))
    with closing(sqlite3.connect(site.folder / DATABASE)) as database:
        database.executescript(placeholders.fill((release / "database.sql").read_text()))
