"""This package does a person's requests: cancel, hold, release, replay, dry run, prune, doctor."""
