"""Opens DuckDB connections that download no extension and spill to a temporary directory."""

import tempfile
import uuid
from pathlib import Path

import duckdb

from metrics_core.sources.cancellation import register_cleanup


def connect(threads: int | None = None, memory: str = "1GB") -> duckdb.DuckDBPyConnection:
    settings: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "memory_limit": memory,
        # DuckDB creates this directory when it first spills, and removes it on closing.
        "temp_directory": str(Path(tempfile.gettempdir(), f"biasgate-{uuid.uuid4().hex}")),
    }
    connection = duckdb.connect(config=settings | ({"threads": threads} if threads else {}))
    register_cleanup(connection.close)
    connection.execute("SET enable_progress_bar = false")
    return connection


def quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
