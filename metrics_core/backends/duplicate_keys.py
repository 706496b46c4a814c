"""Detects repeated join keys by their hashes, and counts them exactly."""

from dataclasses import dataclass, field
from threading import Lock

import numpy as np
import pyarrow as pa

from metrics_core.backends.hash_partitions import (
    HashPartition,
    HashPartitioner,
    get_partition_count,
    read_segments,
)
from metrics_core.backends.join_input import get_key_columns, get_keys
from metrics_core.backends.key_hash import Keys, hash_keys
from metrics_core.backends.key_index import factorize_keys, take_keys
from metrics_core.backends.parallel import for_each_item, sort_in_threads
from metrics_core.records.batch import Array
from metrics_core.sources.label_join import JoinSide
from metrics_core.sources.spool import Spool
from metrics_core.validation.arrays import from_numpy, to_contiguous, to_numpy

_PARTITION_ROW_COUNT = 1 << 19


@dataclass
class Duplicates:
    """The repeated keys of one side, and the one with the most rows. Thread-safe."""

    side: JoinSide
    key_count: int = 0
    max_row_count: int = 0
    key: tuple[object, ...] = ()
    _lock: Lock = field(default_factory=Lock)

    def add_keys(self, keys: Keys, weights: Array | None = None) -> None:
        """Count the repeats in `keys`, which has all rows of its keys, or `weights` rows each."""
        codes = factorize_keys(keys)
        row_counts = np.bincount(codes, weights, minlength=1)
        with self._lock:
            self.key_count += int(np.count_nonzero(row_counts > 1))
            if row_counts.max() > self.max_row_count:
                self.max_row_count = int(row_counts.max())
                index = int((codes == row_counts.argmax()).argmax())
                self.key = tuple(key[index].as_py() for key in keys)

    def describe(self) -> tuple[str, str]:
        return self.side.describe_duplicates(self.key, self.max_row_count, self.key_count)


class RepeatedHashDetector:
    """Stores 8 bytes per row. Threads may add hashes concurrently."""

    def __init__(self, max_memory_bytes: int, row_count: int, depth: int) -> None:
        # The operating system commits only the pages that are written.
        self._buffer = np.empty(max_memory_bytes // 8, np.uint64)
        self._buffered_count, self._is_spilled, self._lock = 0, False, Lock()
        partition_count = get_partition_count(row_count, _PARTITION_ROW_COUNT)
        self._partitioner = HashPartitioner(Spool(0), depth, partition_count)

    def add_hashes(self, hashes: Array) -> None:
        with self._lock:
            target = self._buffer[self._buffered_count :][: len(hashes)]
            self._buffered_count += len(target)
        target[:] = hashes[: len(target)]
        if len(target) < len(hashes):
            self._spill_hashes(hashes[len(target) :])

    def has_repeats(self, thread_count: int) -> bool:
        buffered = self._buffer[: self._buffered_count]
        if not self._is_spilled:
            sort_in_threads(buffered, thread_count)
            return _has_equal_neighbors(buffered)
        chunks = np.array_split(buffered, len(buffered) // _PARTITION_ROW_COUNT + 1)
        for_each_item(chunks, self._spill_hashes, thread_count)
        partitions = self._partitioner.close()
        mean_row_count = sum(each.row_count for each in partitions) / len(partitions)
        # Only repeats cause such skew, and the largest partition might not fit in memory.
        if max(each.row_count for each in partitions) > 2 * mean_row_count + _PARTITION_ROW_COUNT:
            return True
        results = []

        def check_partition(partition: HashPartition) -> None:
            hashes = np.sort(to_numpy(to_contiguous(read_segments(partition.segments)["hash"])))
            results.append(_has_equal_neighbors(hashes))

        for_each_item([p for p in partitions if p.row_count], check_partition, thread_count)
        return any(results)

    def _spill_hashes(self, hashes: Array) -> None:
        self._is_spilled = True
        self._partitioner.add_batch(pa.Table.from_arrays([from_numpy(hashes)], ["hash"]), hashes)


def _has_equal_neighbors(values: Array) -> bool:
    return bool((values[1:] == values[:-1]).any())


class KeyCounter:
    """Counts the rows of each key. Threads may add keys concurrently."""

    def __init__(self, duplicates: Duplicates, spool: Spool, row_count: int, depth: int) -> None:
        self._duplicates = duplicates
        partition_count = get_partition_count(row_count, _PARTITION_ROW_COUNT)
        self._partitioner = HashPartitioner(spool, depth, partition_count)

    def add_batch(self, table: pa.Table) -> None:
        # One row per key and batch, so that a frequent key does not fill its partition.
        keys = get_keys(table, self._duplicates.side)
        _, rows, counts = np.unique(factorize_keys(keys), return_index=True, return_counts=True)
        keys, names = take_keys(keys, rows), [*get_key_columns(self._duplicates.side), "count"]
        table = pa.Table.from_arrays([*keys, from_numpy(counts)], names)
        self._partitioner.add_batch(table, hash_keys(keys))

    def count_duplicates(self, thread_count: int) -> None:
        def count_partition(partition: HashPartition) -> None:
            table = read_segments(partition.segments)
            counts = to_numpy(to_contiguous(table["count"]))
            self._duplicates.add_keys(get_keys(table, self._duplicates.side), counts)

        partitions = [each for each in self._partitioner.close() if each.row_count]
        for_each_item(partitions, count_partition, thread_count)
