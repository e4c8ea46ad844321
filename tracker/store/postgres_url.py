"""Reads a PostgreSQL URL with libpq's own parser, and keeps its secrets out of sight."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import cycle
from typing import NamedTuple, Self

import sqlalchemy as sa

from tracker.core.errors import InputError

_SECRET = re.compile(r"password|secret|scram_\w+_key")
"""This pattern finds the parameters that are secret, such as `password` and `sslpassword`."""
_SERVICE = "tracker"


class ProgramLogin(NamedTuple):
    """How one of PostgreSQL's own programs connects, with no secret on its command line."""

    conninfo: str
    environment: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class PostgresUrl:
    """The connection parameters that a URL stands for, by libpq's names."""

    parameters: Mapping[str, str] = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a URL. Raise `InputError`, which quotes no part of it, if it cannot be read."""
        try:
            import psycopg
        except ImportError:
            raise InputError(
                "PostgreSQL needs a driver: install the tracker with its `postgres` extra"
            ) from None

        text = "postgresql://" + text.partition("://")[2]
        for read in (_read_as_libpq, _read_as_sqlalchemy):
            with suppress(psycopg.Error, sa.exc.ArgumentError, ValueError):
                if _is_plausible(parameters := read(text)):
                    return cls(parameters)
        raise InputError(
            "the database's URL should look like postgresql://user:password@host:5432/name, "
            "with any @ or / in the password written as %40 or %2F, and with only libpq's "
            "parameters after a ?"
        )

    def __str__(self) -> str:
        """Name the database without its secrets, so that the text is safe to show."""
        user, hosts, ports, name, service = (
            self.parameters.get(key, "") for key in ("user", "host", "port", "dbname", "service")
        )
        servers = ",".join(map(_format_server, hosts.split(","), cycle(ports.split(","))))
        return (
            f"postgresql://{user and f'{user}@'}{servers}{name and f'/{name}'}"
            f"{service and f'?service={service}'}"
        )

    @contextmanager
    def for_program(self) -> Iterator[ProgramLogin]:
        """Give the login to a program such as pg_dump, for the length of the block.

        The secrets go in a private service file, since only the password has a variable. A URL
        that names a service of its own needs its own file, and so can pass only the password.
        """
        from psycopg.conninfo import make_conninfo

        secrets = {k: v for k, v in self.parameters.items() if _SECRET.search(k)}
        public = {k: v for k, v in self.parameters.items() if k not in secrets}
        environment = dict(os.environ)
        if "password" in secrets:
            environment["PGPASSWORD"] = secrets.pop("password")
        with tempfile.NamedTemporaryFile("w") as file:
            if secrets and "service" not in public and "PGSERVICE" not in environment:
                file.writelines([f"[{_SERVICE}]\n", *(f"{k}={v}\n" for k, v in secrets.items())])
                file.flush()
                environment |= {"PGSERVICEFILE": file.name, "PGSERVICE": _SERVICE}
            yield ProgramLogin(make_conninfo("", **public), environment)


def _read_as_libpq(text: str) -> dict[str, str]:
    from psycopg.conninfo import conninfo_to_dict

    return {name: str(value) for name, value in conninfo_to_dict(text).items()}


def _read_as_sqlalchemy(text: str) -> dict[str, str]:
    """Read the forms that only SQLAlchemy knows, which the first release accepted.

    Those are a `/` or a lone `%` in the password, `+` for a space, and `?host=a:1&host=b:2`.
    """
    from psycopg.conninfo import make_conninfo

    url = sa.make_url(text).set(drivername="postgresql+psycopg")
    _, given = url.get_dialect()().create_connect_args(url)
    return _read_as_libpq(make_conninfo("", **given))


def _is_plausible(parameters: Mapping[str, str]) -> bool:
    """Return False if the URL was split in the wrong places, so that a password may be anywhere."""
    host, port, name, options = (
        parameters.get(key, "") for key in ("host", "port", "dbname", "options")
    )
    return not (
        re.search(r"^[^/@].*@|^[^:/]+:\d+$", host)
        or re.search(r"[^\d,]", port)
        or re.search(r"@.*/", name)
        or options.startswith("-c+")
    )


def _format_server(host: str, port: str) -> str:
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
