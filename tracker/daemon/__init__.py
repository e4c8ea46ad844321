"""Runs the duties over time: for `tracker run`, and for any command that finds no daemon."""
