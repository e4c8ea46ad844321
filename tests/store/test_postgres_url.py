"""Every URL that libpq takes, and those that only the first release took."""

import pytest

from tracker.core.errors import InputError
from tracker.store.postgres_url import PostgresUrl


@pytest.mark.parametrize(
    ("url", "expected", "shown"),
    [
        ("postgresql://", {}, "postgresql://"),
        (
            "postgres://ada:secret@a:1,[::1]:2/db",
            {"user": "ada", "password": "secret", "host": "a,::1", "port": "1,2", "dbname": "db"},
            "postgresql://ada@a:1,[::1]:2/db",
        ),
        (
            "postgresql://%2Frun%2Fpg/db?password=secret&options=-c%20search_path%3Da+b",
            {"host": "/run/pg", "dbname": "db", "password": "secret"}
            | {"options": "-c search_path=a+b"},
            "postgresql:///run/pg/db",
        ),
        (
            "postgresql:///db?host=a,b&port=7&sslpassword=secret",
            {"host": "a,b", "port": "7", "dbname": "db", "sslpassword": "secret"},
            "postgresql://a:7,b:7/db",
        ),
        ("postgresql://?service=lab", {"service": "lab"}, "postgresql://?service=lab"),
        (
            "postgresql+psycopg://ada:secret/100%@h/db",
            {"user": "ada", "password": "secret/100%", "host": "h", "dbname": "db"},
            "postgresql://ada@h/db",
        ),
        (
            "postgresql://ada:12/secret@h/db",
            {"user": "ada", "password": "12/secret", "host": "h", "dbname": "db"},
            "postgresql://ada@h/db",
        ),
        (
            "postgresql:///db?host=a:1&host=b:2&options=-c+search_path%3Dx",
            {"host": "a,b", "port": "1,2", "dbname": "db", "options": "-c search_path=x"},
            "postgresql://a:1,b:2/db",
        ),
    ],
)
def test_a_url_is_read_and_is_shown_without_its_secrets(url, expected, shown):
    parsed = PostgresUrl.parse(url)
    assert (parsed.parameters, str(parsed)) == (expected, shown)
    with parsed.for_program() as login:
        assert "secret" not in login.conninfo + repr(parsed)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ada:my@secret@h/db",
        "postgresql://ada:my@very/secret@h/db",
        "postgresql://ada:secret@h:port/db",
        "postgresql://ada:secret@h/db?colour=red",
        "postgresql://ada:secret@[::1/db",
    ],
)
def test_a_wrong_url_is_refused_without_being_quoted(url):
    with pytest.raises(InputError, match="should look like") as refusal:
        PostgresUrl.parse(url)
    assert "secret" not in str(refusal.value)
