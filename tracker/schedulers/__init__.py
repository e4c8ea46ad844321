"""This package has one adapter for each batch scheduler.

An adapter builds commands and reads their output. It never uses the database.
"""
