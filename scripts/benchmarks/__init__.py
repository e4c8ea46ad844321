"""This package has the trials of `scripts/benchmark.py`.

Each trial checks that the work which it timed was really done.
"""
