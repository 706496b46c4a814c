"""Divides a profiled column into levels, and lists the ranges of levels that `scan` tests."""

import math
import re
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from metrics_core.aggregation.discretization import PERIODS, assign_intervals
from metrics_core.records.batch import Array, DictionaryColumn
from metrics_core.segments.profile import MAX_VALUES, ColumnParser, ColumnProfile
from metrics_core.validation.slices import encode_slice_column

MIN_ROWS = 30
MAX_PAIR_LEVELS = 64
"""In a pair of columns, the levels from this one on, the rarest, are merged and not tested."""
_QUANTILES = (0.02, *(k / 10 for k in range(1, 10)), 0.98)
_MAX_PERIODS = 36
_ID_NAME = re.compile(
    r"(^|[\W_])(?i:id|uuid|guid|key|index)(_*|s)$|[a-z]I[dD]$|^Unnamed: |^_*index_"
)

LevelRange = tuple[int, int]
"""The first and the last level."""


@dataclass(frozen=True)
class DiscreteColumn:
    """Level 0 is null. The other levels are `values`, or left-closed intervals between `edges`."""

    name: str
    values: list[str] = field(default_factory=list)
    edges: list[float] = field(default_factory=list)
    edge_names: list[str] = field(default_factory=list)
    range_bounds: list[int] = field(default_factory=list)
    """The levels at which a range of several levels may start, or before which it may end."""
    is_temporal: bool = False

    @property
    def level_count(self) -> int:
        """Including a last level for the values that are too rare to test."""
        return (len(self.values) or len(self.edges) + 1) + 2

    @cached_property
    def level_ranges(self) -> Array:
        single_levels = [(level, level) for level in range(self.level_count - 1)]
        bounds = combinations(self.range_bounds, 2)
        return np.array(single_levels + [(a, b - 1) for a, b in bounds if b - a > 1])

    @cached_property
    def _level_by_value(self) -> dict[str | None, int]:
        return {value: level for level, value in enumerate([None, *self.values])}

    def encode(self, column: Any, parser: ColumnParser) -> Array:
        """Return the level of each row of an Arrow array or a `DictionaryColumn`."""
        if not self.values:
            # x ≥ edge is x > the preceding float.
            return assign_intervals(parser.parse(column)[1], np.nextafter(self.edges, -np.inf))
        if not isinstance(column, DictionaryColumn):
            column = encode_slice_column(column)
        levels = [self._level_by_value.get(value, self.level_count - 1) for value in column.values]
        return np.array(levels, np.int16).take(column.codes)

    def format_range(self, level_range: LevelRange) -> str | None:
        first, last = level_range
        if not first:
            return None
        if self.values:
            low, high = self.values[first - 1], self.values[last - 1]
            return low if first == last else f"{low} to {high}"
        bounds = [f"from {self.edge_names[first - 2]}"] if first > 1 else []
        if last <= len(self.edges):
            bounds.append(
                f"{'before' if self.is_temporal else 'below'} {self.edge_names[last - 1]}"
            )
        return " and ".join(bounds) or "any value"


def discretize_column(name: str, profile: ColumnProfile) -> DiscreteColumn | str:
    """Return the levels of a column, or the reason why `scan` skips it."""
    counts = profile.value_counts
    is_ordered = profile.data_type != "text" and profile.histogram.flush().total_count
    if counts is not None and len(counts) < 2:
        return "it has one value"
    if is_ordered and profile.data_type == "time":
        return _discretize_times(name, profile)
    if is_ordered and not _ID_NAME.search(name) and not _has_leading_zeros(profile):
        if counts is not None and len(counts) < MAX_PAIR_LEVELS:
            return _order_values(name, profile)
        if _is_row_index(profile):
            return "it numbers the rows"
        return _discretize_numbers(name, profile)
    if counts is None:
        return f"it has over {MAX_VALUES:,} values, like an id"
    frequent = [value for value, count in counts.items() if count >= MIN_ROWS and value is not None]
    if not frequent:
        return f"none of its values has {MIN_ROWS} rows"
    return DiscreteColumn(name, sorted(frequent, key=lambda value: (-counts[value], value)))


def _has_leading_zeros(profile: ColumnProfile) -> bool:
    """Leading zeros indicate a code, such as a postcode, whose order has no meaning."""
    return any(value and re.match(r"0\d", value) for value in profile.value_counts or ())


def _is_row_index(profile: ColumnProfile) -> bool:
    histogram = profile.histogram
    value_range = histogram.maximum - histogram.minimum
    return profile.is_integer and 0.95 < value_range / histogram.total_count < 1.1


def _order_values(name: str, profile: ColumnProfile) -> DiscreteColumn:
    counts, numbers = dict(profile.value_counts or {}), profile.parsed_values
    values = [value for value in counts if value is not None]
    values.sort(key=lambda value: (np.nan_to_num(numbers[value], nan=np.inf), value))
    cumulative = np.cumsum([counts[value] for value in values if not math.isnan(numbers[value])])
    if len(cumulative) <= len(_QUANTILES) + 1:
        starts = np.arange(len(cumulative))
    else:
        starts = np.searchsorted(cumulative, np.multiply(_QUANTILES, cumulative[-1]))
    range_bounds = sorted({1, *(starts + 1).tolist(), len(cumulative) + 1})
    return DiscreteColumn(name, values, range_bounds=range_bounds)


def _find_quantile_bins(profile: ColumnProfile, quantiles: list[float]) -> Array:
    histogram = profile.histogram
    return histogram.find_bins_of_ranks(np.multiply(quantiles, histogram.total_count))


def _discretize_numbers(name: str, profile: ColumnProfile) -> DiscreteColumn:
    values, edges = profile.histogram.get_upper_bounds().tolist(), set()
    for quantile in _QUANTILES:
        low, high = _find_quantile_bins(profile, [quantile - 0.005, quantile + 0.005])
        # A value that many rows share gets a separate level.
        for a, b in [(low, high)] if low < high else [(low - 1, low), (low, low + 1)]:
            if a >= 0 and b < len(values):
                edges.add(_find_round_number(values[a], values[b]))
    return _build_interval_column(name, {edge: f"{edge:.15g}" for edge in sorted(edges)}, False)


def _find_round_number(low: float, high: float) -> float:
    """Return a number with few significant digits in (`low`, `high`]."""
    if low < 0 <= high:
        return 0.0
    targets = high, low / 2 + high / 2
    candidates = (float(f"{x:.{digits}g}") for digits in range(1, 16) for x in targets)
    return next((number for number in candidates if low < number <= high), high)


def _discretize_times(name: str, profile: ColumnProfile) -> DiscreteColumn:
    # A few outlying dates, such as 1970 for unknown, must not lengthen the periods.
    time_range = profile.histogram.get_upper_bounds(_find_quantile_bins(profile, [0.01, 0.99]))
    for period in PERIODS.values():
        first, last = period.get_numbers(time_range)
        if last - first < _MAX_PERIODS:
            break
    starts = period.get_starts(np.arange(first + 1, last + 1))
    edges = starts.astype("datetime64[s]").astype(float).tolist()
    names = [f"{start}:00" if period.unit == "h" else str(start) for start in starts]
    return _build_interval_column(name, dict(zip(edges, names, strict=True)), True)


def _build_interval_column(name: str, edges: dict[float, str], is_temporal: bool) -> DiscreteColumn:
    return DiscreteColumn(
        name,
        edges=list(edges),
        edge_names=list(edges.values()),
        range_bounds=list(range(1, len(edges) + 3)),
        is_temporal=is_temporal,
    )
