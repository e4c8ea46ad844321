"""This program runs `hosts/scan.py` for a daemon of release f493d26.

Such a daemon starts this path for each verification, even after an upgrade has replaced its files.
Delete this directory when upgrading under it is no longer supported (docs/guarantees.md).
"""

import runpy
from pathlib import Path

if __name__ == "__main__":
    runpy.run_path(str(Path(__file__).parent.parent / "hosts" / "scan.py"), run_name="__main__")
