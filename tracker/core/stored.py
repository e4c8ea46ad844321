"""Values that are kept in one column, as JSON."""

import json
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, Self


@dataclass(frozen=True, slots=True)
class Stored:
    """A field that is added later needs a default, and none may be renamed."""

    def to_json(self) -> str:
        """Defaults are left out, so a new field changes no value's text."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return json.dumps({field.name: value for field, value in values if value != field.default})

    @classmethod
    @lru_cache(maxsize=64)
    def from_json(cls, text: str) -> Self:
        values: dict[str, Any] = json.loads(text)
        values.update({name: tuple(value) for name, value in values.items() if type(value) is list})
        return cls(**values)
