"""The work itself. Each duty makes one pass, and can be called without a daemon."""
