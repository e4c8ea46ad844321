"""This package drives OpenPBS and PBS Professional through their commands."""
