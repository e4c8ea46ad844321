"""A thread in the background, such as one that asks for usage, may outlive the database's user."""

import sqlite3

import pytest


def is_closed(driver):
    if not isinstance(driver, sqlite3.Connection):
        return driver.closed
    try:
        driver.cursor()
    except sqlite3.ProgrammingError:
        return True
    return False


@pytest.mark.parametrize("kind", ["read", "write"])
def test_a_transaction_that_is_open_at_the_close_ends_and_leaves_no_connection(database, kind):
    with getattr(database, kind)() as connection:
        driver = connection.connection.dbapi_connection
        database.close()
        assert connection.exec_driver_sql("SELECT 1").scalar() == 1
    assert is_closed(driver)


def test_a_connection_is_kept_for_the_next_transaction_only_until_the_close(database):
    def used_connection():
        with database.read() as connection:
            return connection.connection.dbapi_connection

    before = used_connection()
    assert not is_closed(before)
    database.close()
    assert is_closed(before)
    assert is_closed(used_connection())
