"""Converts an Arrow batch to a `RowBatch`. Each row is used, excluded or counted as invalid."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metrics_core.config import Config
from metrics_core.errors import InvalidData
from metrics_core.records.batch import Array, RowBatch, ValidationStatistics, add_value_counts
from metrics_core.records.row_sketch import MAX_SKETCHED_ROWS, compute_row_sketch
from metrics_core.records.unit_sketch import add_units_to_sketch
from metrics_core.tasks.families import MAX_MAGNITUDE
from metrics_core.validation.arrays import encode_dictionary, from_numpy, is_text, to_numpy
from metrics_core.validation.batch_reader import BatchReader
from metrics_core.validation.column_mapping import ColumnMapping
from metrics_core.validation.exclusion import remove_excluded_rows
from metrics_core.validation.normalization import translate_unicode_errors
from metrics_core.validation.numbers import NumberFormat, parse_numbers
from metrics_core.validation.outputs import OutputParser
from metrics_core.validation.row_selection import BoundsGetter, RowFilter, TimeWindow
from metrics_core.validation.slices import count_values, encode_slice_column
from metrics_core.validation.timestamps import parse_timestamps


class BatchValidator:
    """Holds no source and no secret, so that it can be sent to Spark executors."""

    def __init__(self, columns: ColumnMapping, config: Config, semicolons: bool = False) -> None:
        self.columns = columns
        self.outputs = OutputParser(columns, config)
        self.window = TimeWindow(config)
        self._filter = RowFilter(config, columns.filters)
        self._is_probability = config.task_type.family.is_probability
        self._number_format = NumberFormat(config.decimal, semicolons)
        self._time_format = config.time_format
        self._numeric_slices = set(config.slice_buckets)
        self._has_period = bool(config.period or (config.since and config.until))
        # With count weights, a row's residual includes a stable misfit, which would seem to recur.
        has_counts = bool(columns.weight) and config.weight_kind == "count"
        self._has_row_sketch = self._has_period and not (columns.unit or has_counts)
        has_numeric_labels = config.positive is None and (
            not config.task_type.has_classes or len(columns.labels) > 1
        )
        scores = (*columns.predictions, *filter(None, [columns.baseline]))
        labels = tuple(columns.labels) if has_numeric_labels else ()
        weights = tuple(filter(None, [columns.weight]))
        # Each group has one decimal mark. After a join, the roles may come from different sources.
        self._number_column_groups = (
            [scores + labels + weights]
            if config.label_source is None
            else [scores, labels, weights]
        )

    def validate_batch(self, table: pa.Table, statistics: ValidationStatistics) -> RowBatch | None:
        """Return the used rows. The fields whose columns are not in `table` are left empty."""
        statistics.counts["read"] += table.num_rows
        with translate_unicode_errors(table):
            if self.columns.filters and table.num_rows:
                table = self._filter.select_rows(table, statistics)
            if self.columns.time and table.num_rows:
                table = self.window.select_rows(table, self.columns.time, statistics)
            return self._parse_rows(BatchReader(table, statistics)) if table.num_rows else None

    def exclude_partition(
        self, get_bounds: BoundsGetter, row_count: int, statistics: ValidationStatistics
    ) -> bool:
        """Count a partition's rows, and return True, if its bounds show that none is selected."""
        is_selected = self._filter.match_bounds(get_bounds, row_count, statistics)
        if is_selected and self.columns.time:
            bounds = get_bounds(self.columns.time)
            is_selected = bounds is None or not self.window.exclude_range(
                bounds, row_count, statistics
            )
        if is_selected is False:
            statistics.counts["read"] += row_count
        return is_selected is False

    def _parse_rows(self, reader: BatchReader) -> RowBatch | None:
        columns = self.columns
        for names in self._number_column_groups:
            reader.resolve_number_format(names, self._number_format)
        weights = None
        if columns.weight and reader.has_columns([columns.weight]):
            weights = _parse_weights(reader, columns.weight)
        batch = RowBatch(self.outputs.parse_predictions(reader), weights=weights)
        if reader.has_columns(columns.labels):
            batch.labels = self.outputs.parse_labels(reader, len(batch.predictions))
        is_complete = reader.has_columns(columns.columns)
        for name, column in columns.slices.items():
            if is_complete or (name in self._numeric_slices and reader.has_columns([column])):
                self._add_slice(reader, batch, name, column)
        if is_complete:
            self._add_auxiliary_columns(reader, batch)
        if reader.has_violations:
            return None
        if self._is_probability:
            batch.labels = [_narrow_labels(labels) for labels in batch.labels]
        if reader.exclusions:
            batch = remove_excluded_rows(reader, batch)
        statistics = reader.statistics
        statistics.counts["used"] += len(batch)
        is_sketched = self._has_row_sketch and statistics.counts["used"] <= MAX_SKETCHED_ROWS
        if is_sketched and batch.labels and len(batch):
            sketch = compute_row_sketch(batch.predictions[0], batch.labels[0])
            statistics.row_sketch = statistics.row_sketch + sketch
        has_incomplete_rows = batch.unlabelled is not None or batch.unpredicted is not None
        return batch if len(batch) or has_incomplete_rows else None

    def _add_slice(self, reader: BatchReader, batch: RowBatch, name: str, column: str) -> None:
        if pa.types.is_nested((array := reader.get_column(column)).type):
            message = f"column {column!r} has type {array.type}: `slices` needs scalar values"
            raise InvalidData(("unsuitable_slice", message))
        if name in self._numeric_slices:
            batch.numeric_slices[name] = self._parse_numeric_slice(reader, name, column)
        else:
            batch.slices[name] = encode_slice_column(array)

    def _add_auxiliary_columns(self, reader: BatchReader, batch: RowBatch) -> None:
        columns = self.columns
        batch.extras = {name: reader.get_column(column) for name, column in columns.extras.items()}
        if columns.baseline:
            batch.baseline = self.outputs.parse_baseline(reader, columns.baseline)
        if columns.unit:
            batch.units = self._encode_units(reader, columns.unit)
        if columns.version and _has_scalar_values(reader.table[columns.version]):
            versions = count_values(reader.get_column(columns.version))
            add_value_counts(reader.statistics.versions, versions)

    def _parse_numeric_slice(self, reader: BatchReader, name: str, column: str) -> Array:
        """Return numbers, or seconds since 1970 for a column of dates or times."""
        array, statistics = reader.get_column(column), reader.statistics
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
            statistics.time_slices.add(name)
            return parse_timestamps(array, None)
        if array.type == pa.float32():
            array = array.cast(pa.string())  # So that 0.1 is not above an edge at 0.1.
        values, violations = parse_numbers(array, self._number_format)
        is_not_number = violations.get("not_a_number", np.zeros(len(values), bool))
        if not (np.isnan(values[0]) and np.isnan(values).all()):
            statistics.number_slices.add(name)
        elif is_not_number.any() and is_text(array.type):
            statistics.time_slices.add(name)
            values = parse_timestamps(array, None)
            if self._time_format:
                values = np.fmax(values, parse_timestamps(array, self._time_format))
            violations["not_a_number"] = is_not_number & np.isnan(values)
        for code, mask in violations.items():
            reader.record_violation(code.replace("not_a_number", "not_bucketable"), column, mask)
        return values

    def _encode_units(self, reader: BatchReader, name: str) -> Array:
        units = reader.get_column(name)
        is_used = np.ones(len(units), bool)
        for is_excluded in reader.exclusions.values():
            is_used &= ~is_excluded
        is_missing = to_numpy(pc.is_null(units, nan_is_null=True))
        reader.record_violation("missing_unit", name, is_missing & is_used)
        codes, dictionary = encode_dictionary(units)
        if self._has_period and not reader.has_violations:
            used_units = dictionary.take(from_numpy(np.flatnonzero(np.bincount(codes[is_used]))))
            statistics = reader.statistics
            statistics.unit_sketch = add_units_to_sketch(statistics.unit_sketch, used_units)
        return codes.astype(np.int64)


def _has_scalar_values(column: pa.ChunkedArray) -> bool:
    return column.null_count < len(column) and not pa.types.is_nested(column.type)


def _parse_weights(reader: BatchReader, name: str) -> Array:
    weights, violations = parse_numbers(reader.get_column(name), reader.number_formats[name])
    reader.record_violations(name, violations)
    if not (weights.min() > 0 and weights.max() <= MAX_MAGNITUDE):
        reader.record_violation("negative_weight", name, weights < 0)
        reader.record_violation("not_finite", name, weights > MAX_MAGNITUDE)
        is_missing = np.isnan(weights)
        for is_invalid in violations.values():
            is_missing &= ~is_invalid
        reader.record_violation("missing_weight", name, is_missing)
        reader.exclude_rows("zero_weight", weights == 0)
    return weights


def _narrow_labels(labels: Array) -> Array:
    """Return booleans, which sum faster, if the labels other than NaN are all 0 or 1."""
    if labels.dtype.kind != "f":
        return labels
    is_one = labels == 1
    return is_one if np.count_nonzero(is_one) == np.count_nonzero(labels > 0) else labels
