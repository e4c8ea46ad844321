"""What a person can ask for: cancel, hold, release, replay, a dry run, prune and doctor."""
