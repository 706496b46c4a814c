"""Exact indexes over join keys. Hashes only find candidates: the keys themselves decide."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metrics_core.backends.key_hash import Keys, get_bytes, hash_keys
from metrics_core.backends.parallel import for_each_item, sort_in_threads
from metrics_core.records.batch import Array
from metrics_core.validation.arrays import encode_dictionary, fill_nulls, from_numpy, to_numpy

INDEX_BYTES_PER_ROW = 16
_CHUNK_ROW_COUNT = 1 << 17
_SAMPLE_ROW_COUNT = 256
# Up to this size a table stays in the CPU cache, so that empty slots cost less than collisions.
_MAX_SPARSE_SLOT_BITS = 21


def build_index(keys: Keys, thread_count: int) -> KeyIndex | DenseIndex:
    """Return an index of `keys`, which must not be null."""
    if len(keys) == 1 and keys[0].type == pa.int64() and len(values := to_numpy(keys[0])):
        minimum, maximum = int(values.min()), int(values.max())
        if 4 * (maximum - minimum) <= INDEX_BYTES_PER_ROW * len(values):
            index = DenseIndex(values, minimum, maximum, thread_count)
            if index.is_unique:
                return index
    return KeyIndex(keys, thread_count)


def factorize_keys(keys: Keys) -> Array:
    """Return a code for each row that is equal exactly where the keys are."""
    codes = encode_dictionary(keys[0])[0].astype(np.int64)
    for key in keys[1:]:
        codes = np.unique(codes << 32 | encode_dictionary(key)[0], return_inverse=True)[1]
    return codes


def take_keys(keys: Keys, indices: Array) -> list[pa.Array]:
    return [pc.take(key, from_numpy(indices), boundscheck=False) for key in keys]


def _view_fixed_width(key: pa.Array) -> Array | None:
    """Return text values that all have the same length as a NumPy array, and otherwise None."""
    if key.type != pa.string() or not len(key):
        return None
    offsets, data = get_bytes(key)
    width = len(data) // len(key)
    starts = range(0, len(key), _CHUNK_ROW_COUNT)
    chunks = (offsets[start : start + _CHUNK_ROW_COUNT + 1] for start in starts)
    is_fixed = width and all((np.diff(chunk) == width).all() for chunk in chunks)
    return data.view(f"V{width}") if is_fixed else None


class _HashIndex:
    """Finds the first row that has a hash, of which it stores only the high bits."""

    def __init__(self, keys: Keys, thread_count: int) -> None:
        row_count = len(keys[0])
        row_bits = max(row_count.bit_length(), 1)
        slot_bits = max(row_bits, min(row_bits + 2, _MAX_SPARSE_SLOT_BITS))
        self._row_mask, self._shift = np.uint64((1 << row_bits) - 1), np.uint64(64 - slot_bits)
        # An entry is a hash with its low bits replaced by its row: sorting is faster than argsort.
        # The last entry is a sentinel that is greater than any other.
        self._entries = np.empty(row_count + 1, np.uint64)
        self._entries[-1] = np.iinfo(np.uint64).max
        self._positions = np.empty(1 << slot_bits, np.int32)
        """For each value of the top bits, the position of the first entry that has at least it."""
        starts = range(0, row_count + 1, _CHUNK_ROW_COUNT)
        thread_count = min(thread_count, len(starts))
        for_each_item(starts, lambda start: self._fill_entries(keys, start), thread_count)
        sort_in_threads(self._entries, thread_count)
        tied_rows: list[Array] = []
        for_each_item(starts, lambda start: tied_rows.append(self._scan_chunk(start)), thread_count)
        rows = np.concatenate(tied_rows)
        rows.sort()
        self.colliding_rows = rows[(np.diff(rows, prepend=-1) > 0) & (rows < row_count)]
        """The rows that share their truncated hash, which includes every repeated key."""
        self._is_occupied = None
        if slot_bits > row_bits:
            self._is_occupied = np.append(self._positions[1:] != self._positions[:-1], True)

    def _fill_entries(self, keys: Keys, start: int) -> None:
        hashes = hash_keys([key[start : start + _CHUNK_ROW_COUNT] for key in keys])
        hashes &= ~self._row_mask
        stop = start + len(hashes)
        np.add(hashes, np.arange(start, stop, dtype=np.uint64), out=self._entries[start:stop])

    def _scan_chunk(self, start: int) -> Array:
        """Fill the positions that point into a chunk of entries. Return its colliding rows."""
        entries = self._entries[max(start - 1, 0) : start + _CHUNK_ROW_COUNT]
        slots = (entries >> self._shift).view(np.int64)
        previous_slot, last_slot = int(slots[0]) if start else -1, int(slots[-1])
        slots -= previous_slot
        positions = self._positions[previous_slot + 1 : last_slot + 1]
        np.cumsum(np.bincount(slots)[:-1], dtype=np.int32, out=positions)
        positions += max(start - 1, 0)
        ties = np.flatnonzero((entries[1:] ^ entries[:-1]) <= self._row_mask)
        return (entries[np.concatenate([ties, ties + 1])] & self._row_mask).view(np.int64)

    def find_candidates(self, hashes: Array) -> tuple[Array, Array]:
        """Return the indices of the `hashes` that are found, and the first row for each."""
        slots = (hashes >> self._shift).view(np.int64)
        is_occupied = self._is_occupied
        if is_occupied is None or is_occupied.take(slots[:_SAMPLE_ROW_COUNT]).mean() > 0.5:
            return self._probe_slots(hashes, slots)
        # Most keys are absent, and one byte per slot shows that with fewer cache misses.
        indices = np.flatnonzero(is_occupied.take(slots, mode="clip"))
        found_indices, rows = self._probe_slots(hashes.take(indices), slots.take(indices))
        return indices.take(found_indices), rows

    def _probe_slots(self, hashes: Array, slots: Array) -> tuple[Array, Array]:
        prefixes = hashes & ~self._row_mask
        positions = self._positions.take(slots, mode="clip")
        entries = self._entries.take(positions, mode="clip")
        # Linear probing. On average, fewer than one entry has the same top bits.
        pending = np.flatnonzero(entries < prefixes)
        step = 1
        while len(pending):
            entries[pending] = next_entries = self._entries.take(positions.take(pending) + step)
            pending = pending[next_entries < prefixes.take(pending)]
            step += 1
        entries ^= prefixes
        indices = np.flatnonzero(entries < len(self._entries) - 1)
        return indices, entries.take(indices).view(np.int64)


class DenseIndex:
    """The row of each integer in a range, for keys such as sequence numbers. It needs no hashes."""

    colliding_rows = np.empty(0, np.int64)

    def __init__(self, values: Array, minimum: int, maximum: int, thread_count: int) -> None:
        self._minimum = minimum
        # Holds row + 1, or 0. The last item stands for every key outside the range.
        self._rows = np.zeros(maximum - minimum + 2, np.int32)

        def add_chunk(start: int) -> None:
            slots = values[start : start + _CHUNK_ROW_COUNT] - minimum
            self._rows[slots] = np.arange(start + 1, start + 1 + len(slots), dtype=np.int32)

        for_each_item(range(0, len(values), _CHUNK_ROW_COUNT), add_chunk, thread_count)
        self.is_unique = np.count_nonzero(self._rows) == len(values)

    def find_rows(self, keys: Keys, get_hashes: Callable[[], Array]) -> Array:
        # As unsigned, the difference for a key below the minimum is beyond the range too.
        slots = (to_numpy(keys[0]) - self._minimum).view(np.uint64)
        np.minimum(slots, len(self._rows) - 1, out=slots)
        rows = np.subtract(self._rows.take(slots.view(np.int64), mode="clip"), 1, dtype=np.int64)
        return np.where(to_numpy(keys[0].is_valid()), rows, -1) if keys[0].null_count else rows


class KeyIndex:
    """Finds the row that has a key. The keys must not be null."""

    def __init__(self, keys: Keys, thread_count: int) -> None:
        self._keys, self._hash_index = keys, _HashIndex(keys, thread_count)
        self._fixed_width_keys = list(map(_view_fixed_width, keys))
        self.colliding_rows = self._hash_index.colliding_rows

    def find_rows(self, keys: Keys, get_hashes: Callable[[], Array]) -> Array:
        """Return the row that has each of `keys`, or -1. The indexed keys must be distinct."""
        indices, candidates = self._hash_index.find_candidates(get_hashes())
        rows = np.full(len(keys[0]), -1)
        rows[indices] = candidates
        probe_keys = keys if len(indices) == len(rows) else take_keys(keys, indices)
        is_equal = np.ones(len(indices), bool)
        for column_index, probe_key in enumerate(probe_keys):
            is_equal &= fill_nulls(
                pc.equal(probe_key, self._take_key(column_index, candidates)), False
            )
        mismatches = indices[~is_equal]
        unresolved = mismatches[np.isin(rows[mismatches], self.colliding_rows)]
        rows[mismatches] = -1
        if len(unresolved):
            rows[unresolved] = self._find_colliding_rows(take_keys(keys, unresolved))
        return rows

    def _take_key(self, column_index: int, rows: Array) -> pa.Array:
        if (values := self._fixed_width_keys[column_index]) is None:
            return take_keys([self._keys[column_index]], rows)[0]
        # This needs one random memory access per row, where Arrow's `take` needs two.
        offsets = np.arange(len(rows) + 1, dtype=np.int32) * values.itemsize
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values.take(rows).view(np.uint8))]
        return pa.Array.from_buffers(pa.string(), len(rows), buffers)

    def _find_colliding_rows(self, keys: Keys) -> Array:
        pairs = zip(take_keys(self._keys, self.colliding_rows), keys, strict=True)
        codes = factorize_keys([pa.concat_arrays(pair) for pair in pairs])
        rows_by_code = np.full(codes.max() + 1, -1)
        rows_by_code[codes[: len(self.colliding_rows)]] = self.colliding_rows
        return rows_by_code[codes[len(self.colliding_rows) :]]
