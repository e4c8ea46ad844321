"""Reads what jobs leave behind, a little at a time, to say whether they really succeeded."""
