"""This package is the host that is reached through the system's OpenSSH client."""
