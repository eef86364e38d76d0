import shutil
import subprocess
import uuid
from contextlib import ExitStack

import pytest
from sqlalchemy import Column, Integer, MetaData, Table

from tests.faults.servers import USER, private_server
from tests.services import engine_for, program


@pytest.fixture
def orders(engine):
    table = Table(f"orders_{uuid.uuid4().hex}", MetaData(), Column("n", Integer, primary_key=True, autoincrement=False))
    table.create(engine)
    yield table
    table.drop(engine)


@pytest.fixture(scope="session")
def own_server():
    """Gives a private server of a kind, which offers TLS with its `certificate` for 127.0.0.1."""
    servers = {}

    def start(database):
        server = stack.enter_context(private_server(database))
        folder = server.folder
        server.certificate, key = folder / "server.crt", folder / "server.key"
        request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=127.0.0.1"]
        request += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", server.certificate, "-keyout", key]
        subprocess.run([program("openssl"), *request], check=True, capture_output=True)
        if USER:
            shutil.chown(key, USER)
        server.stop()
        if database == "postgres":
            server._command += ["-l", f"--ssl_cert_file={server.certificate}", f"--ssl_key_file={key}", "-k", folder]
        else:
            server._command += [f"--ssl-cert={server.certificate}", f"--ssl-key={key}"]
        server.start()
        server.admin = engine_for(server.url, isolation_level="AUTOCOMMIT")
        return server

    with ExitStack() as stack:
        yield lambda database: servers.get(database) or servers.setdefault(database, start(database))
