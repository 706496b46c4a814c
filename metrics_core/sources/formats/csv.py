"""CSV and TSV files. Each is cut into blocks of lines, which threads parse in parallel."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import chain, groupby
from typing import NamedTuple

import pyarrow as pa

from metrics_core.errors import InvalidData
from metrics_core.sources.file_discovery import File, serialize_local_reads
from metrics_core.sources.formats.csv_parser import ParsedBlock, format_quote_error, parse_block
from metrics_core.sources.formats.header import (
    DELIMITERS,
    MAX_HEADER_LINES,
    CsvRecord,
    find_header,
    parse_records,
)
from metrics_core.sources.formats.line_blocks import (
    LINE_ENDS,
    iter_line_blocks,
    list_first_lines,
    normalize_line_ends,
)
from metrics_core.sources.formats.sequential import (
    EMPTY_FILE_MESSAGE,
    TextTable,
    encode_categories,
)
from metrics_core.sources.parallelism import map_in_order
from metrics_core.sources.schema_alignment import align_batch, resolve_file_columns
from metrics_core.validation.column_mapping import find_matching_columns

BLOCK_SIZE = 1 << 21
MAX_ROW_SIZE = 1 << 21
_HEADER_BLOCK_SIZE = 1 << 16
_SMALL_FILE_SIZE = 1 << 18
_HIVE_DELIMITER = "\x01"


class _Body(NamedTuple):
    """A small file, with the lines below its header."""

    file: File
    header: CsvRecord
    text: bytes


class CsvTable(TextTable):
    semicolons = False

    def _read_schema(self, file: File) -> pa.Schema:
        with self._open_blocks(file, _HEADER_BLOCK_SIZE) as blocks:
            head, lines = _read_head(b"", blocks)
        if not any(map(str.strip, lines)) and not self._config.column_names:
            raise file.make_error(EMPTY_FILE_MESSAGE)
        self._first_header = header = self._find_header(file, lines)
        self._first_header_lines = list_first_lines(head, header.end_line)
        self.semicolons = header.delimiter == ";"
        return pa.schema([(name, pa.string()) for name in header.cells])

    @contextmanager
    def _open_blocks(self, file: File, block_size: int) -> Iterator[Iterator[bytes]]:
        with self._open_utf8(file) as read:
            yield iter_line_blocks(read, block_size, MAX_ROW_SIZE)

    def _find_header(self, file: File, lines: list[str]) -> CsvRecord:
        # UTF-16 without a byte-order mark is also valid UTF-8.
        if lines and "\0" in lines[0]:
            raise self._make_encoding_error(file)
        if self._config.column_names:
            return self._build_header(file, lines)
        header = find_header(lines, self._config.delimiter or DELIMITERS, self._columns)
        if header is None:
            raise file.make_error(
                f"it has no header in its first {MAX_HEADER_LINES} lines. Name its columns with "
                "`column_names` (--column-names). If it has a header, check `prediction_column`, "
                "`label_column`, `delimiter` and `format`"
            )
        return header

    def _build_header(self, file: File, lines: list[str]) -> CsvRecord:
        """Return `column_names`, with the delimiter that gives the first row as many cells."""
        names = self._config.column_names
        index = next((index for index, line in enumerate(lines) if line.strip()), None)
        if index is None:
            return CsvRecord(0, 0, self._config.delimiter or ",", names)
        delimiters = self._config.delimiter or DELIMITERS + _HIVE_DELIMITER
        records = list(parse_records(lines, delimiters, [index]))
        # Empty cells beyond the last column come from trailing delimiters.
        width = len(names)
        matches = [r for r in records if len(r.cells) >= width and not any(r.cells[width:])]
        if not matches:
            cell_count = max((len(record.cells) for record in records), default=1)
            raise file.make_error(
                f"`column_names` has {len(names)} name(s), and line {index + 1} has {cell_count} "
                "cell(s). Name every column in order, or set `delimiter`"
            )
        if len(matches) > 1 and len(names) > 1:
            found = " and ".join(repr(record.delimiter) for record in matches)
            raise file.make_error(f"{found} both split it into `column_names`. Set `delimiter`")
        cells = matches[0].cells[:width]
        has_header = len(find_matching_columns(names, cells)) == width
        if has_header and not all(
            find_matching_columns([name], [cell]) for name, cell in zip(names, cells, strict=True)
        ):
            raise file.make_error(
                f"its header is {cells}, and `column_names` has another order: {names}. "
                "Remove `column_names`, or correct it"
            )
        return CsvRecord(0, matches[0].end_line if has_header else 0, matches[0].delimiter, names)

    def _read_header(self, file: File, blocks: Iterator[bytes]) -> tuple[CsvRecord, bytes]:
        """Return the header, and the lines after it that were taken from `blocks`."""
        head, header = next(blocks, b""), self._first_header
        lines = list_first_lines(head, header.end_line)
        if head and not (lines and lines == self._first_header_lines):
            head, text_lines = _read_head(head, blocks)
            header = self._find_header(file, text_lines)
            lines = list_first_lines(head, header.end_line)
        return header, head[sum(map(len, lines)) :]

    def _read_files(
        self, files: list[File], columns: Sequence[str], categories: Sequence[str]
    ) -> Iterator[pa.Table]:
        create_reader = partial(_RowReader, columns=columns, categories=categories)
        for is_small, siblings in groupby(files, key=lambda file: file.size <= _SMALL_FILE_SIZE):
            remaining = deque(siblings)
            while remaining and is_small:
                bodies = self._read_bodies(remaining)
                for _, group in groupby(bodies, lambda body: (body.file.partitions, body.header)):
                    yield from self._parse_bodies(list(group), create_reader)
            for file in remaining:
                with self._translate_errors(file), self._open_blocks(file, BLOCK_SIZE) as blocks:
                    header, block = self._read_header(file, blocks)
                    blocks = chain([block] if block else [], blocks)
                    yield from create_reader(file, header).read_blocks(blocks, self._thread_count)

    def _read_bodies(self, files: deque[File]) -> list[_Body]:
        """Remove and read small files until they fill a block."""
        bodies, byte_count = [], 0
        with serialize_local_reads(files[0]):
            while files and byte_count < BLOCK_SIZE:
                file = files.popleft()
                with self._translate_errors(file), self._open_utf8(file) as read:
                    blocks = iter_line_blocks(read, _HEADER_BLOCK_SIZE, MAX_ROW_SIZE)
                    header, block = self._read_header(file, blocks)
                    if text := b"".join([block, *blocks]):
                        bodies.append(_Body(file, header, text))
                        byte_count += len(text)
        return bodies

    def _parse_bodies(
        self, bodies: list[_Body], create_reader: Callable[[File, CsvRecord], _RowReader]
    ) -> Iterator[pa.Table]:
        """Parse files with the same header together, since each parser call has a fixed cost."""
        if len(bodies) > 1 and all(body.text.endswith(LINE_ENDS) for body in bodies):
            joined = b"".join(body.text for body in bodies)
            _, parsed = create_reader(bodies[0].file, bodies[0].header).try_parse_block(joined)
            # A cell of several lines could enclose the rows of the next file.
            if parsed and not parsed.has_multiline_cells:
                yield parsed.table
                return
        for file, header, text in bodies:
            with self._translate_decoding_errors(file):
                yield from create_reader(file, header).read_blocks(iter([text]), thread_count=1)


def _read_head(head: bytes, blocks: Iterator[bytes]) -> tuple[bytes, list[str]]:
    """Extend `head` by `blocks` to all lines that may be the header. Return it, and those lines."""
    while len(lines := list_first_lines(head, MAX_HEADER_LINES)) < MAX_HEADER_LINES:
        if not (block := next(blocks, b"")):
            break
        head += block
    return head, [normalize_line_ends(line).decode() for line in lines or [head] if line]


class _RowReader:
    """Reads `columns` from the lines below the header of one file."""

    def __init__(
        self, file: File, header: CsvRecord, columns: Sequence[str], categories: Sequence[str]
    ) -> None:
        self._file, self._header = file, header
        self._columns, self._categories = columns, categories
        self._file_columns = resolve_file_columns(file, header.cells, columns)
        # Without any column, a table would have no row count.
        self._indexes = list(dict.fromkeys(map(header.cells.index, self._file_columns.values())))
        self._indexes = self._indexes or [0]

    def read_blocks(self, blocks: Iterator[bytes], thread_count: int) -> Iterator[pa.Table]:
        """Yield a table for each block, in order.

        Threads parse each block as if it started a row. It is parsed again here if that is false,
        or if it is malformed, since only then its line number is known.
        """
        line_number, open_row = self._header.end_line + 1, b""
        with closing(map_in_order(self.try_parse_block, blocks, thread_count)) as results:
            for block, speculative in results:
                if speculative is None or open_row:
                    parsed = self._parse_block(open_row + block, line_number)
                else:
                    parsed = speculative
                line_number, open_row = line_number + parsed.line_count, parsed.open_row
                if len(open_row) >= MAX_ROW_SIZE:
                    break
                yield parsed.table
        if open_row:
            raise self._file.make_error(format_quote_error(line_number))

    def try_parse_block(self, block: bytes) -> tuple[bytes, ParsedBlock | None]:
        with suppress(InvalidData, UnicodeError):
            return block, self._parse_block(block, line_number=0)
        return block, None

    def _parse_block(self, block: bytes, line_number: int) -> ParsedBlock:
        parsed = parse_block(self._file, self._header, block, line_number, self._indexes)
        table = align_batch(parsed.table, self._file, self._file_columns, self._columns)
        return parsed._replace(table=encode_categories(table, self._categories))
