"""This package drives the Grid Engines through their commands."""
