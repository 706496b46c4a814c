"""Column statistics from a file's footer or a table's metadata, as a `Partition` reports them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from metrics_core.sources.base import Partition
from metrics_core.sources.schema_alignment import convert_values
from metrics_core.validation.arrays import is_text


class ColumnStatistics(NamedTuple):
    """Each field is None if it is unknown."""

    data_type: pa.DataType
    minimum: Any = None
    maximum: Any = None
    null_count: int | None = None

    @classmethod
    def from_constant(cls, data_type: pa.DataType, value: Any) -> ColumnStatistics:
        return cls(data_type, value, value, int(value is None))


type StatisticsReader = Callable[[str], list[ColumnStatistics]]


def has_ordered_bounds(data_type: pa.DataType) -> bool:
    """Floats are excluded, because their statistics ignore NaN."""
    checks = (pa.types.is_integer, pa.types.is_boolean, pa.types.is_date, pa.types.is_timestamp)
    return any(check(data_type) for check in checks)


def make_partition(
    read: Callable[[Sequence[str], Sequence[str]], Iterator[pa.Table]],
    row_count: int,
    read_statistics: StatisticsReader,
) -> Partition:
    """`read_statistics` returns the statistics of a column in each chunk of the partition."""
    return Partition(
        read, row_count, partial(_has_nulls, read_statistics), partial(_get_bounds, read_statistics)
    )


def _has_nulls(read_statistics: StatisticsReader, name: str) -> bool:
    return any(chunk.null_count for chunk in read_statistics(name))


def _get_bounds(read_statistics: StatisticsReader, name: str) -> pa.Array | None:
    chunks = read_statistics(name)
    if not chunks or any(chunk.null_count != 0 or None in chunk[1:] for chunk in chunks):
        return None
    minimum, maximum = min(c.minimum for c in chunks), max(c.maximum for c in chunks)
    data_type = chunks[0].data_type
    # The order of text is not that of the numbers or times that it spells.
    if has_ordered_bounds(data_type) or (is_text(data_type) and minimum == maximum):
        return convert_values([minimum, maximum], data_type)
    return None
