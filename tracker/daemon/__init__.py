"""Decides when the engine's passes run: for `tracker run`, and for a command that finds no daemon."""
