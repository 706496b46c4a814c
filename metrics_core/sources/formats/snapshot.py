"""One snapshot of a Delta or Iceberg table: its Parquet files, without their deleted rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metrics_core.errors import InvalidData
from metrics_core.records.batch import Array
from metrics_core.sources.base import Partition, coalesce_batches, get_batch_size
from metrics_core.sources.file_discovery import File
from metrics_core.sources.formats.parquet import ParquetFragment, has_many_small_files
from metrics_core.sources.formats.statistics import ColumnStatistics, make_partition
from metrics_core.sources.schema_alignment import repeat_value
from metrics_core.validation.arrays import (
    fill_nulls,
    from_numpy,
    from_strings,
    is_text,
    to_contiguous,
)

FIELD_ID_KEY = b"PARQUET:field_id"
# Returns the field ID of a table's field, if files are matched by it, and its names in files.
type FieldIdentifier = Callable[[pa.Field], tuple[bytes | None, Sequence[str]]]


def make_feature_error(location: str, feature: str, remedy: str) -> InvalidData:
    message = f"cannot read {location}: the table uses {feature}, which is not supported. {remedy}"
    return InvalidData(("unsupported_table_feature", message))


@dataclass(eq=False)
class DataFile:
    file: File
    row_count: int
    """Including deleted rows."""
    partition_values: Mapping[str, Any]
    read_statistics: Callable[[pa.Field], ColumnStatistics]
    deleted_indexes: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """Sorted and distinct."""

    @cached_property
    def fragment(self) -> ParquetFragment:
        """The footer is read on first use, so a file that is skipped is never opened."""
        fragment = ParquetFragment(self.file)
        if fragment.metadata.num_rows != self.row_count:
            raise self.file.make_error(
                f"it has {fragment.metadata.num_rows:,} rows, and the table's metadata lists "
                f"{self.row_count:,}. Repair the table"
            )
        return fragment

    def get_deleted_indexes(self, start: int, stop: int) -> Array:
        """Return the deleted rows in [`start`, `stop`), counted from `start`."""
        first, last = np.searchsorted(self.deleted_indexes, [start, stop])
        return self.deleted_indexes[first:last] - start


class _Split(NamedTuple):
    """The row groups of a file that start in [`start`, `stop`)."""

    data_file: DataFile
    start: int
    stop: int

    def count_rows(self) -> int:
        """Exact in the sum over a file's splits, which have the same statistics."""
        deleted_indexes = self.data_file.get_deleted_indexes(self.start, self.stop)
        return self.stop - self.start - len(deleted_indexes)


class SnapshotTable:
    def __init__(
        self,
        snapshot: str | None,
        schema: pa.Schema,
        data_files: list[DataFile],
        identify_field: FieldIdentifier,
        default_values: Mapping[str, Any] | None = None,
    ) -> None:
        """`default_values` fill the columns that were added after a file was written."""
        self.snapshot, self.schema, self._data_files = snapshot, schema, data_files
        self._identify_field, self._default_values = identify_field, default_values or {}
        self.rereadable = not has_many_small_files([each.file for each in data_files])

    def list_partitions(self) -> list[Partition]:
        """Split large files, and group small files that have the same partition values."""
        groups: list[list[_Split]] = []
        small_files: dict[str, list[list[_Split]]] = {}
        for data_file in self._data_files:
            if data_file.row_count < get_batch_size() // 4:
                siblings = small_files.setdefault(repr(data_file.partition_values), [[]])
                if (
                    len(siblings[-1]) == 128
                    or sum(s.stop for s in siblings[-1]) >= get_batch_size()
                ):
                    siblings.append([])
                siblings[-1].append(_Split(data_file, 0, data_file.row_count))
                continue
            step = 2 * get_batch_size()
            for start in range(0, data_file.row_count, step):
                groups.append([_Split(data_file, start, min(start + step, data_file.row_count))])
        groups += [group for siblings in small_files.values() for group in siblings]
        return [
            make_partition(
                partial(self._read_partition, splits),
                sum(split.count_rows() for split in splits),
                partial(self._read_statistics, splits),
            )
            for splits in groups
        ]

    def _read_statistics(self, splits: list[_Split], name: str) -> list[ColumnStatistics]:
        column = self.schema.field(name)
        return [
            ColumnStatistics.from_constant(column.type, data_file.partition_values[name])
            if name in data_file.partition_values
            else data_file.read_statistics(column)
            for data_file, _, _ in splits
        ]

    def _read_partition(
        self, splits: list[_Split], columns: Sequence[str], categories: Sequence[str]
    ) -> Iterator[pa.Table]:
        return coalesce_batches(
            table for split in splits for table in self._read_split(split, columns, categories)
        )

    def _read_split(
        self, split: _Split, columns: Sequence[str], categories: Sequence[str]
    ) -> Iterator[pa.Table]:
        data_file, fragment = split.data_file, split.data_file.fragment
        offsets = [0, *accumulate(fragment.row_counts)]
        row_groups = [
            i for i, start in enumerate(offsets[:-1]) if split.start <= start < split.stop
        ]
        if not row_groups:
            return
        fields = [self.schema.field(name) for name in columns]
        stored = {f.name: match for f in fields if (match := self._find_field(f, fragment.schema))}
        constants = {**self._default_values, **data_file.partition_values}
        offset = offsets[row_groups[0]]
        for batch in fragment.read_row_groups(
            row_groups,
            [each.name for each in stored.values()],
            [stored[name].name for name in categories if name in stored],
        ):
            arrays = [
                self._rename_fields(batch[stored[f.name].name], stored[f.name].type, f.type)
                if f.name in stored
                else _make_constant(constants.get(f.name), f.type, len(batch), f.name in categories)
                for f in fields
            ]
            table = pa.Table.from_arrays(arrays, list(columns))
            deleted_indexes = data_file.get_deleted_indexes(offset, offset + len(batch))
            offset += len(batch)
            if len(deleted_indexes):
                is_live = np.ones(len(batch), bool)
                is_live[deleted_indexes] = False
                table = table.filter(is_live)
            yield table

    def _find_field(self, table_field: pa.Field, stored: Sequence[pa.Field]) -> pa.Field | None:
        """Return the field of a file that holds `table_field`, which may have been renamed."""
        field_id, names = self._identify_field(table_field)
        by_id = {(each.metadata or {}).get(FIELD_ID_KEY): each for each in stored}
        if field_id is not None and by_id.keys() != {None}:
            return by_id.get(field_id)
        folded_names = {name.casefold() for name in names}
        return next((each for each in stored if each.name.casefold() in folded_names), None)

    def _rename_fields(self, column: Any, stored_type: Any, table_type: Any) -> Any:
        """Give the struct fields inside `column` the names that they have in `table_type`."""
        if pa.types.is_struct(table_type) and pa.types.is_struct(stored_type):
            array, children = to_contiguous(column), []
            for child in table_type:
                if match := self._find_field(child, stored_type):
                    values = pc.struct_field(array, stored_type.get_field_index(match.name))
                    children.append(self._rename_fields(values, match.type, child.type))
                else:
                    children.append(pa.nulls(len(array), child.type))
            return pa.StructArray.from_arrays(children, table_type.names, mask=array.is_null())
        if pa.types.is_struct(item_type := getattr(table_type, "value_type", pa.null())):
            array = to_contiguous(column)
            lengths = fill_nulls(pc.list_value_length(array), 0)
            offsets = np.cumulative_sum(lengths, dtype=np.int64, include_initial=True)
            items = self._rename_fields(pc.list_flatten(array), stored_type.value_type, item_type)
            return pa.LargeListArray.from_arrays(offsets, items, mask=array.is_null())
        return column


def _make_constant(value: Any, data_type: Any, row_count: int, is_category: bool) -> pa.Array:
    if is_category and is_text(data_type) and value is not None:
        indexes = from_numpy(np.zeros(row_count, np.int32))
        return pa.DictionaryArray.from_arrays(indexes, from_strings([value]), safe=False)
    return repeat_value(value, data_type, row_count)
