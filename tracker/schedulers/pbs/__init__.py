"""OpenPBS and PBS Professional, through their commands."""
