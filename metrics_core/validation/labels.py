"""Parses labels: rates, boolean words, a configured positive value, or class names."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metrics_core.config import Config
from metrics_core.records.batch import Array
from metrics_core.validation.arrays import encode_dictionary, is_text, to_numpy
from metrics_core.validation.numbers import MISSING_WORDS, NumberFormat, ParseResult, parse_numbers
from metrics_core.validation.slices import count_codes, encode_slice_column

_BOOLEAN_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
# Postgres and Redshift export these. Next to `positive` or `classes`, they are ordinary names.
_BOOLEAN_LETTERS = {"t": "1", "f": "0"}


def normalize_label(label: str) -> str:
    """Return one spelling for equivalent labels, such as `Yes`, ` TRUE`, `1` and `1.0`."""
    label = unicodedata.normalize("NFC", label.strip().casefold())
    with suppress(ArithmeticError):
        if (number := Decimal(label)).is_finite() and abs(number.adjusted()) < 30:
            return f"{number.normalize():f}"
    return _BOOLEAN_WORDS.get(label, label)


def parse_binary_labels(array: pa.Array, number_format: NumberFormat) -> ParseResult:
    """Parse numbers and boolean words. Non-null integers keep their type, which sums faster."""
    data_type = array.type
    if not array.null_count and (pa.types.is_boolean(data_type) or pa.types.is_integer(data_type)):
        return ParseResult(to_numpy(array), {})
    if not (is_text(data_type) or pa.types.is_dictionary(data_type)):
        return parse_numbers(array, number_format)
    codes, dictionary = encode_dictionary(array)
    if is_text(dictionary.type):
        dictionary = pc.utf8_lower(pc.utf8_trim_whitespace(dictionary.cast(pa.string())))
        for word, digit in (_BOOLEAN_WORDS | _BOOLEAN_LETTERS).items():
            dictionary = pc.replace_substring_regex(dictionary, f"^{word}$", digit)
    return parse_numbers(dictionary, number_format).expand_codes(codes)


@dataclass(frozen=True)
class LabelMapping:
    """The label options, with normalized values."""

    positive: str | None
    negative: frozenset[str]
    """Empty if the one label that is not `positive` means 0."""
    null_labels: frozenset[str]
    absent_label: str | None

    @classmethod
    def from_config(cls, config: Config) -> LabelMapping:
        negative = frozenset(map(normalize_label, config.negative))
        positive = None if config.positive is None else normalize_label(config.positive)
        if positive is not None:
            negative = negative or frozenset(map(normalize_label, config.classes or ())) - {
                positive
            }
        absent_label = None if config.absent_label is None else normalize_label(config.absent_label)
        return cls(
            positive, negative, frozenset(map(normalize_label, config.null_labels)), absent_label
        )

    def is_listed(self, label: str) -> bool:
        """Return whether an option gives the meaning of `label`."""
        return label in (self.positive, self.absent_label) or bool({label, "*"} & self.negative)

    def encode_binary(self, array: pa.Array) -> tuple[Array, Counter[str]]:
        """Return 1, 0 or NaN for each row, and the row count of each label that is not missing."""
        codes, texts = encode_slice_column(array)
        # A minus stands for a missing value, except opposite a plus.
        listed = {self.positive, *self.negative, *(["-"] if self.positive == "+" else [])}
        missing = set(MISSING_WORDS) - listed | self.null_labels
        values = np.full(len(texts), np.nan)
        counts: Counter[str] = Counter()
        for code, row_count in enumerate(count_codes(codes, len(texts))):
            text = texts[code]
            if row_count and text is not None and (label := normalize_label(text)) not in missing:
                values[code] = label == self.positive
                counts[label] += row_count
        return values[codes], counts

    def mask_null_labels(self, array: pa.Array, parsed: ParseResult) -> ParseResult:
        """Return `parsed`, the numbers in `array`, with NaN for each of `null_labels`."""
        if not self.null_labels:
            return parsed
        null_numbers = parse_numbers(pa.array(sorted(self.null_labels)), NumberFormat(".")).values
        if array.type == pa.float32():
            null_numbers = null_numbers.astype(np.float32)
        is_null = np.isin(parsed.values, null_numbers)
        if parsed.violations:
            # Only values that are not numbers need the per-value comparison.
            indices = np.flatnonzero(np.isnan(parsed.values))
            codes, texts = encode_slice_column(array.take(indices))
            matches = [text is None or normalize_label(text) in self.null_labels for text in texts]
            is_null[indices] = np.array(matches, bool)[codes]
        violations = {code: mask & ~is_null for code, mask in parsed.violations.items()}
        return ParseResult(np.where(is_null, np.nan, parsed.values), violations)


def encode_classes(
    array: pa.Array, classes: Sequence[str], null_labels: frozenset[str]
) -> ParseResult:
    """Return the index of each row's label in `classes`."""
    codes, texts = encode_slice_column(array)
    exact = {name: index for index, name in enumerate(classes)}
    normalized = {normalize_label(name): index for index, name in enumerate(classes)}
    if len(normalized) < len(exact):
        normalized = {}

    def get_class_index(text: str | None) -> float:
        if text is None or normalize_label(text) in null_labels:
            return np.nan
        unknown = np.nan if normalize_label(text) in MISSING_WORDS else -1
        return exact.get(text, normalized.get(normalize_label(text), unknown))

    values = np.array([get_class_index(text) for text in texts], float)[codes]
    return ParseResult(values, {"unknown_class": values < 0})
