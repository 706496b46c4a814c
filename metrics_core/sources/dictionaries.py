"""Prepares chunks that have separate dictionaries for being merged into one array."""

import pyarrow as pa


def concatenate_tables(tables: list[pa.Table]) -> pa.Table:
    return make_chunks_mergeable(pa.concat_tables(tables))


def make_chunks_mergeable(table: pa.Table) -> pa.Table:
    """Arrow cannot merge dictionaries that contain a null or that overflow their index type."""
    for index, column in enumerate(table.columns):
        if column.num_chunks > 1 and (data_type := _choose_type(column)) != column.type:
            table = table.set_column(index, table.field(index).name, column.cast(data_type))
    return table


def _choose_type(column: pa.ChunkedArray) -> pa.DataType:
    if pa.types.is_struct(column.type):
        pairs = zip(column.type, column.flatten(), strict=True)
        return pa.struct([field.with_type(_choose_type(child)) for field, child in pairs])
    if not pa.types.is_dictionary(column.type):
        return column.type
    if any(chunk.dictionary.null_count for chunk in column.chunks):
        return column.type.value_type
    return pa.dictionary(pa.int32(), column.type.value_type)
