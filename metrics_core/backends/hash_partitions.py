"""Partitions rows by hash, in memory up to a limit and in temporary files beyond it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metrics_core.backends.key_hash import MULTIPLIER
from metrics_core.backends.parallel import for_each_batch
from metrics_core.backends.table_layout import compact_table, concatenate_batches
from metrics_core.records.batch import Array
from metrics_core.sources.base import get_batch_size
from metrics_core.sources.spool import Spool
from metrics_core.validation.arrays import from_numpy

_DEFAULT_PARTITION_COUNT = 64
# Each partition has an open file, and a process may be limited to 256.
_MAX_PARTITION_COUNT = 200
# Below depth 0, every thread has partitions of its own.
_MAX_NESTED_PARTITION_COUNT = 16
_WRITE_BUFFER_BYTES = 1 << 16


def get_partition_count(row_count: int, partition_row_count: int) -> int:
    """Return the count that gives partitions of `partition_row_count`. 0 rows means unknown."""
    return math.ceil(row_count / partition_row_count) or _DEFAULT_PARTITION_COUNT


@dataclass
class Segment:
    """Up to about one batch of a partition's rows that have one schema, in memory or in a file."""

    spool: Spool
    schema: pa.Schema
    path: str | None
    batches: list[pa.RecordBatch] = field(default_factory=list)
    row_count: int = 0

    def read_table(self) -> pa.Table:
        """Return the rows without copying them, in many chunks."""
        return (
            self.spool.read_table(self.path) if self.path else pa.Table.from_batches(self.batches)
        )


def read_segments(segments: Sequence[Segment], names: Sequence[str] | None = None) -> pa.Table:
    """Return the columns `names`, or all columns, as one contiguous table."""
    tables = [segment.read_table() for segment in segments]
    return concatenate_batches([t.select(list(names)) for t in tables] if names else tables)


def iter_segment(segment: Segment) -> Iterator[pa.Table]:
    yield read_segments([segment])


class HashPartition:
    """Threads may add rows until `close` is called. It can be read after that."""

    rereadable = True

    def __init__(self, spool: Spool) -> None:
        self._spool, self._lock = spool, Lock()
        self._file: Any = None
        self._writer: Any = None
        self.segments: list[Segment] = []
        self.row_count = 0

    def add_batch(self, batch: pa.RecordBatch, is_in_memory: bool) -> None:
        with self._lock:
            segment = self.segments[-1] if self.segments else None
            if (
                segment is None
                or is_in_memory != (segment.path is None)
                or segment.row_count + len(batch) > get_batch_size(batch.num_columns)
                or segment.schema != batch.schema
            ):
                segment = self._start_segment(batch.schema, is_in_memory)
            if is_in_memory:
                segment.batches.append(batch)
            else:
                self._writer.write_batch(batch)
            segment.row_count += len(batch)
            self.row_count += len(batch)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._file.close()
            self._file = self._writer = None

    def for_each_batch(self, function: Callable[[pa.Table], object], thread_count: int) -> None:
        for_each_batch(map(iter_segment, self.segments), function, thread_count)

    def delete_rows(self) -> None:
        while self.segments:
            if path := self.segments.pop().path:
                Path(path).unlink()

    def _start_segment(self, schema: pa.Schema, is_in_memory: bool) -> Segment:
        self.close()
        path = None if is_in_memory else self._spool.create_path()
        if path:
            self._file = pa.output_stream(path, None, _WRITE_BUFFER_BYTES)
            self._writer = pa.ipc.new_stream(self._file, schema)
        self.segments.append(Segment(self._spool, schema, path))
        return self.segments[-1]


class HashPartitioner:
    """Thread-safe. Rows with equal hashes go to the same partition."""

    def __init__(
        self, spool: Spool, depth: int, partition_count: int = _DEFAULT_PARTITION_COUNT
    ) -> None:
        """To split a partition again, use the next `depth`, which selects another hash function."""
        max_count = _MAX_NESTED_PARTITION_COUNT if depth else _MAX_PARTITION_COUNT
        self._spool = spool
        self._multiplier = np.uint64(pow(MULTIPLIER, depth + 1, 1 << 64))
        self._partitions = [HashPartition(spool) for _ in range(min(partition_count, max_count))]

    def add_batch(self, table: pa.Table, hashes: Array) -> None:
        if not len(table):
            return
        batch, count = compact_table(table).combine_chunks().to_batches()[0], len(self._partitions)
        offsets = [0, len(batch)]
        if count > 1:
            products = hashes * self._multiplier
            products >>= np.uint64(32)
            products *= np.uint64(count)
            products >>= np.uint64(32)
            indices = products.astype(np.uint8)
            order = indices.argsort(kind="stable")
            starts = indices.searchsorted(np.arange(count, dtype=np.uint8), sorter=order)
            offsets = [*starts.tolist(), len(batch)]
            batch = pc.take(batch, from_numpy(order), boundscheck=False)
        is_in_memory = self._spool.reserve_memory(batch)
        for partition, start, stop in zip(self._partitions, offsets, offsets[1:], strict=False):
            if start < stop:
                partition.add_batch(batch.slice(start, stop - start), is_in_memory)

    def close(self) -> list[HashPartition]:
        """Return all partitions, including the empty ones."""
        for partition in self._partitions:
            partition.close()
        return self._partitions
