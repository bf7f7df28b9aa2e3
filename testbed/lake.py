"""A DuckLake as DuckDB's own `ducklake` extension sees it."""

import contextlib
import json
import sqlite3
import uuid
from collections.abc import Callable, Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import duckdb
from pyarrow.fs import FileSelector

from testbed.postgres import Postgres
from testbed.s3 import S3
from testbed.waiting import PATIENCE_S, wait_until

# The extensions whose signatures DuckDB has checked, which is most of what loading one costs.
_verified: set[str] = set()


def quote(text: object) -> str:
    """Returns `text` as a SQL string literal."""
    return "'" + str(text).replace("'", "''") + "'"


def connect_duckdb(*extensions: str) -> duckdb.DuckDBPyConnection:
    """Opens an in-memory DuckDB, in UTC, that can attach a lake and downloads nothing."""
    names = ("sqlite_scanner", "ducklake", *extensions)
    skips_check = _verified.issuperset(names)
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "allow_unsigned_extensions": skips_check}
    )
    for name in names:
        folder = files(f"duckdb_extension_{name}") / "extensions" / f"v{duckdb.__version__}"
        connection.execute(f"LOAD {quote(folder / f'{name}.duckdb_extension')}")
    _verified.update(names)
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def in_turn[T](transaction: Callable[[], T], *also: str) -> T:
    """Repeats DuckDB's `transaction` while it fails over another writer's lock, or says `also`.

    SQLite does not wait for the lock on behalf of a transaction that has already read.
    """

    def attempt() -> list[T]:
        try:
            return [transaction()]
        except duckdb.Error as error:
            if not any(words in str(error).lower() for words in ("database is locked", *also)):
                raise
            return []

    return wait_until(attempt, "DuckDB's turn at the catalog")[0]


class Lake:
    """A catalog and a place for files. The first writer creates the lake.

    They are a SQLite file and a folder under `directory`, unless a `postgres` server, a
    `duckdb_file` or an `s3` server takes their place.
    """

    def __init__(
        self,
        directory: Path,
        postgres: Postgres | None = None,
        s3: S3 | None = None,
        duckdb_file: bool = False,
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.postgres, self.s3 = postgres, s3
        self.kind = "postgres" if postgres else "duckdb" if duckdb_file else "sqlite"
        self.catalog_path = directory / f"catalog.{self.kind}"
        self.database = postgres.create_database() if postgres else ""
        place = postgres.conninfo(self.database) if postgres else self.catalog_path
        # A test may point `catalog` and `s3_settings` at proxies. DuckDB still goes direct.
        self.catalog = self._direct_catalog = f"{self.kind}:{place}"
        self.s3_settings = s3.settings() if s3 else {}
        self.data_path = directory / "data"
        self.data = f"s3://{s3.bucket}/{uuid.uuid4().hex}/" if s3 else f"{self.data_path}/"

    @property
    def args(self) -> list[str]:
        """The flags that name this lake."""
        settings = [f"--s3={name}={value}" for name, value in self.s3_settings.items()]
        return ["--catalog", self.catalog, "--data", self.data, *settings]

    @property
    def toml(self) -> str:
        """The `[lake]` section of a pipeline file. More of its keys may follow."""
        keys = {"catalog": self.catalog, "data": self.data}
        keys |= {f"s3.{name}": value for name, value in self.s3_settings.items()}
        return "[lake]\n" + "".join(f"{key} = {json.dumps(text)}\n" for key, text in keys.items())

    def exists(self) -> bool:
        if self.postgres:
            return bool(self.sql("SELECT 1 FROM pg_class WHERE relname = 'ducklake_metadata'"))
        return self.catalog_path.exists()

    def connect(self, *options: str) -> duckdb.DuckDBPyConnection:
        """Attaches the lake as `lake`, the default database, with more ATTACH `options`."""
        # An existing catalog must say for itself where its files are.
        if not self.exists():
            options = (f"DATA_PATH {quote(self.data)}", *options)
        if self.kind == "sqlite":
            options = (f"META_BUSY_TIMEOUT {PATIENCE_S * 1000}", *options)
        clause = f"({', '.join(options)})" if options else ""
        needs = {"postgres_scanner": self.postgres, "httpfs": self.s3}
        connection = connect_duckdb(*(name for name, server in needs.items() if server))
        if self.s3:
            connection.execute(self.s3.duckdb_secret())
        target = quote("ducklake:" + self._direct_catalog.removeprefix("duckdb:"))
        in_turn(lambda: connection.execute(f"ATTACH {target} AS lake {clause}"))
        # As docs/lake.md says to, beside a pipeline.
        connection.execute("SET GLOBAL sqlite_disable_multithreaded_scans = true")
        return connection.execute("USE lake")

    def query(self, sql: str, parameters: object = None) -> list[tuple[Any, ...]]:
        """Returns the rows of the last statement, and holds no lock afterwards.

        A statement that loses to a pipeline's commit or to its upkeep is run again.
        """
        with self.connect() as connection:

            def run(statement: duckdb.Statement, values: object = None) -> list[tuple[Any, ...]]:
                return in_turn(lambda: connection.execute(statement, values).fetchall(), "conflict")

            *first, last = connection.extract_statements(sql)
            for statement in first:
                run(statement)
            return run(last, parameters)

    def sql(self, statement: str) -> list[tuple[Any, ...]]:
        """Runs one statement on the catalog database itself."""
        if self.postgres:
            if statement.startswith("SELECT"):
                return self.postgres.query(statement, self.database)
            self.postgres.execute(statement, self.database)
            return []
        if self.kind == "duckdb":
            with duckdb.connect(self.catalog_path) as database:
                return database.execute(statement).fetchall()
        with self._sqlite() as file, file:
            return file.execute(statement).fetchall()

    def poll(self, select: str) -> list[tuple[Any, ...]]:
        """As `sql`, but returns no rows while the catalog or a table of it is yet to be made."""
        if not self.postgres and not self.catalog_path.exists():
            return []
        try:
            return self.sql(select)
        except (RuntimeError, sqlite3.OperationalError) as error:
            if "no such table" in str(error) or "does not exist" in str(error):
                return []
            raise

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Holds a SQLite catalog's write lock, so a process frozen in the block cannot have it."""
        with self._sqlite() as file:
            file.execute("BEGIN IMMEDIATE")
            yield

    def _sqlite(self) -> contextlib.closing[sqlite3.Connection]:
        return contextlib.closing(sqlite3.connect(self.catalog_path, timeout=PATIENCE_S))

    def files(self) -> list[Path]:
        """Returns every Parquet file, committed or not. One in a bucket starts with its name."""
        if not self.s3:
            return sorted(self.data_path.rglob("*.parquet"))
        folder = FileSelector(self.data.removeprefix("s3://"), allow_not_found=True, recursive=True)
        found = (Path(entry.path) for entry in self.s3.files.get_file_info(folder))
        return sorted(path for path in found if path.suffix == ".parquet")
