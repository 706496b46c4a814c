"""Parses blocks of CSV rows with Arrow. Error messages give line numbers and never cell values."""

import codecs
import csv
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from metrics_core.sources.file_discovery import File
from metrics_core.sources.formats.header import CsvRecord, is_number, is_word
from metrics_core.sources.formats.line_blocks import LINE_ENDS, count_lines, normalize_line_ends
from metrics_core.validation.numbers import contains_bytes

# Hive and Athena write a null as \N, and Snowflake as \\N.
_NULL_VALUES = ["", r"\N", r"\\N"]


class ParsedBlock(NamedTuple):
    table: pa.Table
    line_count: int
    """The number of lines before `open_row`."""
    open_row: bytes = b""
    """The last row, if the block ends inside a quoted cell."""
    has_multiline_cells: bool = False


def parse_block(
    file: File, header: CsvRecord, block: bytes, line_number: int, indexes: Sequence[int]
) -> ParsedBlock:
    """Return the columns at `indexes` as text. `block` has whole lines, from `line_number`.

    Blocks are cut by the caller because Arrow's streaming reader calls a Python file from a
    background thread, which can deadlock the interpreter's exit after an error.
    """
    if not block.endswith(LINE_ENDS):
        line_number += count_lines(block)
        raise file.make_error(f"it is malformed: line {line_number:,} is too long")
    if not block.isascii():
        block.decode()  # Raises UnicodeError.
    has_quotes = b'"' in block
    all_indexes = range(len(header.cells))
    parser = _BlockParser(file, header, line_number)
    table = parser.parse_rows(block, indexes, has_quotes)
    line_count = count_lines(block) if has_quotes else parser.row_count
    has_multiline_cells = line_count != parser.row_count or bool(parser.open_row)
    if has_multiline_cells:
        # A quote in any column can merge rows.
        if len(indexes) < len(all_indexes) or b"\r" in block:
            table = parser.parse_rows(normalize_line_ends(block), all_indexes, has_quotes)
        if (index := _find_merged_row(table, header.delimiter)) is not None:
            raise file.make_error(format_quote_error(line_number + index))
    filled = _drop_empty_rows(table)
    if len(filled) < len(table) and table.num_columns < len(all_indexes):
        # A row is empty only if its other columns are too.
        filled = _drop_empty_rows(parser.parse_rows(block, all_indexes, has_quotes))
    arrays = [filled[str(index)] for index in indexes]
    if has_quotes:
        arrays = list(map(_strip_padded_quotes, arrays))
    table = pa.Table.from_arrays(arrays, [header.cells[index] for index in indexes])
    line_count -= count_lines(parser.open_row)
    return ParsedBlock(table, line_count, parser.open_row, has_multiline_cells)


class _BlockParser:
    """Parses whole lines of a file, starting at `line_number`."""

    def __init__(self, file: File, header: CsvRecord, line_number: int) -> None:
        self._first_row_number = header.end_line + 1
        self._file, self._delimiter, self._line_number = file, header.delimiter, line_number
        self._names = list(map(str, range(len(header.cells))))
        # Closes an open quote and has too many cells, so `_handle_row` receives the row it ends.
        self._sentinel = '\x02"' + header.delimiter * len(header.cells)
        self._padded_rows: list[list[str]] = []
        self._handled_row_count = 0
        self._error_message = "it is malformed"
        self.open_row = b""
        self.row_count = 0
        """The number of complete rows in the block, including those that were skipped."""

    def parse_rows(self, block: bytes, indexes: Sequence[int], has_quotes: bool) -> pa.Table:
        """Return the columns at `indexes` in the order of the file, each named by its index."""
        indexes = sorted(indexes)
        schema = pa.schema((self._names[index], pa.string()) for index in indexes)
        self._padded_rows, self._handled_row_count = [], 0
        # Arrow may release its input on a background thread, so that must be no Python object.
        # Arrow also skips one byte-order mark, which must not be a part of the first cell.
        parts = (codecs.BOM_UTF8, block, self._sentinel.encode())
        data = pa.allocate_buffer(sum(map(len, parts)))
        pa.FixedSizeBufferWriter(data).writelines(parts)
        try:
            table = arrow_csv.read_csv(
                data,
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=data.size + 1, column_names=self._names
                ),
                arrow_csv.ParseOptions(
                    delimiter=self._delimiter,
                    quote_char=has_quotes and '"',
                    newlines_in_values=has_quotes,
                    ignore_empty_lines=False,
                    invalid_row_handler=self._handle_row,
                ),
                arrow_csv.ConvertOptions(
                    check_utf8=False,
                    column_types=schema,
                    include_columns=schema.names,
                    null_values=_NULL_VALUES,
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            # Arrow's own message quotes the row.
            raise self._file.make_error(self._error_message) from None
        self.row_count = table.num_rows + self._handled_row_count - 1
        if self._padded_rows:
            columns = [[row[index] or None for row in self._padded_rows] for index in indexes]
            table = pa.concat_tables([table, pa.table(columns, schema=schema)])
        return table

    def _handle_row(self, row: arrow_csv.InvalidRow) -> str:
        """Handle a row whose cell count is not the header's.

        A blank row is skipped. A padded row is kept: it has trailing delimiters, or a space before
        a quoted cell that contains the delimiter. Any other row is an error.
        """
        self._handled_row_count += 1
        if row.text.endswith(self._sentinel):
            self.open_row = row.text.removesuffix(self._sentinel).encode()
            return "skip"
        if not row.text.strip(f' \t"{self._delimiter}'):
            return "skip"
        with suppress(csv.Error):
            lines = [row.text.rstrip(" ")]
            cells = next(csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True))
            width = row.expected_columns
            if len(cells) >= width and not any(cells[width:]):
                self._padded_rows.append(cells[:width])
                return "skip"
        self._error_message = self._format_width_error(row)
        return "error"

    def _format_width_error(self, row: arrow_csv.InvalidRow) -> str:
        line_number = self._line_number + row.number - 1
        cause = (
            f"line {line_number:,} has {row.actual_columns} cell(s) and the header has "
            f"{row.expected_columns}"
        )
        if line_number == self._first_row_number and row.actual_columns == row.expected_columns + 1:
            return (
                f"{cause}, as when R's write.table writes row names. Write it with "
                "row.names = FALSE, or add a first header cell. If a value contains the delimiter, "
                "quote it"
            )
        return f"it is truncated or malformed: {cause}. Repair it, or write it again"


def format_quote_error(line_number: int) -> str:
    return (
        f"it is truncated or malformed: a quote in line {line_number:,} is not closed within its "
        "row. Remove the quote, or write the file with CSV quoting"
    )


def _drop_empty_rows(table: pa.Table) -> pa.Table:
    if not all(column.null_count for column in table.columns):
        return table
    has_value = reduce(pc.or_, (column.is_valid() for column in table.columns))
    return table if pc.all(has_value).as_py() else table.filter(has_value)


def _strip_padded_quotes(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow treats a quote after a space as part of the value."""
    if not any(contains_bytes(chunk, b'"') for chunk in column.chunks):
        return column
    return pc.replace_substring_regex(column, r'^ +"(.*)" *$', r"\1")


def _find_merged_row(table: pa.Table, delimiter: str) -> int | None:
    """Return the index of a row in which a quoted cell encloses other rows of the file."""
    indexes: set[int] = set()
    for column in table.columns:
        if any(contains_bytes(chunk, b"\n") for chunk in column.chunks):
            is_candidate = pc.and_(
                pc.match_substring(column, "\n"),
                pc.greater_equal(pc.count_substring(column, delimiter), table.num_columns - 1),
            )
            indexes.update(pc.indices_nonzero(is_candidate).to_pylist())
    for index in sorted(indexes):
        if _count_enclosed_rows([c[index].as_py() or "" for c in table.columns], delimiter) > 1:
            return index
    return None


def _count_enclosed_rows(cells: list[str], delimiter: str) -> int:
    """Count the lines of a record that have its cell count and no word in a numeric column."""
    text = delimiter.join(cell if "\n" in cell else cell.replace(delimiter, "") for cell in cells)
    rows = (line.split(delimiter) for line in text.split("\n"))
    return sum(
        len(row) == len(cells)
        and not any(is_number(a) and is_word(b) for a, b in zip(cells, row, strict=True))
        for row in rows
    )
