"""The types of the tables' columns, which are the same on SQLite and PostgreSQL."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from enum import StrEnum
from functools import cache, lru_cache
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


class Labels(sa.TypeDecorator[Any]):
    """A JSON column, which is `jsonb` on PostgreSQL. That dialect is imported only when used."""

    impl = sa.JSON
    cache_ok = True

    def load_dialect_impl(self, dialect: sa.Dialect) -> sa.types.TypeEngine[Any]:
        if dialect.name != "postgresql":
            return self.impl_instance
        from sqlalchemy.dialects.postgresql import JSONB

        return JSONB()

    def coerce_compared_value(self, op: Any, value: Any) -> Any:
        return self.impl_instance.coerce_compared_value(op, value)


def words(kind: type[StrEnum]) -> sa.Enum:
    """Return a column type that stores an enum's values as plain text."""
    return sa.Enum(kind, native_enum=False, length=32, values_callable=lambda e: list(map(str, e)))


class SqliteTime(sa.DateTime):
    """A time in SQLite. It stores the same text as SQLModel's own type, but converts it faster."""

    def bind_processor(self, dialect: sa.Dialect) -> Callable[[datetime | None], str | None]:
        return _as_text

    def result_processor(
        self, dialect: sa.Dialect, coltype: object
    ) -> Callable[[str | None], datetime | None]:
        return lambda text: datetime.fromisoformat(f"{text}Z") if text else None


@lru_cache(maxsize=2048)
def _as_text(time: datetime | None) -> str | None:
    """Return a time as SQLite stores it. A transition writes the same few to several tables."""
    if time is None:
        return None
    if time.tzinfo is None:
        raise ValueError("a time must have its zone")
    return time.astimezone(UTC).isoformat(" ", "microseconds").removesuffix("+00:00")


class Packed(sa.TypeDecorator[Any]):
    """A column that stores a value of any type that pydantic knows, as JSON text.

    Rows with the same text share one decoded value, so the values must not be changed.
    """

    impl = sa.String
    cache_ok = True

    def __init__(self, kind: Any) -> None:
        super().__init__()
        self.kind = kind

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        if value is None:
            return None
        serializer = _adapter(self.kind).serializer
        return _encode(serializer.to_python(value, mode="json", exclude_defaults=True))

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else _unpack(self.kind, value)


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
_encode = json.JSONEncoder(check_circular=False).encode


@lru_cache(maxsize=64)
def _unpack(kind: Any, text: str) -> Any:
    return _adapter(kind).validate_python(json.loads(text))
