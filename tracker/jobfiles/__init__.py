"""This package handles a job's files: its script, environment, wrapper, exit files and output."""
