"""Formats slice values as text that does not depend on the column's storage type."""

from collections import Counter
from datetime import datetime, time
from typing import Any

import numpy as np
import pyarrow as pa

from metrics_core.config.types import as_text
from metrics_core.records.batch import Array, DictionaryColumn
from metrics_core.validation.arrays import encode_dictionary, to_contiguous
from metrics_core.validation.normalization import normalize_text

_MAX_COMPARED_VALUES = 8


def encode_slice_column(column: Any) -> DictionaryColumn:
    array = to_contiguous(column)
    if pa.types.is_null(array.type):
        array = array.cast(pa.string())
    codes, dictionary = encode_dictionary(array)
    if dictionary.type == pa.float32():
        dictionary = dictionary.cast(pa.string()).cast(pa.float64())
    dictionary = normalize_text(dictionary, trim=False)
    values = [
        v if v is None or type(v) is str else _format_slice_value(v) for v in dictionary.to_pylist()
    ]
    return DictionaryColumn(codes, [*values, None] if array.null_count else values)


def count_codes(codes: Array, value_count: int) -> list[int]:
    """Return the row count of each code below `value_count`."""
    if value_count > _MAX_COMPARED_VALUES:
        return np.bincount(codes, minlength=value_count).tolist()
    # `bincount` holds the GIL, and is slow when few counters take all increments.
    return [int(np.count_nonzero(codes == code)) for code in range(value_count)]


def count_values(column: Any) -> Counter[str]:
    """Return the row count of each value, trimmed. Null and blank values are not counted."""
    codes, values = encode_slice_column(column)
    counts: Counter[str] = Counter()
    for code, row_count in enumerate(count_codes(codes, len(values))):
        if row_count and (value := (values[code] or "").strip()):
            counts[value] += row_count
    return counts


def _format_slice_value(value: Any) -> str | None:
    if value != value:
        return None
    if isinstance(value, bytes):
        # Escape backslashes too, so that distinct values stay distinct.
        return value.replace(b"\\", b"\\\\").decode(errors="backslashreplace")
    if isinstance(value, datetime) and value.time() == time() and not value.tzinfo:
        return value.date().isoformat()
    return str(as_text(value))
