"""One representation for text values that identify a slice, a unit or a join key."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc

from metrics_core.errors import InvalidData
from metrics_core.validation.arrays import is_text, to_contiguous


def make_unicode_error(column: str) -> InvalidData:
    message = f"column {column!r} has text that is not valid Unicode. Fix the job that writes it"
    return InvalidData(("unreadable_text", message))


@contextmanager
def translate_unicode_errors(table: pa.Table) -> Iterator[None]:
    """Name the column of `table` whose bytes caused an error. Readers do not validate UTF-8."""
    try:
        yield
    except pa.ArrowInvalid, UnicodeError:
        for name, column in zip(table.column_names, table.columns, strict=True):
            try:
                column.validate(full=True)
            except pa.ArrowInvalid as error:
                if "UTF8" in str(error):
                    raise make_unicode_error(name) from None
        raise


def normalize_text(column: pa.Array | pa.ChunkedArray, *, trim: bool = True) -> pa.Array:
    """Return `column` in Unicode NFC. Columns that are not text are returned unchanged.

    With `trim`, surrounding whitespace is removed and an empty value becomes null.
    A dictionary column stays a dictionary, with values that are distinct after normalization.
    """
    array = to_contiguous(column)
    if pa.types.is_dictionary(array.type):
        values = normalize_text(array.dictionary, trim=trim)
        if values.equals(array.dictionary):
            return array
        encoded = values.dictionary_encode()
        indices = encoded.indices.take(array.indices)
        return pa.DictionaryArray.from_arrays(indices, encoded.dictionary)
    if not is_text(array.type):
        return array
    if array.type == pa.string_view():
        array = array.cast(pa.string())
    if trim:
        array = pc.utf8_trim_whitespace(array)
        if pc.min(pc.binary_length(array)).as_py() == 0:
            array = pc.if_else(pc.equal(array, ""), None, array)
    if bytes(array.buffers()[2] or b"").isascii():
        return array
    return pc.utf8_normalize(array, "NFC")
