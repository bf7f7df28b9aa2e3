"""A DuckLake as DuckDB's own `ducklake` extension sees it."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import duckdb


def quote(text: object) -> str:
    """Returns `text` as a SQL string literal."""
    return "'" + str(text).replace("'", "''") + "'"


def connect_duckdb() -> duckdb.DuckDBPyConnection:
    """Opens an in-memory DuckDB, in UTC, that can attach a lake and downloads nothing."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in ("sqlite_scanner", "ducklake"):
        folder = files(f"duckdb_extension_{name}") / "extensions" / f"v{duckdb.__version__}"
        connection.execute(f"LOAD {quote(folder / f'{name}.duckdb_extension')}")
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


class Lake:
    """A SQLite catalog and a data folder under `directory`. The first writer creates them."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.catalog_path = directory / "catalog.sqlite"
        self.data_path = directory / "data"
        self.catalog = f"sqlite:{self.catalog_path}"
        self.data = f"{self.data_path}/"
        self.args = ["--catalog", self.catalog, "--data", self.data]

    def connect(self, *options: str) -> duckdb.DuckDBPyConnection:
        """Attaches the lake as `lake`, the default database, with more ATTACH `options`."""
        # An existing catalog must say for itself where its files are.
        if not self.catalog_path.exists():
            options = (f"DATA_PATH {quote(self.data)}", *options)
        clause = f"({', '.join(options)})" if options else ""
        connection = connect_duckdb()
        connection.execute(f"ATTACH {quote('ducklake:' + self.catalog)} AS lake {clause}; USE lake")
        return connection

    def query(self, sql: str, parameters: object = None) -> list[tuple[Any, ...]]:
        """Returns the rows of the last statement, and holds no lock afterwards."""
        with self.connect() as connection:
            return connection.execute(sql, parameters).fetchall()

    def files(self) -> list[Path]:
        """Returns every Parquet file in the data folder, committed or not."""
        return sorted(self.data_path.rglob("*.parquet"))
