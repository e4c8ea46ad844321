"""The database, on SQLite or PostgreSQL. Nothing above this package writes SQL."""
