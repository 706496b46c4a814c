"""Collects label batches in one contiguous table, without holding their keys twice."""

from threading import Lock

import numpy as np
import pyarrow as pa

from metrics_core.backends.join_input import get_key_columns
from metrics_core.backends.key_hash import get_bytes, get_fixed_width_bytes, has_offsets
from metrics_core.backends.key_index import INDEX_BYTES_PER_ROW
from metrics_core.backends.table_layout import concatenate_batches
from metrics_core.records.batch import Array
from metrics_core.sources.label_join import JoinSide
from metrics_core.validation.arrays import to_contiguous


class _KeyColumn:
    """A column without nulls. The operating system commits only the pages that are written."""

    def __init__(self, data_type: pa.DataType, max_bytes: int) -> None:
        self._data_type, self._data = data_type, np.empty(max_bytes, np.uint8)
        self._row_count = self._byte_count = 0
        self._offsets = None
        if has_offsets(data_type):
            self._offsets = np.empty(max_bytes // INDEX_BYTES_PER_ROW + 1, np.int32)
            self._offsets[0] = 0

    def reserve_range(self, array: pa.Array) -> tuple[int, int]:
        """Return the row and the byte at which to write `array`."""
        start = self._row_count, self._byte_count
        self._row_count += len(array)
        self._byte_count += len(self._get_data(array))
        return start

    def write_array(self, array: pa.Array, row: int, byte: int) -> None:
        data = self._get_data(array)
        self._data[byte : byte + len(data)] = data
        if self._offsets is not None:
            offsets = get_bytes(array)[0]
            np.add(offsets[1:], byte - offsets[0], out=self._offsets[row + 1 : row + len(offsets)])

    def get_array(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self._data[: self._byte_count])]
        if self._offsets is not None:
            buffers.insert(1, pa.py_buffer(self._offsets[: self._row_count + 1]))
        return pa.Array.from_buffers(self._data_type, self._row_count, buffers)

    def _get_data(self, array: pa.Array) -> Array:
        return get_fixed_width_bytes(array) if self._offsets is None else get_bytes(array)[1]


class LabelBuffer:
    """Thread-safe. `max_bytes` includes the index that will be built over the rows."""

    def __init__(self, side: JoinSide, max_bytes: int, expected_row_count: int) -> None:
        self._max_bytes, self._expected_row_count = max_bytes, expected_row_count
        self._columns = {
            name: _KeyColumn(data_type, max_bytes)
            for name, data_type in zip(get_key_columns(side), side.key_types, strict=True)
            if not pa.types.is_boolean(data_type)
        }
        self._batches: list[pa.Table] = []
        self._byte_count, self._lock = 0, Lock()
        self.is_full = False

    def add_batch(self, batch: pa.Table) -> bool:
        """Return False, and store nothing, once the rows are expected to exceed `max_bytes`."""
        byte_count = batch.nbytes + INDEX_BYTES_PER_ROW * len(batch)
        expected_bytes = byte_count * self._expected_row_count // len(batch)
        pairs = [(column, to_contiguous(batch[name])) for name, column in self._columns.items()]
        with self._lock:
            self._byte_count += byte_count
            self.is_full |= self._byte_count > self._max_bytes
            self.is_full |= not self._batches and expected_bytes > self._max_bytes
            if self.is_full:
                return False
            starts = [column.reserve_range(array) for column, array in pairs]
            self._batches.append(batch.drop_columns(list(self._columns)))
        for (column, array), start in zip(pairs, starts, strict=True):
            column.write_array(array, *start)
        return True

    def pop_table(self) -> pa.Table | None:
        """Return the stored rows, or None if there are none. This object releases them."""
        batches, columns, self._batches, self._columns = self._batches, self._columns, [], {}
        if not batches:
            return None
        table = concatenate_batches(batches)
        arrays = [*table.columns, *(column.get_array() for column in columns.values())]
        return pa.Table.from_arrays(arrays, [*table.column_names, *columns])
