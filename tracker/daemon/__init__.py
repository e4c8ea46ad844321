"""Decides when the engine's passes run, in a daemon or in a command that finds no daemon."""
