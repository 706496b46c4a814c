"""Splits rows that are sorted by unit into batches of whole units or of part of one unit."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from metrics_core.records.batch import Array
from metrics_core.sources.base import coalesce_batches
from metrics_core.validation.arrays import fill_nulls, to_contiguous

PARTIAL_UNIT_KEY = b"partial_unit"


def split_at_unit_boundaries(tables: Iterable[pa.Table], unit: str) -> Iterator[pa.Table]:
    """Split rows that are sorted by `unit` at unit boundaries.

    A unit that fills a whole input batch is not buffered. It is yielded in parts, each with its
    identifier in the schema metadata `PARTIAL_UNIT_KEY`, so that memory use is bounded.
    """
    pending: list[pa.Table] = []
    last_unit: pa.Scalar | None = None
    is_partial = False
    for table in coalesce_batches(tables):
        if last_unit is not None:
            continued_count = _count_rows(table[unit], last_unit)
            is_partial = is_partial or continued_count == table.num_rows
            if is_partial:
                part = pa.concat_tables([*pending, table[:continued_count]])
                yield part.replace_schema_metadata({PARTIAL_UNIT_KEY: repr(last_unit)})
                pending, table = [], table[continued_count:]
        if table.num_rows:
            table = pa.concat_tables([*pending, table])
            last_unit = table[unit][-1]
            start = table.num_rows - _count_rows(table[unit], last_unit)
            if start:
                yield table[:start]
            pending, is_partial = [table[start:]], False
    yield from pending


def match_unit(units: pa.ChunkedArray, value: pa.Scalar) -> Array:
    """Return the mask of the rows whose unit is `value`. All missing values are one unit."""
    is_missing = pc.is_null(value, nan_is_null=True).as_py()
    matches = pc.is_null(units, nan_is_null=True) if is_missing else pc.equal(units, value)
    return fill_nulls(to_contiguous(matches), False)


def _count_rows(units: pa.ChunkedArray, value: pa.Scalar) -> int:
    return int(match_unit(units, value).sum())
