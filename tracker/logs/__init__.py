"""Finds and reads the output of jobs, and keeps copies of it. Nothing here changes a job."""
