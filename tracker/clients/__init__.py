"""This package holds the clients for the services that both sources and reporters call."""
