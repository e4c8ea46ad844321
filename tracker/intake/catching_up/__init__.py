"""Brings a database that was restored from a backup up to date with the state folder."""
