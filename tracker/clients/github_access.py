"""This module holds the credentials for GitHub: either a token or an App's installation."""

import re
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from tracker.core.errors import InputError
from tracker.core.validation import Duration, SecretFile, Strict
from tracker.system import credentials
from tracker.system.file_processes import read_at_most
from tracker.system.http import Url

API_URL = "https://api.github.com"
WRITE_INTERVAL = timedelta(seconds=1)
_CLOCK_SKEW = timedelta(minutes=1)
_SIGNATURE_LIFETIME = timedelta(minutes=9)
"""GitHub accepts a maximum of ten minutes, measured by its own clock."""
_APP_SETTINGS = ("app_id", "installation_id", "private_key_file")


def _check_app_id(value: object) -> str:
    if not re.fullmatch(r"[\w.]+", str(value), re.ASCII):
        raise ValueError("must be the App's number or client id, and nothing else")
    return str(value)


AppId = Annotated[str, BeforeValidator(_check_app_id)]
WriteInterval = Annotated[Duration, Field(le=timedelta(seconds=10))]


class Access(Strict):
    api_url: Url = API_URL
    write_interval: WriteInterval = WRITE_INTERVAL
    token_env: str | None = None
    token_file: SecretFile | None = None
    app_id: AppId | None = None
    installation_id: int | None = Field(None, ge=1)
    private_key_file: SecretFile | None = None

    @model_validator(mode="after")
    def _check_one_identity(self) -> Self:
        credentials.one_of("token", self.token_env, self.token_file, required=False)
        missing = [name for name in _APP_SETTINGS if getattr(self, name) is None]
        if bool(self.token_env or self.token_file) == (len(missing) < len(_APP_SETTINGS)):
            raise ValueError(
                f"give either token_env, token_file, or an App's {', '.join(_APP_SETTINGS)}"
            )
        if 0 < len(missing) < len(_APP_SETTINGS):
            raise ValueError(f"an App needs its {' and '.join(missing)} too")
        return self

    def token(self) -> str:
        return credentials.read("token", self.token_env, self.token_file)

    def signature(self, now: datetime) -> str:
        """Return a JWT that authenticates the tracker as the App.

        Raise `InputError` if PyJWT is not installed or the private key cannot be used.
        """
        try:
            import jwt
            from cryptography.exceptions import UnsupportedAlgorithm
        except ImportError:
            raise InputError(
                "a GitHub App needs PyJWT: install the tracker with its `github-app` extra"
            ) from None
        claims = {"iss": self.app_id, "iat": now - _CLOCK_SKEW, "exp": now + _SIGNATURE_LIFETIME}
        path = Path(str(self.private_key_file))
        try:
            key = read_at_most(path, credentials.MAX_FILE_BYTES)
            return jwt.encode(claims, key, algorithm="RS256")
        except OSError as error:
            raise InputError(f"cannot read the App's key in {path}: {error.strerror}") from None
        except (jwt.PyJWTError, UnsupportedAlgorithm, ValueError, TypeError, AttributeError):
            raise InputError(f"{path} is not a private RSA key in PEM, with no password") from None
