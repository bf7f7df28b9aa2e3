"""One PostgreSQL server on loopback, ready for logical replication."""

import json
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path
from typing import Any, Self

from testbed.broker import free_ports
from testbed.waiting import PATIENCE_S, wait_until

BIN = Path(sys.prefix) / "bin"

# PostgreSQL refuses to run as root, so root appears to it as another user.
AS_USER = ["unshare", "--user", "--map-user=1000", "--map-group=1000"] if os.getuid() == 0 else []


class Postgres:
    """Keeps its port and data from one `start` to the next. As a context, it is running.

    The user `postgres` needs no password. Any other role must give its own.
    """

    host = "127.0.0.1"
    user = "postgres"

    def __init__(self, directory: Path) -> None:
        (self.port,) = free_ports(1)
        directory.mkdir(parents=True, exist_ok=True)
        self.log = directory / "postgres.log"
        self._data = directory / "data"
        self._process: subprocess.Popen[bytes] | None = None

    def conninfo(self, database: str = "postgres", port: int | None = None) -> str:
        """The connection string of a database, perhaps by way of a proxy's `port`."""
        return f"host={self.host} port={port or self.port} user={self.user} dbname={database}"

    def execute(self, sql: str, database: str = "postgres") -> str:
        """Runs statements, each in its own transaction unless they say otherwise."""
        flags = ["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1"]
        command = [str(BIN / "psql"), *flags, self.conninfo(database)]
        done = subprocess.run(
            command, input=sql, capture_output=True, text=True, timeout=PATIENCE_S
        )
        if done.returncode != 0:
            raise RuntimeError(f"{sql[:1000]}\n{done.stderr}")
        return done.stdout

    def query(self, sql: str, database: str = "postgres") -> list[tuple[Any, ...]]:
        """Returns the rows of one SELECT, with values as JSON would give them."""
        lines = self.execute(f"SELECT row_to_json(rows) FROM ({sql}) rows", database).split("\n")
        columns = (json.JSONDecoder(object_pairs_hook=list).decode(line) for line in lines if line)
        return [tuple(value for _, value in row) for row in columns]

    def create_database(self) -> str:
        """Returns the name of a new, empty database."""
        name = f"db_{uuid.uuid4().hex[:12]}"
        self.execute(f"CREATE DATABASE {name}")
        return name

    def start(self) -> None:
        """Returns once the server takes queries."""
        settings = {
            "port": self.port,
            "listen_addresses": self.host,
            "unix_socket_directories": "",
            "fsync": "off",
            "wal_level": "logical",
        }
        with self.log.open("ab") as log:
            if not self._data.exists():
                flags = ["-U", self.user, "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"]
                initdb = [*AS_USER, str(BIN / "initdb"), "-D", str(self._data), *flags]
                subprocess.run(initdb, stdout=log, stderr=log, check=True)
                (self._data / "pg_hba.conf").write_text(
                    f"host all,replication {self.user} {self.host}/32 trust\n"
                    f"host all all {self.host}/32 scram-sha-256\n"
                )
            flags = [f"--{name}={value}" for name, value in settings.items()]
            process = self._process = subprocess.Popen(
                [*AS_USER, str(BIN / "postgres"), "-D", str(self._data), *flags],
                stdout=log,
                stderr=log,
            )

        def ready() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"PostgreSQL exited:\n{self.log.read_text()[-4000:]}")
            return subprocess.run([BIN / "pg_isready", "-q", "-d", self.conninfo()]).returncode == 0

        try:
            wait_until(ready, f"PostgreSQL to start; see {self.log}")
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Ends every session and shuts down in good order."""
        self._end(signal.SIGINT)

    def kill(self) -> None:
        """Ends the server and its children as a crash would. The next start replays the log."""
        self._end(signal.SIGQUIT)

    def restart(self) -> None:
        """Crashes and starts again."""
        self.kill()
        self.start()

    def _end(self, number: int) -> None:
        if self._process:
            self._process.send_signal(number)
            self._process.wait(PATIENCE_S)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
