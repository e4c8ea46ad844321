"""This module provides servers that write their own bytes, for what HTTP libraries never send."""

import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


class RawServer(socketserver.ThreadingTCPServer):
    """This server calls `talk` with each connection, and counts those that have ended."""

    daemon_threads = True

    def __init__(self, talk, tls):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}"
        self.ended = threading.Semaphore(0)
        self._talk, self._tls = talk, tls

    def finish_request(self, request, client_address):
        with (
            suppress(OSError),
            self._tls.wrap_socket(request, server_side=True) if self._tls else request as client,
        ):
            self._talk(client)
        self.ended.release()


@contextmanager
def serving(talk, tls=None):
    with RawServer(talk, tls) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def answering(*replies, then=b"", every=0.02):
    """Return a `talk` that gives each request the next reply, and then repeats `then` for ever."""

    def talk(client):
        for reply in replies:
            client.recv(2**16)
            client.sendall(reply)
        while then:
            client.sendall(then)
            select.select([], [], [], every)

    return talk


def tunnel_to(server):
    """Return a `talk` for a proxy that connects every client to this server."""

    def talk(client):
        assert client.recv(2**16).startswith(b"CONNECT ")
        with socket.create_connection(server.server_address) as upstream:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            other_end = {client: upstream, upstream: client}
            while True:
                ready = select.select(list(other_end), [], [])[0][0]
                if not (data := ready.recv(2**16)):
                    return
                other_end[ready].sendall(data)

    return talk


def certify(path):
    """Write a self-signed certificate for 127.0.0.1, and return a server's context that has it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={path.stem}")
    day = timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    path.write_bytes(certificate.public_bytes(pem))
    key_file = path.with_suffix(".key")
    key_file.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, key_file)
    return context
