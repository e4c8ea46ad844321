"""This package drives Cobalt 1.0 through its commands and its logs."""
