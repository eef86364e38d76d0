"""Servers of our own, on a private port and folder, so that crashing them troubles nobody."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import make_url
from sqlalchemy.exc import DBAPIError

from tests.services import engine_for, program
from tests.support import free_port, wait_for

USER = "nobody" if os.geteuid() == 0 else None  # none of these servers agrees to run as root


class Server:
    def __init__(self, folder, url, command, crash_signal=signal.SIGKILL):
        self.url = url
        self.folder = folder
        self._log = folder / "server.log"
        self._process = None
        self._command = command
        self._crash_signal = crash_signal

    def start(self):
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command, user=USER, cwd=self._log.parent, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        wait_for(self._answers, 90)

    def crash(self):
        if self._process:
            self._process.send_signal(self._crash_signal)
            self._process.wait()

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def _answers(self):
        assert self._process.poll() is None, self._log.read_text()
        try:
            engine_for(self.url).connect().close()
        except DBAPIError:
            time.sleep(0.05)
            return False
        return True


class Replicated:
    """A PostgreSQL primary and its synchronous standby, which can change places."""

    def __init__(self, primary, standby):
        self.urls = [primary.url, standby.url]
        self._primary, self._standby = primary, standby

    @property
    def url(self):
        return self._primary.url

    def crash(self):
        self._primary.crash()

    def start(self):
        self._primary.start()
        self._wait_for_standby()

    def promote(self):
        """The primary crashes, and the standby takes writes on its own until `add_standby`."""
        self._primary.crash()
        self._primary, self._standby = self._standby, self._primary
        self._set_standbys("")
        assert execute(self.url, "SELECT pg_promote()") == [(True,)]

    def add_standby(self):
        shutil.rmtree(self._standby.folder / "data", ignore_errors=True)
        options = ["--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        _run(self._standby.folder, _postgres_program("pg_basebackup"), f"--dbname={self.url}", *options)
        self._standby.start()
        self._set_standbys("*")
        self._wait_for_standby()

    def _set_standbys(self, names):
        execute(self.url, f"ALTER SYSTEM SET synchronous_standby_names = '{names}'", "SELECT pg_reload_conf()")

    def _wait_for_standby(self):
        """Once it has confirmed a commit, it has all the earlier ones."""
        wait_for(lambda: execute(self.url, "SELECT sync_state FROM pg_stat_replication") == [("sync",)], 90)
        execute(self.url, "CREATE TABLE confirmed (); DROP TABLE confirmed")


def execute(url, *statements):
    """The rows of the last. It can write even where sessions begin read-only."""
    with engine_for(url, isolation_level="AUTOCOMMIT").connect() as conn:
        if conn.dialect.name == "postgresql":
            conn.exec_driver_sql("SET default_transaction_read_only = off")
        result = [conn.exec_driver_sql(statement) for statement in statements][-1]
        return result.all() if result.returns_rows else None


def _postgres_program(name):
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return program(name, extra_path=os.pathsep.join(map(str, installed)))


def _postgres(folder, port):
    options = ["--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-locale", "--wal-segsize=1"]
    _run(folder, _postgres_program("initdb"), *options, "data")
    return _postgres_without_data(folder, port)


def _postgres_without_data(folder, port):
    command = [_postgres_program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-N", "200"]
    command += ["--wal_keep_size=128MB", "--wal_retrieve_retry_interval=100ms"]
    # SIGQUIT ends every backend with no checkpoint, so the next start is a crash recovery.
    return Server(folder, f"postgresql://postgres@127.0.0.1:{port}/postgres", command, signal.SIGQUIT)


def _mysql(folder, port):
    """MariaDB, or the MySQL whose `mysqld` is named by TEST_MYSQLD."""
    mysqld = os.environ.get("TEST_MYSQLD")
    command = [mysqld or program("mariadbd"), "--no-defaults", f"--datadir={folder}/data", f"--tmpdir={folder}"]
    command += [f"--socket={folder}/socket", f"--port={port}", "--bind-address=127.0.0.1"]
    # PyMySQL would load every root certificate for each connection, and faults make many.
    url = f"mysql://root@127.0.0.1:{port}/tocsin?ssl_disabled=true"
    if mysqld:
        (folder / "init.sql").write_text("CREATE DATABASE tocsin;")
        _run(folder, *command, "--initialize-insecure", f"--init-file={folder}/init.sql", "--log-error=../init.log")
        return Server(folder, url, [*command, "--mysqlx=OFF"])
    _run(folder, "mkdir", "-p", "data/tocsin")
    # Without grant tables there are no system tables to install.
    server = Server(folder, url, [*command, "--skip-grant-tables", "--innodb-log-file-size=16M"])
    server.start()
    server.stop()  # InnoDB's new files survive a crash only after one clean shutdown
    return server


def _run(folder, *command):
    subprocess.run(command, user=USER, cwd=folder, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def _running(make, *, start=True):
    with tempfile.TemporaryDirectory(prefix="tocsin-server-") as folder:
        if USER:
            shutil.chown(folder, USER)
        server = make(Path(folder), free_port())
        try:
            if start:
                server.start()
            yield server
        finally:
            server.crash()


def private_server(database):
    return _running({"postgres": _postgres, "mysql": _mysql}[database])


@contextmanager
def replicated_postgres():
    with _running(_postgres) as primary, _running(_postgres_without_data, start=False) as standby:
        (pair := Replicated(primary, standby)).add_standby()
        yield pair


def pgbouncer(url):
    """In transaction mode, with fewer server connections than one instance has client ones."""
    target = make_url(url)
    password = f"password={target.password}" if target.password else ""

    def make(folder, port):
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={target.host} port={target.port or 5432} user={target.username} {password}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        address = target.set(host="127.0.0.1", port=port).render_as_string(False)
        return Server(folder, address, [program("pgbouncer"), "pgbouncer.ini"])

    return _running(make)
