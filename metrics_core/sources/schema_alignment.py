"""Gives the batches of many files the same column names, with Hive partitions as columns."""

from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from metrics_core.config import Config
from metrics_core.sources.file_discovery import File
from metrics_core.validation.arrays import from_numpy, from_strings
from metrics_core.validation.column_mapping import (
    VERSION_COLUMN,
    find_column,
    find_matching_columns,
)


def add_partition_fields(schema: pa.Schema, files: list[File]) -> pa.Schema:
    partitions = dict.fromkeys(name for file in files for name in file.partitions)
    added = [name for name in partitions if not find_matching_columns([name], schema.names)]
    return pa.schema([*schema, *((name, pa.string()) for name in added)])


def add_version_field(schema: pa.Schema, config: Config, columns: Sequence[str]) -> pa.Schema:
    """Add `VERSION_COLUMN` if it is among `columns`, since rows not yet read may have it."""
    if VERSION_COLUMN not in columns or find_matching_columns([VERSION_COLUMN], schema.names):
        return schema
    # The error for a missing column lists the schema, which must then be the file's own.
    required = [name for name in columns if name != VERSION_COLUMN and "." not in name]
    has_required = all(find_matching_columns([name], schema.names) for name in required)
    if has_required or config.label_source is not None:
        return schema.append(pa.field(VERSION_COLUMN, pa.string()))
    return schema


def resolve_file_columns(file: File, names: list[str], columns: Sequence[str]) -> dict[str, str]:
    """Map each of `columns` to its spelling among `names`, the columns of `file`.

    A partition column or `VERSION_COLUMN` that is not among `names` is omitted.
    """
    return {
        column: find_column(file.configured_names.get(column, column), names, file.name)
        for column in columns
        if column in names
        or find_matching_columns([column], names)
        or not (column in file.partitions or find_matching_columns([VERSION_COLUMN], [column]))
    }


def align_batch(
    table: pa.Table, file: File, file_columns: dict[str, str], columns: Sequence[str]
) -> pa.Table:
    """Return `columns`, from `table` under their names in `file_columns` or else from the path."""
    if table.column_names == list(columns):
        return table
    arrays = [
        table.column(file_columns[name])
        if name in file_columns
        else repeat_value(file.partitions.get(name), pa.string(), table.num_rows)
        for name in columns
    ]
    return pa.Table.from_arrays(arrays, list(columns))


def repeat_value(value: Any, data_type: pa.DataType, row_count: int) -> pa.Array:
    if value is None:
        return pa.nulls(row_count, data_type)
    return pa.repeat(convert_values([value], data_type)[0], row_count)


def convert_values(values: list[Any], data_type: pa.DataType) -> pa.Array:
    """Return `pa.array(values, data_type)`, for common types without its import of pandas."""
    if pa.types.is_temporal(data_type) and all(isinstance(value, int) for value in values):
        return from_numpy(np.array(values, f"i{data_type.byte_width}")).view(data_type)
    if all(isinstance(value, str | int | date) for value in values):
        return from_strings(list(map(str, values))).cast(data_type)
    return pa.array(values, data_type)
