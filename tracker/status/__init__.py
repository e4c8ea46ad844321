"""This package gives read-only answers about health, stuck jobs and why a job is waiting."""
