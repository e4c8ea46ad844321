"""This module lets the engines of all tests share their compiled statements.

SQLAlchemy compiles a statement once for each engine. Each test has new engines and runs most
statements only a few times, so compiling would take a fifth of its time.
"""

from functools import partial

import sqlalchemy as sa


class CacheForEachKindOfDatabase(sa.util.LRUCache):
    """SQLAlchemy's keys start with one engine's dialect. Here, only its name counts."""

    def get(self, key, default=None):
        return super().get(_with_name_of_dialect(key), default)

    def __setitem__(self, key, value):
        super().__setitem__(_with_name_of_dialect(key), value)


def _with_name_of_dialect(key):
    dialect, *rest = key
    return dialect.name, *rest


_OPTIONS = {"compiled_cache": CacheForEachKindOfDatabase(2000)}


def share_between_engines(patch):
    patch.setattr(sa, "create_engine", partial(sa.create_engine, execution_options=_OPTIONS))
