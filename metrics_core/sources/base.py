"""A source before validation: named columns that arrive as Arrow batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from metrics_core.sources.dictionaries import concatenate_tables

BATCH_ROWS = 1 << 18


@dataclass(frozen=True)
class Partition:
    """A part of a table that can be read independently of the others."""

    read: Callable[[Sequence[str], Sequence[str]], Iterator[pa.Table]]
    """Takes the columns to read, and those among them that may be dictionary-encoded."""
    rows: int = 0
    """The row count, or 0 if it is unknown."""
    has_nulls: Callable[[str], bool] | None = None
    """Returns whether the metadata shows nulls in a column."""
    get_bounds: Callable[[str], pa.Array | None] | None = None
    """Returns [min, max] of a column that has no nulls, or None if the metadata does not tell.

    Text has bounds only if it is constant. A partition that is skipped counts as `rows` rows.
    """
    is_plain: Callable[[str], bool] | None = None
    """Returns whether reading a column is a mere copy, which costs less than caching it."""
    read_fields: (
        Callable[[Sequence[str], Sequence[str], Sequence[str]], Iterator[pa.Table]] | None
    ) = None
    """Like `read`, and also takes the dotted paths of the fields to keep of their structs."""


class Table(Protocol):
    schema: pa.Schema
    """In a text file, every scalar column is a string."""
    rereadable: bool
    """False if each partition should be read only once, as for a query or a text file."""

    def list_partitions(self) -> list[Partition]: ...


def iter_batches(
    table: Table, columns: Sequence[str], categories: Sequence[str] = ()
) -> Iterator[pa.Table]:
    """Yield `columns` of the whole table, in order, on the calling thread."""
    for partition in table.list_partitions():
        yield from partition.read(columns, categories)


def as_table(batch: pa.RecordBatch) -> pa.Table:
    return pa.Table.from_batches([batch])  # `pa.table` would import pandas.


def get_batch_size(values_per_row: int = 1) -> int:
    """Return the row count of a batch. It is lower for wide rows, to bound a batch's memory."""
    return max(BATCH_ROWS * 8 // max(values_per_row, 8), 1024)


def coalesce_batches(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Concatenate small batches, since each batch has a fixed cost."""
    pending: list[pa.Table] = []
    row_count = 0
    for table in tables:
        if pending and table.schema != pending[0].schema:
            yield concatenate_tables(pending)
            pending, row_count = [], 0
        pending.append(table)
        row_count += table.num_rows
        if row_count >= get_batch_size(table.num_columns) * 3 // 8:
            yield concatenate_tables(pending)
            pending, row_count = [], 0
    if pending:
        yield concatenate_tables(pending)
