"""This package stores new jobs, which come from options, a file, a source or adoption."""
