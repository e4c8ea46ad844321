"""This package moves the files of `--upload` and `--download` between two machines."""
