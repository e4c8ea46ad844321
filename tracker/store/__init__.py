"""The database, on SQLite or PostgreSQL. No other package writes SQL.

Queries name the columns of the models in `tables`, so that mypy checks them. A single row is read
or changed as a model, through a `Session`. Statements that touch many rows, and upserts, run on the
connection itself, which is 3 to 25 times quicker.
"""
