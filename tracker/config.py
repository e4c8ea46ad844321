"""This module finds and reads the settings.

The tables of clusters, sources and reporters are passed on unchecked, because each plugin validates
its own.
"""

import hashlib
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self

import platformdirs
from pydantic import AfterValidator, Field, model_validator

from tracker.core.errors import InputError
from tracker.core.validation import PositiveDuration, SecretFile, Strict, suggest, validate
from tracker.system import credentials
from tracker.system.files import decode_text, read_file_or_pipe

_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)
_MAX_FILE_BYTES = 4 * 2**20
_KEY_PART = r"""[\w-]++|"(?>(?:[^"\\\n]++|\\.)*)"|'[^'\n]*+'"""
_ENDLESS_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_KEY_PART})[ \t]*+){{100}}")
"""The time and memory that `tomllib` needs grow with the square of the parts in a key."""
_COMPONENT_SECTIONS = ("clusters", "sources", "reporters")


class GroupSettings(Strict):
    """These settings come from one `[groups.NAME]` table."""

    max_active: int | None = Field(None, ge=1)
    hook_timeout: PositiveDuration | None = None


_NO_SETTINGS = GroupSettings()


def _check_host_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise ValueError(f"{name!r} must be a host's name alone, with no scheme or port")
    return name.lower()


class WebSettings(Strict):
    """These settings come from the `[web]` table, and say who may read the status page."""

    token_env: str | None = Field(None, min_length=1)
    token_file: SecretFile | None = None
    allowed_hosts: tuple[Annotated[str, AfterValidator(_check_host_name)], ...] = ()
    show_logs: bool = False
    show_parameters: bool = False

    @model_validator(mode="after")
    def _check_token_source(self) -> Self:
        credentials.one_of("token", self.token_env, self.token_file, required=False)
        if (self.show_logs or self.show_parameters) and not self.has_token:
            raise ValueError(
                "logs and parameters may hold secrets, so show_logs and show_parameters need an "
                "access token; set token_file too"
            )
        return self

    @property
    def has_token(self) -> bool:
        return bool(self.token_env or self.token_file)

    def token(self) -> str:
        """Read and return the access token. Raise `InputError` if it is missing or too short."""
        token = credentials.read("access token", self.token_env, self.token_file)
        if len(token) < credentials.SHORTEST:
            raise InputError(
                f"the access token must have at least {credentials.SHORTEST} characters; "
                "`openssl rand -hex 24` makes a good one"
            )
        return token


class FileSettings(Strict):
    """This model holds the settings file as written, before any path is resolved."""

    state_dir: str | None = Field(None, min_length=1)
    database: str | None = Field(None, min_length=1)
    log_file: str | None = Field(None, min_length=1)
    trust_locks: bool = False
    default_cluster: str | None = None
    hook_timeout: PositiveDuration = timedelta(hours=1)
    max_hooks: int = Field(32, ge=1)
    clusters: dict[str, dict[str, Any]] = Field(default_factory=dict)
    groups: dict[str, dict[str, Any]] = Field(default_factory=dict)
    sources: dict[str, dict[str, Any]] = Field(default_factory=dict)
    reporters: dict[str, dict[str, Any]] = Field(default_factory=dict)
    web: WebSettings = Field(default_factory=WebSettings)


@dataclass(frozen=True, slots=True)
class SettingsFile:
    """A settings file says where the settings are read from, and what overrides them.

    It depends on neither the current directory nor the environment, so it can be read again later.
    """

    path: Path
    """The path is absolute. Its symbolic links are kept, because one may be pointed elsewhere."""
    is_default: bool
    state_dir: Path | None
    """This is the value of $TRACKER_STATE_DIR."""
    database: Path | str | None = field(repr=False)
    """This is the value of $TRACKER_DATABASE."""

    @classmethod
    def find(cls, path: str | os.PathLike[str] | None = None) -> Self:
        """Choose `path`, or else $TRACKER_CONFIG, or else the default file.

        The current directory is never searched, because it may be someone else's checkout.
        """
        cwd, named = Path(), path or os.environ.get("TRACKER_CONFIG")
        state_dir, database = map(os.environ.get, ("TRACKER_STATE_DIR", "TRACKER_DATABASE"))
        return cls(
            _resolve(str(named), cwd, follow_links=False) if named else default_file(),
            is_default=not named,
            state_dir=_resolve(state_dir, cwd) if state_dir else None,
            database=_parse_database(database, cwd, "TRACKER_DATABASE") if database else None,
        )

    @property
    def key(self) -> str:
        """Return a name that is the same for every process that finds its settings in this way."""
        path = os.path.normpath(self.path)
        return hashlib.sha256(ascii((path, self.state_dir, self.database)).encode()).hexdigest()

    @property
    def to_name(self) -> str | None:
        """Return the path that a command must give to `--config`, or None if it finds the file."""
        return None if self.path == self.find().path else str(self.path)

    def read(self) -> str | None:
        """Return the file's text, or raise `InputError`. Only the default file may be missing."""
        if self.is_default and not os.path.exists(self.path):  # noqa: PTH110 (Path may raise)
            return None
        try:
            return decode_text(read_file_or_pipe(self.path, _MAX_FILE_BYTES))
        except OSError as error:
            raise InputError(f"cannot read the settings in {self.path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise InputError(f"{self.path} is not UTF-8 text; save it as UTF-8") from None


@dataclass(frozen=True, slots=True)
class Config:
    """A config holds the settings in effect, with environment overrides and absolute paths."""

    file: Path | None
    state_dir: Path
    database: Path | str = field(repr=False)
    """The database is an SQLite file, or a PostgreSQL URL that may contain a password."""
    log_file: Path | None
    trust_locks: bool
    default_cluster: str | None
    hook_timeout: timedelta
    max_hooks: int
    clusters: Mapping[str, Mapping[str, Any]]
    groups: Mapping[str, GroupSettings]
    sources: Mapping[str, Mapping[str, Any]]
    reporters: Mapping[str, Mapping[str, Any]]
    web: WebSettings
    origin: SettingsFile
    text: str | None = field(repr=False, compare=False)
    """The settings were parsed from this text. It is None if there is no file."""

    def group(self, name: str | None) -> GroupSettings:
        """Return a group's own settings, or else those of the longest pattern that matches it."""
        if name is None:
            return _NO_SETTINGS
        patterns = [pattern for pattern in self.groups if fnmatchcase(name, pattern)]
        best = name if name in self.groups else max(patterns, key=len, default="")
        return self.groups.get(best, _NO_SETTINGS)

    def without_secrets(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return the variables of `environment` that a job or a scheduler's command may see."""
        names = {"TRACKER_DATABASE"}
        if isinstance(self.database, str):
            names.add("PGPASSWORD")
        secrets = {self.database, *credentials.named_in(self.tables_with_secrets)}
        return {k: v for k, v in environment.items() if k not in names and v.strip() not in secrets}

    @property
    def tables_with_secrets(self) -> list[Mapping[str, object]]:
        """Return the tables of the settings that may name a secret."""
        web = self.web.model_dump(exclude_none=True)
        nested = (source.get("profiles") for source in self.sources.values())
        profiles = [
            p for n in nested if isinstance(n, dict) for p in n.values() if isinstance(p, dict)
        ]
        return [*self.sources.values(), *profiles, *self.reporters.values(), web]


def default_file() -> Path:
    return platformdirs.user_config_path("tracker") / "config.toml"


def is_postgresql(text: str) -> bool:
    return re.match(r"postgres(ql)?(\+psycopg)?://", text) is not None


def records_directory() -> Path:
    """Return where the tracker notes what it must find even if the settings or the state are gone.

    No setting moves this directory, and it lies outside the default state folder.
    """
    return platformdirs.user_state_path("tracker-records")


def load(path: str | os.PathLike[str] | None = None) -> Config:
    """Read the settings from `path`, from $TRACKER_CONFIG, or from the default file.

    Raise `InputError` if they are unreadable or invalid.
    """
    origin = SettingsFile.find(path)
    return parse(origin, origin.read())


def parse(origin: SettingsFile, text: str | None) -> Config:
    """Return the settings in a file's text, or the defaults if there is no file.

    Raise `InputError` if they are invalid.
    """
    if text is None:
        return _build_config(FileSettings(), origin, None, None)
    file = origin.path if origin.is_default else _resolve(str(origin.path), Path())
    if _ENDLESS_KEY.search(text):
        raise InputError(f"{file} has a key of more than 100 parts")
    try:
        tables = tomllib.loads(text)
    except (ValueError, RecursionError) as error:  # A huge number raises a plain ValueError.
        raise InputError(f"{file} is not valid TOML: {error}") from None
    settings = validate(FileSettings, tables, noun="setting", where=str(file))
    for section in _COMPONENT_SECTIONS:
        for name, table in getattr(settings, section).items():
            if misplaced := table.keys() & FileSettings.model_fields.keys() - {
                "groups",
                *_COMPONENT_SECTIONS,
            }:
                key = f"{section}.{name}.{min(misplaced)}"
                raise InputError(
                    f"{file}: unknown setting {key!r}; move it above the first [table]"
                )
            if not _NAME.fullmatch(name):
                rule = "may hold only letters, digits and _.-"
                raise InputError(f"{file}: {section.removesuffix('s')} name {name!r} {rule}")
    chosen = settings.default_cluster
    if chosen is not None and settings.clusters and chosen not in settings.clusters:
        hint = suggest(chosen, settings.clusters)
        raise InputError(f"{file}: default_cluster: there is no cluster {chosen!r}; {hint}")
    return _build_config(settings, origin, file, text)


def _build_config(
    settings: FileSettings, origin: SettingsFile, file: Path | None, text: str | None
) -> Config:
    """Combine the file's settings with the environment's overrides and the defaults.

    A relative path in the file starts from the file's directory.
    """
    base = file.parent if file else Path()
    if origin.state_dir:
        state_dir = origin.state_dir
    elif settings.state_dir:
        state_dir = _resolve(settings.state_dir, base)
    else:
        state_dir = platformdirs.user_state_path("tracker")

    if origin.database:
        database = origin.database
    elif settings.database:
        database = _parse_database(settings.database, base, f"{file}: database")
    else:
        database = state_dir / "tracker.db"

    return Config(
        file=file,
        state_dir=state_dir,
        database=database,
        log_file=_resolve(settings.log_file, base) if settings.log_file else None,
        trust_locks=settings.trust_locks,
        default_cluster=settings.default_cluster,
        hook_timeout=settings.hook_timeout,
        max_hooks=settings.max_hooks,
        clusters=settings.clusters,
        groups={
            name: validate(
                GroupSettings, table, noun="setting", where=str(file), prefix=f"groups.{name}."
            )
            for name, table in settings.groups.items()
        },
        sources=settings.sources,
        reporters=settings.reporters,
        web=settings.web,
        origin=origin,
        text=text,
    )


def _parse_database(text: str, base: Path, where: str) -> Path | str:
    """Return a PostgreSQL URL unchanged, or else the absolute path of an SQLite file."""
    if is_postgresql(text):
        return text
    path = text.removeprefix("sqlite:///")
    if not path or path == ":memory:" or re.search(r"://|\bpassword=", path):
        raise InputError(f"{where} must be the path of an SQLite file, or a postgresql:// URL")
    return _resolve(path, base)


def _resolve(text: str, base: Path, *, follow_links: bool = True) -> Path:
    try:
        path = base / Path(text).expanduser()
        resolved = path.resolve()  # This also refuses a loop of links, or a NUL.
        return resolved if follow_links else path.absolute()
    except (RuntimeError, ValueError, OSError) as error:
        raise InputError(f"cannot make sense of the path {text!r}: {error}") from None
