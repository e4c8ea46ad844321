"""This package is the `tracker` command.

Its modules import the rest of the tracker inside their functions, so that `--help` starts quickly.
"""
