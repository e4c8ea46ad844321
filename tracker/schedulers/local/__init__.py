"""A small scheduler for this host, whose jobs and queue carry on without the daemon."""
