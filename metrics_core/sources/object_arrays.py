"""Converts columns of Python objects to Arrow."""

from contextlib import suppress
from datetime import date, datetime, time, timedelta
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from metrics_core.records.batch import Array
from metrics_core.sources.parallelism import map_in_order
from metrics_core.validation.arrays import from_numpy, from_strings, to_numpy

_CHUNK_SIZE = 1 << 16
_SAMPLE_SIZE = 1 << 13
_MAX_DISTINCT_COUNT = 1 << 10
"""In the sample."""
# Arrow converts a mix of these to the type of the first value, such as a datetime to a date.
_BASE_TYPES = (datetime, date, time, timedelta, bool, np.bool_, object)


def convert_objects(column: Any) -> pa.Array | pa.ChunkedArray:
    """Return `column` as text if it mixes types, such as numbers and "NA"."""
    import pandas as pd

    with suppress(pa.ArrowException, TypeError, OverflowError):
        array = pa.array(column, from_pandas=True)
        has_objects = getattr(column, "dtype", np.dtype(object)) is np.dtype(object)
        if not has_objects or not pa.types.is_primitive(array.type):
            return array
        values = list(compress(column, to_numpy(array.is_valid()).tolist()))
        types = set(map(type, values))
        if len({next(b for b in _BASE_TYPES if issubclass(each, b)) for each in types}) <= 1:
            if pd.Timestamp in types and any(getattr(each, "nanosecond", 0) for each in values):
                return pa.array(column, pa.timestamp("ns", array.type.tz), from_pandas=True)
            return array
    return pa.array(pd.Series(column, dtype=object).astype("string"))


def encode_repeated_strings(column: Any, thread_count: int) -> pa.ChunkedArray | None:
    """Return `column` encoded, or None unless it is a long object array of recurring strings.

    Arrow would copy every string, and hold the GIL meanwhile.
    """
    is_object_array = getattr(column, "dtype", None) is np.dtype(object) and column.ndim == 1
    if not is_object_array or np.ma.isMaskedArray(column) or len(column) < _SAMPLE_SIZE:
        return None
    values = np.asarray(column)
    chunks = [values[start : start + _CHUNK_SIZE] for start in range(0, len(values), _CHUNK_SIZE)]
    try:
        sample = _encode_chunk(values[:: len(values) // _SAMPLE_SIZE])
        if not 0 < len(sample.dictionary) <= _MAX_DISTINCT_COUNT:
            return None
        return pa.chunked_array(map_in_order(_encode_chunk, chunks, thread_count))
    except TypeError:
        return None


def _encode_chunk(values: Array) -> pa.DictionaryArray:
    """Raise TypeError if a value is neither missing nor a string."""
    import pandas as pd

    codes, distinct_values = pd.factorize(values, size_hint=_MAX_DISTINCT_COUNT)
    if not all(isinstance(value, str) for value in distinct_values):
        raise TypeError("`values` has an object that is not a string")
    indices = from_numpy(codes.astype(np.int32), is_valid=codes >= 0)
    return pa.DictionaryArray.from_arrays(indices, from_strings(distinct_values), safe=False)
