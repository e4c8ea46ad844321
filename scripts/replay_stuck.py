#!/usr/bin/env python3
"""This script replays the jobs that `tracker stuck` lists, with the options of `tracker replay`.

Run it with the Python that has the tracker: scripts/replay_stuck.py [--config FILE] [--dry-run]
"""

import argparse

from tracker.cli.main import main

if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config")
    known, rest = parser.parse_known_args()
    main([*(["--config", known.config] if known.config else []), "replay", "--stuck", *rest])
