"""The trials of `scripts/benchmark.py`. Each checks that the work it timed was really done."""
