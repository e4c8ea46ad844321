"""Read-only answers about the tracker's health, stuck jobs, and why a job is waiting."""
