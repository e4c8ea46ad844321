"""This package serves the status page, the metrics and the health check. It only reads."""
