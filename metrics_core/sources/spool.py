"""Stores Arrow batches in memory up to a limit, and in temporary files beyond it."""

import tempfile
import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Lock

import pyarrow as pa

from metrics_core.errors import StorageError
from metrics_core.sources.base import Partition
from metrics_core.sources.cancellation import create_temporary_directory


class Spool:
    """Thread-safe. The files are removed with the object, or when the measurement ends."""

    def __init__(self, max_memory_bytes: int) -> None:
        self._max_memory_bytes = max_memory_bytes
        self._directory: tempfile.TemporaryDirectory[str] | None = None
        self._lock = Lock()
        self._byte_count = 0

    def reserve_memory(self, table: pa.Table | pa.RecordBatch) -> bool:
        """Count the bytes of `table`, and return whether it may stay in memory."""
        byte_count = table.nbytes
        with self._lock:
            self._byte_count += byte_count
            return self._byte_count <= self._max_memory_bytes

    def create_path(self) -> str:
        with self._lock:
            if self._directory is None:
                self._directory = create_temporary_directory()
                weakref.finalize(self, self._directory.cleanup)
        return str(Path(self._directory.name, uuid.uuid4().hex))

    def write_table(self, table: pa.Table) -> str:
        path = self.create_path()
        with pa.ipc.new_stream(path, table.schema) as writer:
            writer.write(table.combine_chunks())
        return path

    def read_table(self, path: str) -> pa.Table:
        """Map a file into memory, so that only the rows and columns in use are loaded."""
        with pa.memory_map(path) as file:
            return pa.ipc.open_stream(file).read_all()


class SpooledTable:
    """A `Table` of batches that have been read or computed once."""

    rereadable = True
    schema: pa.Schema

    def __init__(self, max_memory_bytes: int) -> None:
        self._spool = Spool(max_memory_bytes)
        self._partitions: list[Partition] = []

    def add_batch(self, table: pa.Table) -> None:
        nullable = {name for name in table.column_names if table[name].null_count}
        stored = table if self._spool.reserve_memory(table) else self._spool.write_table(table)
        read = partial(_read_batch, self._spool, stored)
        self._partitions.append(Partition(read, table.num_rows, nullable.__contains__))

    def list_partitions(self) -> list[Partition]:
        return list(self._partitions)


def _read_batch(
    spool: Spool, stored: pa.Table | str, columns: Sequence[str], _: Sequence[str]
) -> Iterator[pa.Table]:
    table = spool.read_table(stored) if isinstance(stored, str) else stored
    yield table.select(list(columns))


@contextmanager
def translate_spill_errors(action: str) -> Iterator[None]:
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(
            f"cannot {action} in {tempfile.gettempdir()} (set TMPDIR to change it): {error}"
        ) from None
