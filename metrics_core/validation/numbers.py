"""Parses columns to float64, including numbers stored as text."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metrics_core.records.batch import Array
from metrics_core.validation.arrays import (
    encode_dictionary,
    fill_nulls,
    from_numpy,
    from_strings,
    is_text,
    to_numpy,
)

MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", r"\n", r"\\n", "-")
_OTHER_MARK = {".": ",", ",": "."}
_PROBE_ROW_COUNT = 100
_SEARCH_SIZE = 1 << 16


class ParseResult(NamedTuple):
    values: Array
    """NaN where the value is missing or invalid."""
    violations: dict[str, Array]
    """A row mask for each violation code."""

    def expand_codes(self, codes: Array) -> ParseResult:
        """Expand the result for a dictionary to its rows. The code `len(values)` is null."""
        violations = {code: np.append(mask, False)[codes] for code, mask in self.violations.items()}
        return ParseResult(np.append(self.values, np.nan)[codes], violations)


class NumberFormat(NamedTuple):
    decimal: str | None = None
    """The decimal mark, if configured or already detected."""
    semicolons: bool = False
    """Whether the delimiter is a semicolon, which makes the point in 1.234 ambiguous."""


def parse_numbers(array: pa.Array, number_format: NumberFormat) -> ParseResult:
    data_type = array.type
    if pa.types.is_dictionary(data_type):
        codes, dictionary = encode_dictionary(array)
        return parse_numbers(dictionary, number_format).expand_codes(codes)
    if (
        pa.types.is_floating(data_type)
        or pa.types.is_integer(data_type)
        or pa.types.is_boolean(data_type)
    ):
        return ParseResult(fill_nulls(array, np.nan).astype(np.float64, copy=False), {})
    if pa.types.is_decimal(data_type):
        # Arrow's direct cast can miss the nearest float, and move a value across a bucket edge.
        return _cast_to_float(array.cast(pa.string()))
    if is_text(data_type):
        return _parse_text(array.cast(pa.string()), number_format)
    return ParseResult(np.full(len(array), np.nan), {"not_a_number": to_numpy(array.is_valid())})


def _cast_to_float(text: pa.Array) -> ParseResult:
    return ParseResult(fill_nulls(text.cast(pa.float64()), np.nan), {})


def contains_bytes(text: pa.Array, characters: bytes) -> bool:
    """Search the data buffer for any of `characters`. A slice may report its parent's bytes."""
    data = memoryview(text.buffers()[2] or b"")
    # Only `bytes` has a fast search. Small copies stay in the CPU cache.
    starts = range(0, len(data), _SEARCH_SIZE)
    parts = (data[start : start + _SEARCH_SIZE].tobytes() for start in starts)
    return any(character in part for part in parts for character in characters)


def detect_decimal_mark(columns: Iterable[pa.Array]) -> str | None:
    """Return the decimal mark of the first value in `columns` that is valid under only one."""
    texts = [text for text in _get_texts(columns) if contains_bytes(text, b".,")]
    # The first values nearly always decide, which saves a regex match on every row.
    for text in (*(text[:_PROBE_ROW_COUNT] for text in texts), *texts):
        text = _normalize_number_text(text)
        with_point, with_comma = (_is_valid_with(text, mark) for mark in ".,")
        if (is_decisive := with_point != with_comma).any():
            return "." if with_point[is_decisive.argmax()] else ","
    return None


def has_point(columns: Iterable[pa.Array]) -> bool:
    """Return whether a text value in `columns` has a point after a digit."""
    return any(
        contains_bytes(text, b".") and _match_pattern(text, r"\d\.\d").any()
        for text in _get_texts(columns)
    )


def _get_texts(columns: Iterable[pa.Array]) -> list[pa.Array]:
    arrays = (c.dictionary if pa.types.is_dictionary(c.type) else c for c in columns)
    return [array.cast(pa.string()) for array in arrays if is_text(array.type)]


def _parse_text(text: pa.Array, number_format: NumberFormat) -> ParseResult:
    mark = number_format.decimal or detect_decimal_mark([text])
    if mark == "." or not (mark or number_format.semicolons):
        with suppress(pa.ArrowInvalid):
            # Each missing word but "" and "-" has an n. Those two take the general path below.
            return _cast_to_float(
                _nullify_missing_words(text) if contains_bytes(text, b"nN ") else text
            )
    text = _normalize_number_text(text)
    is_valid = _is_valid_with(text, mark or ".")
    is_invalid = to_numpy(text.is_valid()) & ~is_valid
    violations = {"not_a_number": is_invalid}
    if mark is None:
        violations["ambiguous_number"] = is_valid & _match_pattern(
            text, "[.,]" if number_format.semicolons else ","
        )
        is_valid = is_valid & ~violations["ambiguous_number"]
    elif is_invalid.any():
        has_other_mark = is_invalid & _is_valid_with(text, _OTHER_MARK[mark])
        violations = {
            "not_a_number": is_invalid & ~has_other_mark,
            "other_decimal_mark": has_other_mark,
        }
    text = pc.replace_substring_regex(text, rf"[{_OTHER_MARK[mark or '.']}'’\s\pZ]", "")
    text = pc.replace_substring(text, ",", ".")
    return ParseResult(_cast_to_float(_keep_values(text, from_numpy(is_valid))).values, violations)


def _nullify_missing_words(text: pa.Array) -> pa.Array:
    text = pc.ascii_lower(pc.ascii_trim_whitespace(text))
    return _keep_values(text, pc.invert(pc.is_in(text, from_strings(MISSING_WORDS))))


def _keep_values(text: pa.Array, is_kept: pa.Array) -> pa.Array:
    """Return `text` with nulls where `is_kept` is false. Passing None would import pandas."""
    return pc.if_else(is_kept, text, pa.nulls(1, text.type)[0])


def _normalize_number_text(text: pa.Array) -> pa.Array:
    text = _nullify_missing_words(pc.utf8_lower(pc.utf8_trim_whitespace(text)))
    return pc.replace_substring_regex(pc.replace_substring(text, "−", "-"), r"[\s\pZ]*%$", "e-2")


def _is_valid_with(text: pa.Array, mark: str) -> Array:
    integer = rf"(\d+|[1-9]\d{{0,2}}([{_OTHER_MARK[mark]}'’\s\pZ]\d{{3}})+)"
    finite = rf"({integer}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?"
    return _match_pattern(text, rf"^[+-]?({finite}|inf(inity)?)$")


def _match_pattern(text: pa.Array, pattern: str) -> Array:
    return fill_nulls(pc.match_substring_regex(text, pattern), False)
