"""Reads one side of the label join as batches of its columns and its converted keys."""

from collections.abc import Callable, Sequence
from contextlib import closing
from threading import Lock

import numpy as np
import pyarrow as pa

from metrics_core.backends.parallel import for_each_batch
from metrics_core.backends.table_layout import remove_views
from metrics_core.records.batch import Array
from metrics_core.sources.base import Table
from metrics_core.sources.label_join import JoinSide
from metrics_core.sources.progress import Progress
from metrics_core.validation.arrays import split_chunks, to_contiguous, to_numpy


def get_key_columns(side: JoinSide) -> list[str]:
    return [f"biasgate:key{index}" for index in range(len(side.keys))]


def get_keys(table: pa.Table, side: JoinSide) -> list[pa.Array]:
    return [to_contiguous(table[name]) for name in get_key_columns(side)]


def find_complete_keys(keys: Sequence[pa.Array]) -> Array:
    """Return the mask of the rows that have no null in `keys`."""
    has_key = np.ones(len(keys[0]), bool)
    for key in keys:
        if key.null_count:
            has_key &= to_numpy(key.is_valid())
    return has_key


class JoinInput:
    """A source, with the interface by which a `HashPartition` of it is read."""

    def __init__(self, table: Table, side: JoinSide, categorical: Sequence[str]) -> None:
        self._side, self._partitions, self._lock = side, table.list_partitions(), Lock()
        self._categorical = [name for name in categorical if name not in side.keys]
        self.rereadable = table.rereadable
        self.row_count = sum(partition.rows for partition in self._partitions)
        """From the metadata, so it may be too low."""
        self.read_row_count = 0
        self.example_key: list[object] | None = None

    def for_each_batch(self, function: Callable[[pa.Table], object], thread_count: int) -> None:
        names = list(dict.fromkeys([*self._side.keys, *self._side.columns]))
        streams = [split_chunks(each.read(names, self._categorical)) for each in self._partitions]

        def process_batch(batch: pa.Table) -> None:
            if len(batch):
                function(self._convert_batch(batch))
                progress.advance(len(batch))

        with closing(Progress(f"reading {self._side.option}")) as progress:
            for_each_batch(streams, process_batch, thread_count)

    def _convert_batch(self, batch: pa.Table) -> pa.Table:
        side = self._side
        keys = [side.convert_key(index, batch[name]) for index, name in enumerate(side.keys)]
        with self._lock:
            self.read_row_count += len(batch)
        if self.example_key is None and (has_key := find_complete_keys(keys)).any():
            self.example_key = [key[int(has_key.argmax())].as_py() for key in keys]
        arrays = [remove_views(to_contiguous(batch[name])) for name in side.columns]
        return pa.Table.from_arrays([*arrays, *keys], [*side.columns, *get_key_columns(side)])
