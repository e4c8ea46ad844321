import os
from contextlib import closing
from datetime import timedelta

import pytest

from tests.support.raw_server import certify
from tracker.system import transport
from tracker.system.http import Http


@pytest.fixture
def plain_network(isolated, monkeypatch):
    """Remove the machine's own choice of proxies and certificate authorities."""
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")) or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(transport, "_SYSTEM_BUNDLES", ())


@pytest.fixture
def trusted(plain_network, tmp_path, monkeypatch):
    """Return a server's TLS context, whose certificate the tracker trusts."""
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "trusted.pem"))
    return certify(tmp_path / "trusted.pem")


@pytest.fixture
def http():
    with closing(Http(timedelta(seconds=10))) as http:
        yield http
