"""Reporters tell outside services about jobs. They do not use the database."""
