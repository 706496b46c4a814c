"""Parses and validates the prediction and label columns of a batch."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa

from metrics_core.config import Config
from metrics_core.errors import ConfigError, InvalidData
from metrics_core.records.batch import Array, Observation, add_value_counts
from metrics_core.validation.arrays import to_numpy
from metrics_core.validation.batch_reader import BatchReader
from metrics_core.validation.column_mapping import ColumnMapping
from metrics_core.validation.labels import (
    LabelMapping,
    encode_classes,
    normalize_label,
    parse_binary_labels,
)
from metrics_core.validation.numbers import parse_numbers
from metrics_core.validation.slices import count_values
from metrics_core.validation.vectors import (
    is_labelled_vector,
    is_vector,
    split_labelled_vector_column,
    split_vector_column,
)

SUM_TOLERANCE = 0.005
MAX_ROUNDING_ERROR = 0.1
_ROUNDED_DIGIT_COUNTS = (2, 3, 4)


class OutputParser:
    def __init__(self, columns: ColumnMapping, config: Config) -> None:
        self._columns, self._task = columns, config.task_type
        self.label_mapping = LabelMapping.from_config(config)
        self._positive = self.label_mapping.positive or "1"
        self._classes = config.classes
        if not self._classes and len(config.prediction_columns) > 1:
            self._classes = list(config.prediction_column)

    def get_classes(self, class_count: int) -> list[str]:
        """Return the configured class names, or 0, 1, 2, … for a list column without them."""
        return self._classes or [str(index) for index in range(class_count)]

    def parse_predictions(self, reader: BatchReader) -> list[Array]:
        names, statistics = self._columns.predictions, reader.statistics
        data_types = (reader.table.schema.field(name).type for name in names)
        if any(getattr(each, "value_type", each) != pa.float32() for each in data_types):
            statistics.observations |= Observation.FLOAT64_PREDICTION
        predictions = [
            reader.validate_range(name, values, self._task.family.value_range, "missing_prediction")
            for name in names
            for values in self._split_scores(reader, name)
        ]
        if self._task.has_classes and not np.isnan(predictions[0]).all():
            statistics.class_counts.add(len(predictions))
            self._validate_class_count(names[0], len(predictions), len(predictions))
            _validate_sum(reader, "not_summing_to_one", names, predictions)
        self._observe_predictions(reader, predictions[0])
        return predictions

    def parse_baseline(self, reader: BatchReader, name: str) -> Array:
        values = self._split_scores(reader, name)[0]
        return reader.validate_range(name, values, self._task.family.value_range, None)

    def parse_labels(self, reader: BatchReader, prediction_count: int) -> list[Array]:
        """Return the label arrays for a batch with `prediction_count` prediction arrays."""
        names = self._columns.labels
        if not self._task.family.is_probability:
            return [self._parse_real_labels(reader, name) for name in names]
        if self.label_mapping.positive is not None:
            return [self._encode_binary_labels(reader, names[0])]
        if not self._task.has_classes or len(names) > 1:
            rates = [self._parse_rates(reader, name) for name in names]
            if len(names) > 1 and prediction_count > 1:
                self._validate_class_count(", ".join(names), len(names), prediction_count)
                _validate_sum(reader, "not_one_hot", names, rates)
            return rates
        if prediction_count == 1:
            return []  # Every list of probabilities in this batch is null.
        classes, null_labels = self.get_classes(prediction_count), self.label_mapping.null_labels
        class_indices, violations = encode_classes(
            reader.get_column(names[0]), classes, null_labels
        )
        reader.record_violations(names[0], violations)
        reader.exclude_rows("missing_label", np.isnan(class_indices))
        return [class_indices == index for index in range(prediction_count)]

    def _observe_predictions(self, reader: BatchReader, predictions: Array) -> None:
        """Record what distinguishes probabilities from predicted classes and from confidences."""
        columns, statistics = self._columns, reader.statistics
        if columns.probability_columns and ((predictions > 0) & (predictions < 1)).any():
            statistics.observations |= Observation.FRACTIONAL_PREDICTION
        if not columns.predicted_class or not reader.has_columns([columns.predicted_class]):
            return
        classes = reader.get_column(columns.predicted_class)
        if (predictions < 0.5).any() or pa.types.is_nested(classes.type):
            statistics.observations |= Observation.PREDICTION_BELOW_HALF
        elif set(map(normalize_label, count_values(classes))) - {self._positive, "1"}:
            statistics.observations |= Observation.NEGATIVE_PREDICTED_CLASS

    def _split_scores(self, reader: BatchReader, name: str) -> list[Array]:
        array = reader.get_column(name)
        if not is_vector(array.type):
            return [reader.parse_numbers(name)]
        if is_labelled_vector(array.type):
            classes = self._classes if self._task.has_classes else [self._positive]
            if not classes:
                raise ConfigError(f"column {name!r} holds lists of {{label, prob}}: set `classes`")
            scores, violations = split_labelled_vector_column(array, classes)
            reader.record_violations(name, violations)
            return scores
        scores = split_vector_column(array, name) or [np.full(len(array), np.nan)]
        if self._task.has_classes or len(scores) == 1:
            return scores
        if len(scores) > 2 or not self._task.has_positive_class:
            message = (
                f"column {name!r} holds {len(scores)} numbers per row: set `task` "
                "(--task multiclass)"
            )
            raise InvalidData(("wrong_class_count", message))
        _validate_sum(reader, "not_summing_to_one", [name], scores)
        if not self._classes:
            reader.statistics.observations |= Observation.UNNAMED_CLASSES
            return [scores[1]]
        classes = list(map(normalize_label, self._classes))
        if classes.count(self._positive) != 1:
            raise ConfigError(
                f"`classes` must name the 2 probabilities of column {name!r}, one of them "
                f"`positive` ({self._positive!r}); got {self._classes}"
            )
        return [scores[classes.index(self._positive)]]

    def _encode_binary_labels(self, reader: BatchReader, name: str) -> Array:
        mapping, statistics = self.label_mapping, reader.statistics
        labels, counts = mapping.encode_binary(reader.get_column(name))
        add_value_counts(statistics.label_values, counts)
        unlisted = {label: count for label, count in counts.items() if not mapping.is_listed(label)}
        add_value_counts(statistics.unlisted_labels, unlisted)
        if counts[self._positive]:
            statistics.observations |= Observation.POSITIVE_LABEL
        reader.exclude_rows("missing_label", np.isnan(labels))
        return labels

    def _parse_real_labels(self, reader: BatchReader, name: str) -> Array:
        array = reader.get_column(name)
        parsed = parse_numbers(array, reader.number_formats[name])
        labels, violations = self.label_mapping.mask_null_labels(array, parsed)
        reader.record_violations(name, violations)
        return reader.validate_range(name, labels, self._task.family.value_range, "missing_label")

    def _parse_rates(self, reader: BatchReader, name: str) -> Array:
        array = reader.get_column(name)
        if (
            array.null_count
            and not self.label_mapping.null_labels
            and (pa.types.is_integer(array.type) or pa.types.is_boolean(array.type))
        ):
            # Avoids float64, which NaN would require.
            is_valid = to_numpy(array.is_valid())
            labels = to_numpy(array) * is_valid
            if labels.min() >= 0 and labels.max() <= 1:
                reader.exclude_rows("missing_label", ~is_valid)
                return labels
        parsed = parse_binary_labels(array, reader.number_formats[name])
        labels, violations = self.label_mapping.mask_null_labels(array, parsed)
        for code, mask in violations.items():
            reader.record_violation(code.replace("not_a_number", "unreadable_label"), name, mask)
        if not (labels.min() >= 0 and labels.max() <= 1):
            reader.record_violation("unreadable_label", name, (labels < 0) | (labels > 1))
            reader.exclude_rows("missing_label", np.isnan(labels))
            if (labels == 0).any() and (labels == 1).any():
                reader.statistics.observations |= Observation.ZERO_AND_ONE_LABELS
        return labels

    def _validate_class_count(self, name: str, value_count: int, prediction_count: int) -> None:
        class_count = len(self.get_classes(prediction_count))
        if value_count != class_count or value_count < 2:
            message = (
                f"{name!r} gives {value_count} value(s) per row for {max(class_count, 2)} or more "
                "classes. Name one column for each class, or one column of lists"
            )
            raise InvalidData(("wrong_class_count", message))


def _validate_sum(
    reader: BatchReader, code: str, names: Sequence[str], probabilities: list[Array]
) -> None:
    """Record the rows whose sum differs from 1 by more than their rounding explains."""
    total = reduce(np.add, probabilities[1:], probabilities[0].astype(np.float64))
    is_wrong = np.abs(total - 1) > SUM_TOLERANCE
    if len(indices := np.flatnonzero(is_wrong)):
        matrix = np.array([values[indices] for values in probabilities], np.float64)
        error = np.abs(total[indices] - 1)
        for digit_count in _ROUNDED_DIGIT_COUNTS:
            is_rounded = (np.abs(matrix - matrix.round(digit_count)) < 1e-7).all(axis=0)
            max_error = min(len(matrix) / 2 / 10**digit_count, MAX_ROUNDING_ERROR)
            is_wrong[indices[is_rounded & (error <= max_error + 1e-6)]] = False
        example = f"a sum of {total[is_wrong.argmax()]:.6g}"
        reader.record_violation(code, ", ".join(names), is_wrong, example)
