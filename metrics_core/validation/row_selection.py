"""Selects rows by column value (`include`, `exclude`) and by time (`since`, `until`)."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metrics_core.config import Config
from metrics_core.errors import InvalidData
from metrics_core.records.batch import Array, ValidationStatistics, add_value_counts
from metrics_core.validation.arrays import from_numpy, is_text
from metrics_core.validation.batch_reader import BatchReader
from metrics_core.validation.slices import count_codes, encode_slice_column
from metrics_core.validation.timestamps import find_wrong_epoch_unit, parse_timestamps

type BoundsGetter = Callable[[str], pa.Array | None]
"""Returns [minimum, maximum] of a column without nulls, if they are known."""

_BOOLEAN_SPELLINGS = {"true": {"1", "t", "yes", "y"}, "false": {"0", "f", "no", "n"}}
_REDUNDANT_SUFFIX = re.compile(r"(?:(-?\d+)\.0+|(\d{4}-\d\d-\d\d)[ T]00:00:00)")


def normalize_filter_value(value: str | None) -> str:
    """Return one spelling for a value that formats write differently. Null is the empty string."""
    text = unicodedata.normalize("NFC", (value or "").strip())
    if text.lower() in ("true", "false"):
        return text.lower()
    return match[1] or match[2] if (match := _REDUNDANT_SUFFIX.fullmatch(text)) else text


class RowFilter:
    """Selects the rows that match every column of `include` and no column of `exclude`."""

    def __init__(self, config: Config, columns: Mapping[str, str]) -> None:
        """Apply the conditions on `columns`, a mapping from configured to actual names."""
        self._conditions = [
            (columns[name], list(map(normalize_filter_value, values)), is_included)
            for option, is_included in ((config.include, True), (config.exclude, False))
            for name, values in option.items()
            if name in columns
        ]
        self.columns = list(dict.fromkeys(columns.values()))

    def compute_mask(self, table: pa.Table, statistics: ValidationStatistics) -> Array:
        is_selected = np.ones(table.num_rows, bool)
        for name, values, is_included in self._conditions:
            is_selected &= _match_values(table, name, values, statistics) == is_included
        return is_selected

    def match_bounds(
        self, get_bounds: BoundsGetter, row_count: int, statistics: ValidationStatistics
    ) -> bool | None:
        """Return whether all rows of a partition are selected, none are, or None if unknown."""
        is_selected: bool | None = True
        for name, values, is_included in self._conditions:
            if (bounds := get_bounds(name)) is None or bounds[0] != bounds[1]:
                is_selected = None
                continue
            table, observed = pa.Table.from_arrays([bounds[:1]], [name]), ValidationStatistics()
            if _match_values(table, name, values, observed)[0] != is_included:
                observed.filter_values[name] = Counter(
                    dict.fromkeys(observed.filter_values[name], row_count)
                )
                observed.counts["filtered"] = row_count
                statistics.merge(observed)
                return False
        return is_selected

    def select_rows(self, table: pa.Table, statistics: ValidationStatistics) -> pa.Table:
        indices = np.flatnonzero(self.compute_mask(table, statistics))
        statistics.counts["filtered"] += table.num_rows - len(indices)
        return _take_rows(table, indices)


def _match_values(
    table: pa.Table, name: str, values: Sequence[str], statistics: ValidationStatistics
) -> Array:
    if pa.types.is_nested(data_type := table[name].type):
        message = f"column {name!r} has type {data_type}: `include` and `exclude` need scalars"
        raise InvalidData(("unsuitable_filter", message))
    codes, dictionary = encode_slice_column(table[name])
    exact, folded = set(values), {value.casefold(): value for value in values}
    is_match = np.zeros(len(dictionary), bool)
    counts: Counter[str] = Counter()
    for code, row_count in enumerate(count_codes(codes, len(dictionary))):
        if row_count:
            text = normalize_filter_value(dictionary[code])
            counts[text] += row_count
            is_match[code] = text in exact or _match_boolean(text, exact)
            if (value := text if text in exact else folded.get(text.casefold())) is not None:
                statistics.filter_matches.add((name, value, text))
    add_value_counts(statistics.filter_values.setdefault(name, Counter()), counts)
    return is_match.take(codes)


def _match_boolean(text: str, values: set[str]) -> bool:
    """Return whether one of `text` and `values` is true or false, and the other spells it."""
    return any(
        (word in values and text.lower() in spellings)
        or (text == word and not spellings.isdisjoint(map(str.lower, values)))
        for word, spellings in _BOOLEAN_SPELLINGS.items()
    )


class TimeWindow:
    """Selects the rows in [`since`, `until`) that are at least `label_delay` old."""

    def __init__(self, config: Config) -> None:
        now = config.now or datetime.now(UTC)
        self._time_format = config.time_format
        self._since = config.since.timestamp() if config.since else -np.inf
        self._until = config.until.timestamp() if config.until else np.inf
        self._max_mature_time = np.inf
        if config.label_delay is not None:
            self._max_mature_time = now.timestamp() - config.label_delay.total_seconds()
        self.reference_time = min(now.timestamp(), self._until)
        """The time from which the age of the predictions is measured."""

    def select_rows(self, table: pa.Table, name: str, statistics: ValidationStatistics) -> pa.Table:
        times = self._parse_times(BatchReader(table, statistics), name)
        is_outside = (times < self._since) | (times >= self._until)
        indices = np.flatnonzero(~is_outside)
        statistics.counts["outside_window"] += len(times) - len(indices)
        window_times = times.take(indices)
        statistics.latest_time = max(statistics.latest_time, self._find_latest(times))
        if not (is_mature := window_times <= self._max_mature_time).all():
            is_young = window_times > self._max_mature_time
            statistics.counts["too_young"] += int(np.count_nonzero(is_young))
            indices, window_times = indices[is_mature], window_times[is_mature]
        if len(indices):
            statistics.first_time = min(statistics.first_time, float(window_times.min()))
            statistics.last_time = max(statistics.last_time, float(window_times.max()))
        return _take_rows(table, indices)

    def exclude_range(
        self, bounds: pa.Array, row_count: int, statistics: ValidationStatistics
    ) -> bool:
        """Count rows with times within `bounds`, and return True, if none can be selected."""
        # The order of text is not the order of its times.
        if is_text(bounds.type) and bounds[0] != bounds[1]:
            return False
        times = parse_timestamps(bounds, self._time_format)
        first, last = times.tolist()
        if first < self.reference_time < last:
            return False  # The latest time before `reference_time` is unknown.
        if find_wrong_epoch_unit(times, self._time_format).any() or np.isnan(times).any():
            return False
        if last < self._since or first >= self._until:
            statistics.counts["outside_window"] += row_count
        elif first > self._max_mature_time and first >= self._since and last < self._until:
            statistics.counts["too_young"] += row_count
        else:
            return False
        statistics.latest_time = max(statistics.latest_time, self._find_latest(times))
        return True

    def _parse_times(self, reader: BatchReader, name: str) -> Array:
        array = reader.get_column(name)
        times = parse_timestamps(array, self._time_format)
        reader.record_violation("unreadable_time", name, np.isnan(times))
        if not pa.types.is_temporal(array.type):
            is_wrong = find_wrong_epoch_unit(times, self._time_format)
            reader.record_violation("wrong_epoch_unit", name, is_wrong)
        return times

    def _find_latest(self, times: Array) -> float:
        """Return the maximum of `times` up to `reference_time`."""
        # As unsigned integers, negative ages and NaN are the largest. A masked maximum is slower.
        latest = float(times[(self.reference_time - times).view(np.uint64).argmin()])
        return latest if latest <= self.reference_time else -np.inf


def _take_rows(table: pa.Table, indices: Array) -> pa.Table:
    if len(indices) == table.num_rows:
        return table
    return pc.take(table, from_numpy(indices), boundscheck=False)
