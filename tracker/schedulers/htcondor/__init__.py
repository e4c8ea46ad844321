"""This package drives HTCondor through its commands and its event logs."""
