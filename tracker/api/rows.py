"""This module has the list in which the Python API returns a table."""

from collections.abc import Iterable
from typing import Any


class Rows(list[dict[str, Any]]):
    """This list has a dict for each row. It knows the names of the columns even if it is empty."""

    def __init__(self, columns: Iterable[str], rows: Iterable[dict[str, Any]]) -> None:
        super().__init__(rows)
        self.columns = list(columns)
