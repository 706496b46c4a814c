"""Access to the columns of one Arrow batch, with a record of its invalid and excluded rows."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from metrics_core.records.batch import Array, ValidationStatistics
from metrics_core.tasks.families import MAX_MAGNITUDE
from metrics_core.validation.arrays import to_contiguous
from metrics_core.validation.numbers import (
    NumberFormat,
    detect_decimal_mark,
    has_point,
    parse_numbers,
)

# A probability may be this far outside [0, 1] through rounding.
_RANGE_TOLERANCE = 1e-6


class BatchReader:
    def __init__(self, table: pa.Table, statistics: ValidationStatistics) -> None:
        self.table, self.statistics = table, statistics
        self._violations: dict[tuple[str, str], Array] = {}
        self.exclusions: dict[str, Array] = {}
        """A row mask for each field of `RowCounts`. A row counts under its first reason."""
        self.number_formats: dict[str, NumberFormat] = {}
        self._arrays: dict[str, pa.Array] = {}

    @property
    def has_violations(self) -> bool:
        return bool(self._violations)

    def has_columns(self, names: Iterable[str | None]) -> bool:
        return set(self.table.column_names).issuperset(names)

    def get_column(self, name: str) -> pa.Array:
        if name not in self._arrays:
            self._arrays[name] = to_contiguous(self.table.column(name))
        return self._arrays[name]

    def resolve_number_format(self, names: tuple[str, ...], configured: NumberFormat) -> None:
        """Choose one decimal mark for `names`, and record it for comparison with other batches."""
        present = set(self.table.column_names)
        arrays = {name: self.get_column(name) for name in names if name in present}
        mark = configured.decimal or detect_decimal_mark(arrays.values())
        if mark is None and not configured.semicolons and has_point(arrays.values()):
            self.statistics.decimal_marks.add((names, "."))
        elif mark:
            self.statistics.decimal_marks.add((names, mark))
        self.number_formats |= dict.fromkeys(arrays, configured._replace(decimal=mark))

    def parse_numbers(self, name: str) -> Array:
        parsed = parse_numbers(self.get_column(name), self.number_formats[name])
        self.record_violations(name, parsed.violations)
        return parsed.values

    def validate_range(
        self, name: str, values: Array, value_range: tuple[float, float], nan_reason: str | None
    ) -> Array:
        """Return `values` clipped to `value_range`. Rows with NaN are excluded as `nan_reason`."""
        minimum, maximum = value_range
        if values.min() >= minimum and values.max() <= maximum:
            return values
        if nan_reason:
            self.exclude_rows(nan_reason, np.isnan(values))
        is_outside = (values < minimum - _RANGE_TOLERANCE) | (values > maximum + _RANGE_TOLERANCE)
        if is_outside.any():
            is_huge = np.abs(values) > MAX_MAGNITUDE
            self.record_violation("not_finite", name, is_huge)
            self.record_violation("not_a_probability", name, is_outside & ~is_huge)
        return np.clip(values, minimum, maximum)

    def exclude_rows(self, reason: str, mask: Array) -> None:
        if mask.any():
            known = self.exclusions.get(reason)
            self.exclusions[reason] = mask if known is None else known | mask

    def record_violations(self, name: str, masks: Mapping[str, Array]) -> None:
        for code, mask in masks.items():
            self.record_violation(code, name, mask)

    def record_violation(
        self, code: str, name: str, mask: Array, example: str | None = None
    ) -> None:
        if mask.any():
            # A list column has several values per row, and the row counts once.
            known = self._violations.get((code, name), False)
            self._violations[code, name] = mask | known
            self.statistics.violations[code, name] += int(np.count_nonzero(mask > known))
            if example is None:
                value = self.get_column(name)[int(mask.argmax())].as_py()
                example = "an empty cell" if value is None else repr(str(value)[:60])
            self.statistics.examples.setdefault((code, name), example)
