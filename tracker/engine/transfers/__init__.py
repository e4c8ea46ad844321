"""This package uploads files before a job is submitted, and downloads them before it ends."""
