"""The first pass of `scan`: a profile of each column, in bounded memory and in any row order."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metrics_core.aggregation.grouped_sum import count_keys, sum_terms
from metrics_core.aggregation.quantiles import Histogram
from metrics_core.records.batch import Array, DictionaryColumn, RowBatch
from metrics_core.validation.arrays import (
    encode_dictionary,
    from_numpy,
    is_text,
    to_contiguous,
    to_numpy,
)
from metrics_core.validation.numbers import NumberFormat, parse_numbers
from metrics_core.validation.slices import encode_slice_column
from metrics_core.validation.timestamps import parse_timestamps

MAX_VALUES = 10_000
_HISTOGRAM_BINS = 4096
_PROBE_ROW_COUNT = 100

DataType = Literal["number", "time", "text"]


@dataclass(frozen=True)
class ColumnParser:
    """Infers the type of a scanned column, with the parsers that validation uses."""

    number_format: NumberFormat
    time_format: str | None = None

    def parse(self, array: pa.Array) -> tuple[DataType, Array]:
        """Return the type and the values, with times in seconds. Null and text are NaN."""
        array = to_contiguous(array)
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
            return "time", parse_timestamps(array, None)
        # Parse the first values first, to skip a full parse of most text columns.
        if len(array) > _PROBE_ROW_COUNT and self.parse(array[:_PROBE_ROW_COUNT])[0] == "text":
            return "text", np.full(len(array), np.nan)
        values, violations = parse_numbers(array, self.number_format)
        is_unparsed = np.any([np.zeros(len(array), bool), *violations.values()], axis=0)
        if not is_unparsed.any() and not pa.types.is_boolean(array.type):
            return "number", values
        for time_format in dict.fromkeys([self.time_format, None]) if is_text(array.type) else ():
            times = parse_timestamps(array, time_format)
            if not np.isnan(times[is_unparsed]).any():
                return "time", times
        return "text", np.full(len(array), np.nan)


class ColumnProfile:
    def __init__(self) -> None:
        self.data_types: set[DataType] = set()
        self.histogram = Histogram(_HISTOGRAM_BINS)
        self.value_counts: Counter[str | None] | None = Counter()
        """None once there are more than `MAX_VALUES` values."""
        self.parsed_values: dict[str | None, float] = {}
        self.is_integer = True

    @property
    def data_type(self) -> DataType:
        return next(iter(self.data_types)) if len(self.data_types) == 1 else "text"

    def add(self, array: pa.Array, parser: ColumnParser) -> None:
        counted = None if self.value_counts is None else _count_distinct_values(array)
        if counted is None:
            self.value_counts = None
            if "text" not in self.data_types:
                numbers = self._parse_values(array, parser)
                self.histogram.add(numbers[np.isfinite(numbers)])
            return
        distinct, counts = counted
        encoded = encode_slice_column(distinct)
        if "text" not in self.data_types:
            numbers = self._parse_values(distinct, parser)
            self.histogram.add(np.repeat(numbers, counts * np.isfinite(numbers)))
            texts = (encoded.values[code] for code in encoded.codes)
            self.parsed_values.update(zip(texts, numbers.tolist(), strict=True))
        self.count_values(encoded, counts)

    def count_values(self, column: DictionaryColumn, row_counts: Array | None = None) -> None:
        counts: Counter[str | None] = Counter()
        weights = None if row_counts is None else row_counts.astype(np.float64)
        totals = next(sum_terms(column.codes, len(column.values), [(weights, None)]))
        for value, count in zip(column.values, totals.tolist(), strict=True):
            counts[value] += int(count)
        self._merge_value_counts(+counts)

    def merge(self, other: Self) -> None:
        self.data_types |= other.data_types
        self.is_integer &= other.is_integer
        self.parsed_values |= other.parsed_values
        self.histogram.merge(other.histogram)
        self._merge_value_counts(other.value_counts)

    def _parse_values(self, array: pa.Array, parser: ColumnParser) -> Array:
        data_type, numbers = parser.parse(array)
        nonnull = numbers[~np.isnan(numbers)]
        if len(nonnull) or (data_type == "text" and array.null_count < len(array)):
            self.data_types.add(data_type)
        self.is_integer &= bool(np.all(nonnull == np.floor(nonnull)))
        return numbers

    def _merge_value_counts(self, counts: Counter[str | None] | None) -> None:
        if self.value_counts is not None and counts is not None:
            self.value_counts.update(counts)
        if self.value_counts is None or counts is None or len(self.value_counts) > MAX_VALUES:
            self.value_counts, self.parsed_values = None, {}


def _count_distinct_values(array: pa.Array) -> tuple[pa.Array, Array] | None:
    """Return the distinct values and their row counts, or None for over `MAX_VALUES` values."""
    if pa.types.is_dictionary(array.type):
        codes, dictionary = encode_dictionary(array)
        counts = count_keys(codes, len(dictionary) + 1).astype(np.int64)
        used = np.flatnonzero(counts)
        distinct, counts = dictionary.take(from_numpy(used, used < len(dictionary))), counts[used]
    elif len(array[: 2 * MAX_VALUES].unique()) <= MAX_VALUES:
        distinct, row_counts = pc.value_counts(array).flatten()
        counts = to_numpy(row_counts)
    else:
        return None
    return (distinct, counts) if len(counts) <= MAX_VALUES else None


class ProfileAggregator:
    """The profiles of the scanned columns and of the columns in `slices`."""

    def __init__(self, parser: ColumnParser) -> None:
        self.parser = parser
        self.scanned: dict[str, ColumnProfile] = {}
        self.sliced: dict[str, ColumnProfile] = {}

    def add(self, batch: RowBatch) -> None:
        for name, array in batch.extras.items():
            if name not in batch.slices:
                self.scanned.setdefault(name, ColumnProfile()).add(array, self.parser)
        for name, column in batch.slices.items():
            self.sliced.setdefault(name, ColumnProfile()).count_values(column)

    def merge(self, other: Self) -> None:
        for profiles, additions in ((self.scanned, other.scanned), (self.sliced, other.sliced)):
            for name, profile in additions.items():
                profiles.setdefault(name, ColumnProfile()).merge(profile)
