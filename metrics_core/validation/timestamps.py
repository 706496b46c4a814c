"""Parses time columns to seconds since 1970. A time without a zone is UTC."""

import numpy as np
import pyarrow as pa

from metrics_core.errors import ConfigError
from metrics_core.records.batch import Array
from metrics_core.validation.arrays import encode_dictionary, to_numpy
from metrics_core.validation.numbers import NumberFormat, parse_numbers

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_YEAR_10000_SECONDS = 253_402_300_800
# 2001 to 2100.
_RECENT_SECONDS = (1e9, 4.1e9)


def find_wrong_epoch_unit(times: Array, time_format: str | None) -> Array:
    """Return which `times` were parsed from an epoch unit other than that of `time_format`.

    A finer unit gives a year beyond 9999. A coarser one puts a recent time in early 1970.
    """
    ticks_per_second = _TICKS_PER_SECOND.get((time_format or "").removeprefix("epoch_"))
    if ticks_per_second is None:
        return np.zeros(len(times), bool)
    is_wrong = np.abs(times) >= _YEAR_10000_SECONDS
    low, high = _RECENT_SECONDS
    for factor in _TICKS_PER_SECOND.values():
        if 1 < factor <= ticks_per_second:
            is_wrong |= (times >= low / factor) & (times < high / factor)
    return is_wrong


def parse_timestamps(array: pa.Array, time_format: str | None) -> Array:
    """Return seconds since 1970, with NaN where a value is null or not in `time_format`."""
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("s"))
    if pa.types.is_timestamp(array.type):
        ticks, unit = to_numpy(array.view(pa.int64())), array.type.unit
        if unit == "ns":
            # Truncate to microseconds, which float64 resolves, so that bounds compare exactly.
            ticks, unit = ticks // 1000, "us"
        values = ticks.astype(np.float64)
        values /= _TICKS_PER_SECOND[unit]
        return np.where(to_numpy(array.is_valid()), values, np.nan) if array.null_count else values
    if time_format and (unit := time_format.removeprefix("epoch_")) in _TICKS_PER_SECOND:
        return parse_numbers(array, NumberFormat()).values / _TICKS_PER_SECOND[unit]

    import pandas as pd

    codes, dictionary = encode_dictionary(array.cast(pa.string()))
    text = pd.Series(dictionary.to_pandas()).str.strip()
    if time_format is None:
        text = text.str.removesuffix(" UTC")  # BigQuery exports timestamps with this suffix.
    try:
        timestamps = pd.to_datetime(
            text, format=time_format or "ISO8601", utc=True, errors="coerce"
        )
    except ValueError as error:
        raise ConfigError(
            f"time_format {time_format!r} is not a strptime format: {error}"
        ) from None
    return np.append(parse_timestamps(pa.array(timestamps), None), np.nan)[codes]
