"""This package holds plain values, validation and errors.

Nothing here does I/O or reads a clock.
"""
