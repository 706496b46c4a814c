"""Filters and concatenates Arrow tables, and changes their memory layout."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from metrics_core.records.batch import Array
from metrics_core.validation.arrays import from_numpy, to_contiguous, unify_types

# Leaves room for the union of several batches' dictionaries.
_MAX_INT8_DICTIONARY_SIZE = 100
_MAX_DICTIONARY_SIZE = 1 << 10
_TYPES_WITHOUT_VIEWS = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


def decode_dictionary(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def promote_type(column: pa.Array | pa.ChunkedArray, data_type: pa.DataType) -> Any:
    """Cast to a result of `unify_types`. A float type may round large integers."""
    return column.cast(data_type, safe=not pa.types.is_floating(data_type))


def filter_rows(table: pa.Table, mask: Array) -> pa.Table:
    return table if mask.all() else table.filter(from_numpy(mask))


def narrow_indices(array: pa.Array) -> pa.Array:
    """Return a small dictionary array with 8-bit indices, and any other array unchanged."""
    if pa.types.is_dictionary(array.type) and len(array.dictionary) <= _MAX_INT8_DICTIONARY_SIZE:
        indices = array.indices.cast(pa.int8(), safe=False)
        return pa.DictionaryArray.from_arrays(indices, array.dictionary, safe=False)
    return array


def remove_views(array: pa.Array) -> pa.Array:
    """Arrow's `take` and `filter` do not support the view types, which Polars exports."""
    return (
        array.cast(data_type) if (data_type := _replace_views(array.type)) != array.type else array
    )


def compact_table(table: pa.Table) -> pa.Table:
    """Prepare `table` to be stored in many slices, each of which has a copy of its dictionaries."""
    arrays = []
    for column in table.columns:
        array = remove_views(to_contiguous(column))
        is_large = (
            pa.types.is_dictionary(array.type) and len(array.dictionary) > _MAX_DICTIONARY_SIZE
        )
        arrays.append(array.dictionary_decode() if is_large else narrow_indices(array))
    return pa.Table.from_arrays(arrays, table.column_names)


def concatenate_batches(batches: Sequence[pa.Table]) -> pa.Table:
    """Return one contiguous table. The parts of a source may differ in their column types."""
    names = batches[0].column_names
    arrays = [_concatenate_columns([batch[name] for batch in batches]) for name in names]
    return pa.Table.from_arrays(arrays, names)


def _concatenate_columns(columns: list[pa.ChunkedArray]) -> pa.Array:
    if len({column.type for column in columns}) == 1:
        # Dictionaries cannot be merged if they contain a null or overflow the index type.
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return _concatenate_chunks(columns)
    columns = list(map(decode_dictionary, columns))
    data_type = unify_types(column.type for column in columns)
    return _concatenate_chunks([promote_type(column, data_type) for column in columns])


def _concatenate_chunks(columns: list[pa.ChunkedArray]) -> pa.Array:
    if len(columns) > 1:
        columns = [pa.chunked_array([c for each in columns for c in each.chunks], columns[0].type)]
    array = to_contiguous(columns[0])
    if columns[0].num_chunks > 1 and pa.types.is_dictionary(array.type):
        # A shared dictionary would keep the whole file of its chunks mapped.
        dictionary = pa.concat_arrays([array.dictionary])
        return pa.DictionaryArray.from_arrays(array.indices, dictionary, safe=False)
    return array


def _replace_views(data_type: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(data_type):
        return pa.dictionary(data_type.index_type, _replace_views(data_type.value_type))
    if pa.types.is_large_list(data_type):
        return pa.large_list(data_type.value_field.with_type(_replace_views(data_type.value_type)))
    if pa.types.is_struct(data_type):
        return pa.struct([field.with_type(_replace_views(field.type)) for field in data_type])
    return next((new for old, new in _TYPES_WITHOUT_VIEWS.items() if old == data_type), data_type)
