"""Stores validated batches between passes: in memory up to a limit, then in a temporary file."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from threading import Lock
from typing import IO, Any, NamedTuple

from metrics_core.records.batch import RowBatch

MAX_CACHE_BYTES = 192 << 20


class MemoryBudget:
    """The bytes that the caches of one source may still use. All threads share it."""

    def __init__(self) -> None:
        self.remaining_bytes, self._lock = MAX_CACHE_BYTES, Lock()

    def reserve(self, byte_count: int, force: bool = False) -> bool:
        """Take `byte_count` bytes, and return True, if they remain or with `force`."""
        with self._lock:
            if is_reserved := force or byte_count <= self.remaining_bytes:
                self.remaining_bytes -= byte_count
            return is_reserved

    def release(self, byte_count: int) -> None:
        self.reserve(-byte_count, force=True)


class _Extent(NamedTuple):
    size: int
    offset: int


class BatchCache:
    """An `AggregationState` that all threads share."""

    def __init__(self, budget: MemoryBudget, can_spill: bool) -> None:
        self._budget, self._can_spill = budget, can_spill
        self._batches: list[RowBatch] = []
        self._extents: list[tuple[_Extent, _Extent]] = []
        self._lock = Lock()

    def has_room(self, value_count: int) -> bool:
        """Return whether a partition of `value_count` values can start without much overshoot."""
        return self._budget.remaining_bytes > 0 and value_count <= MAX_CACHE_BYTES // 32

    def add(self, batch: RowBatch) -> None:
        batch.slices = {name: column.narrow_codes() for name, column in batch.slices.items()}
        if self._budget.reserve(batch.count_bytes(), force=not self._can_spill):
            self._batches.append(batch)
            return
        with self._lock:
            # Written separately, since the passes that find the edges load only these fields.
            edge_fields = batch.predictions, batch.numeric_slices
            other_fields = replace(batch, predictions=[], numeric_slices={})
            self._extents.append((self._write(edge_fields), self._write(other_fields)))

    def merge(self, other: BatchCache) -> None:
        """Do nothing, since `other` is this object."""

    def list_streams(self, edges_only: bool) -> list[Iterator[RowBatch]]:
        spilled = [self._load_batch(*extents, edges_only) for extents in self._extents]
        return [*(iter([batch]) for batch in self._batches), *spilled]

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _write(self, value: Any) -> _Extent:
        offset = self._file.tell()
        pickle.dump(value, self._file, protocol=5)
        self._file.flush()
        return _Extent(self._file.tell() - offset, offset)

    def _read(self, extent: _Extent) -> Any:
        return pickle.loads(os.pread(self._file.fileno(), *extent))

    def _load_batch(
        self, edge_fields: _Extent, other_fields: _Extent, edges_only: bool
    ) -> Iterator[RowBatch]:
        batch = RowBatch([]) if edges_only else self._read(other_fields)
        batch.predictions, batch.numeric_slices = self._read(edge_fields)
        yield batch
