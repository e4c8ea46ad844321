"""This module loads the plugin class that a table of settings names, and validates the table."""

from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, NoReturn

from tracker.core.errors import InputError
from tracker.core.validation import nearest, suggest, validate


class PluginLoader:
    """A `PluginLoader` loads the plugins of one entry point group, such as the schedulers."""

    def __init__(self, group: str, *, section: str, key: str, file: Path | None) -> None:
        """Find the group's plugins. Each table in `section` names its plugin under `key`."""
        self.points = {point.name: point for point in entry_points(group=group)}
        self._section, self._key, self._file = section, key, file

    def load(self, name: str, table: Mapping[str, Any]) -> tuple[Any, Any]:
        """Return the plugin class that the table names, and the table as that class's `Settings`.

        Raise `InputError` if the plugin is unknown or the settings are invalid.
        """
        prefix, key = f"{self._section}.{name}.", self._key
        if key not in table:
            if misspelt := next((other for other in table if nearest(other, [key])), None):
                self._raise_input_error(
                    f"unknown setting '{prefix}{misspelt}'; did you mean {key!r}?"
                )
            self._raise_input_error(
                f"setting '{prefix}{key}' is required; {suggest('', self.points)}"
            )
        kind = str(table[key])
        if kind not in self.points:
            self._raise_input_error(
                f"{prefix}{key}: unknown {key} {kind!r}; {suggest(kind, self.points)}"
            )
        try:
            cls = self.points[kind].load()
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"cannot load the {key} {kind!r} from {self.points[kind].value}: {error}; "
                "upgrade or remove the package that provides it"
            ) from None
        return cls, validate(
            cls.Settings, table, noun="setting", where=str(self._file), prefix=prefix
        )

    def _raise_input_error(self, message: str) -> NoReturn:
        raise InputError(f"{self._file}: {message}")
