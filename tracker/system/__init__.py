"""This package wraps the host: commands, HTTP, files, processes, signals, secrets and logs."""
