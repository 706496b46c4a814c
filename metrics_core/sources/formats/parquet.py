"""Parquet files, read by row group and column."""

import math
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import batched
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from metrics_core.config import Config
from metrics_core.errors import InvalidData
from metrics_core.locations import translate_io_errors
from metrics_core.locations.filesystem import is_s3
from metrics_core.sources.base import Partition, as_table, coalesce_batches, get_batch_size
from metrics_core.sources.compression import get_compression
from metrics_core.sources.file_discovery import File, serialize_local_reads
from metrics_core.sources.formats import FILE_FORMATS, FORMATS
from metrics_core.sources.formats.statistics import (
    ColumnStatistics,
    has_ordered_bounds,
    make_partition,
)
from metrics_core.sources.nested import find_field_path, narrow_to_fields
from metrics_core.sources.schema_alignment import (
    add_partition_fields,
    add_version_field,
    align_batch,
    resolve_file_columns,
)
from metrics_core.validation.arrays import is_text
from metrics_core.validation.column_mapping import VERSION_COLUMN, find_matching_columns

_SMALL_FILE_BYTES = 1 << 20
_MIN_SMALL_FILE_COUNT = 16
_FILES_PER_PARTITION, _FILES_PER_READ = 128, 32
_MAX_UNBUFFERED_BYTES = 1 << 26
_LOCAL_BUFFER_BYTES, _REMOTE_BUFFER_BYTES = 1 << 16, 1 << 23
# A larger batch would leave the CPU cache before it is used.
_MAX_BATCH_BYTES, _MIN_BATCH_ROWS = 6 << 20, 1 << 17
_FLOAT_BYTES = {"FLOAT": 4, "DOUBLE": 8}
# Arrow cannot decode these into a dictionary.
_DELTA_ENCODINGS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}
# In nanoseconds, INT96 times outside the years 1677 to 2262 overflow.
_create_reader = partial(
    pq.ParquetFile,
    pre_buffer=False,
    page_checksum_verification=True,
    coerce_int96_timestamp_unit="us",
)


def has_many_small_files(files: Sequence[File]) -> bool:
    """Return whether opening `files` costs more than decoding them."""
    byte_count = sum(file.size for file in files)
    return len(files) >= _MIN_SMALL_FILE_COUNT and byte_count <= len(files) * _SMALL_FILE_BYTES


class ParquetTable:
    def __init__(self, files: list[File], config: Config, columns: Sequence[str]) -> None:
        self._files = files
        self.rereadable = not has_many_small_files(files)
        self._fragments = [ParquetFragment(file) for file in files] if self.rereadable else []
        fragments = self._fragments or map(ParquetFragment, files)
        first = next((f for f in fragments if f.metadata.num_rows), None)
        self._file_schema = (first or ParquetFragment(files[0])).schema
        self.schema = add_partition_fields(self._file_schema, files)
        names = {name for fragment in self._fragments for name in fragment.schema.names}
        if not self.rereadable or find_matching_columns([VERSION_COLUMN], list(names)):
            self.schema = add_version_field(self.schema, config, columns)

    def list_partitions(self) -> list[Partition]:
        if self.rereadable:
            return [each for fragment in self._fragments for each in fragment.list_partitions()]
        groups = batched(self._files, _FILES_PER_PARTITION, strict=False)
        return [Partition(partial(_read_small_files, files, self._file_schema)) for files in groups]


def _read_small_files(
    files: Sequence[File], schema: pa.Schema, columns: Sequence[str], categories: Sequence[str]
) -> Iterator[pa.Table]:
    texts = [field.name for field in schema if field.name in categories and is_text(field.type)]

    def read_files() -> Iterator[pa.Table]:
        for group in batched(files, _FILES_PER_READ, strict=False):
            with serialize_local_reads(group[0]):
                contents = list(map(_read_bytes, group))
            for file, content in zip(group, contents, strict=True):
                with translate_io_errors("read", file.name, file.options), _translate_errors(file):
                    try:
                        yield from _decode_file(file, content, columns, texts)
                    except KeyError, OSError, pa.ArrowException:
                        # This file spells a column differently, or has `_DELTA_ENCODINGS`.
                        yield from _decode_file(file, content, columns, [])

    return coalesce_batches(read_files())


def _read_bytes(file: File) -> bytes:
    with _open_file(file) as handle:
        content: bytes = handle.read()
    return content


def _decode_file(
    file: File, content: bytes, columns: Sequence[str], categories: list[str]
) -> Iterator[pa.Table]:
    reader = _create_reader(pa.BufferReader(content), read_dictionary=categories)
    if reader.metadata.num_rows:
        file_columns = resolve_file_columns(file, reader.schema_arrow.names, columns)
        table = reader.read(list(file_columns.values()), use_threads=False)
        yield align_batch(table, file, file_columns, columns)


class ParquetFragment:
    """One file, with its footer."""

    def __init__(self, file: File) -> None:
        self._file = file
        with _open_file(file) as handle:
            reader = _create_reader(handle)
            self.metadata, self.schema = reader.metadata, reader.schema_arrow

    @cached_property
    def row_counts(self) -> list[int]:
        """The row count of each row group."""
        return [self.metadata.row_group(i).num_rows for i in range(self.metadata.num_row_groups)]

    def list_partitions(self) -> Iterator[Partition]:
        row_groups: list[int] = []
        row_count = 0
        for index, group_row_count in enumerate(self.row_counts):
            if group_row_count:
                row_groups.append(index)
                row_count += group_row_count
            if row_count >= 2 * get_batch_size() or (
                row_count and index == len(self.row_counts) - 1
            ):
                read = partial(self._read_partition, row_groups)
                read_statistics = partial(self._read_statistics, row_groups)
                partition = make_partition(read, row_count, read_statistics)
                is_plain = partial(self._is_plain, row_groups[0])
                yield replace(partition, is_plain=is_plain, read_fields=read)
                row_groups, row_count = [], 0

    def read_row_groups(
        self, row_groups: list[int], names: list[str], categories: Sequence[str]
    ) -> Iterator[pa.Table]:
        """Yield the columns `names`. Text columns in `categories` stay dictionary-encoded."""
        chunks = self._list_chunks(row_groups[:1], names)
        row_count = max(self.row_counts[row_groups[0]], 1)
        row_bytes = sum(chunk.total_uncompressed_size for chunk in chunks) / row_count
        batch_size = get_batch_size(sum(chunk.num_values for chunk in chunks) // row_count)
        while batch_size * row_bytes > _MAX_BATCH_BYTES and batch_size > _MIN_BATCH_ROWS:
            batch_size //= 2
        # A batch that ends within a row group would leave a short one.
        if row_count > batch_size:
            batch_size = math.ceil(row_count / math.ceil(row_count / batch_size))
        else:
            batch_size -= batch_size % row_count
        buffer_size = _LOCAL_BUFFER_BYTES
        if not self._file.local:
            # Without a buffer, each column chunk takes one request.
            is_large = sum(chunk.total_compressed_size for chunk in chunks) > _MAX_UNBUFFERED_BYTES
            buffer_size = _REMOTE_BUFFER_BYTES if is_large else 0
        with _open_file(self._file) as handle:
            reader = _create_reader(
                handle,
                metadata=self.metadata,
                read_dictionary=[n for n in categories if self._has_dictionary(row_groups, n)],
                buffer_size=buffer_size,
            )
            batches = reader.iter_batches(batch_size, row_groups, names, use_threads=False)
            yield from map(as_table, batches)

    def _read_partition(
        self,
        row_groups: list[int],
        columns: Sequence[str],
        categories: Sequence[str],
        fields: Sequence[str] = (),
    ) -> Iterator[pa.Table]:
        file_columns = resolve_file_columns(self._file, self.schema.names, columns)
        names = narrow_to_fields(list(file_columns.values()), fields, self.schema)
        categories = [n for name in categories if (n := file_columns.get(name, name)) in names]
        # Arrow cannot put the dictionaries of two row groups into one struct array.
        has_nested_dictionary = not set(categories).issubset(self.schema.names)
        runs = [[index] for index in row_groups] if has_nested_dictionary else [row_groups]
        tables = (table for run in runs for table in self.read_row_groups(run, names, categories))
        yield from coalesce_batches(
            align_batch(table, self._file, file_columns, columns) for table in tables
        )

    @cached_property
    def _leaf_paths(self) -> list[str]:
        leaves = self.metadata.schema
        return [leaves.column(index).path for index in range(len(leaves))]

    def _list_chunks(self, row_groups: list[int], names: Sequence[str]) -> list[Any]:
        prefixes = tuple(f"{name}." for name in names)
        paths = enumerate(self._leaf_paths)
        indexes = [index for index, path in paths if path in names or path.startswith(prefixes)]
        return [self.metadata.row_group(g).column(index) for g in row_groups for index in indexes]

    def _is_plain(self, row_group: int, name: str) -> bool:
        """Return whether a local column holds floats that its writer could not compress."""
        return self._file.local and all(
            chunk.compression in ("SNAPPY", "UNCOMPRESSED")
            and chunk.total_compressed_size
            >= 0.98 * chunk.num_values * _FLOAT_BYTES.get(chunk.physical_type, math.inf)
            for chunk in self._list_chunks([row_group], [name])
        )

    def _has_dictionary(self, row_groups: list[int], name: str) -> bool:
        return is_text(find_field_path(name, self.schema)[-1].type) and not any(
            _DELTA_ENCODINGS.intersection(chunk.encodings)
            for chunk in self._list_chunks(row_groups, [name])
        )

    def _read_statistics(self, row_groups: list[int], name: str) -> list[ColumnStatistics]:
        matches = find_matching_columns([name], self.schema.names)
        if not matches and name in self._file.partitions:
            return [ColumnStatistics.from_constant(pa.string(), self._file.partitions[name])]
        if len(matches) != 1:
            return []
        data_type = self.schema.field(matches[0]).type
        if pa.types.is_dictionary(data_type):
            data_type = data_type.value_type
        chunks = self._list_chunks(row_groups, matches)
        return [_convert_statistics(chunk.statistics, data_type) for chunk in chunks]


def _convert_statistics(statistics: Any, data_type: pa.DataType) -> ColumnStatistics:
    if statistics is None or not statistics.has_null_count:
        return ColumnStatistics(data_type)
    null_count = statistics.null_count
    if statistics.has_min_max and pa.types.is_temporal(data_type):
        # Raw integers keep nanoseconds and distant years. INT96 has no defined sort order.
        if statistics.physical_type == f"INT{data_type.bit_width}":
            return ColumnStatistics(data_type, statistics.min_raw, statistics.max_raw, null_count)
    elif statistics.has_min_max and (has_ordered_bounds(data_type) or is_text(data_type)):
        # A writer may truncate text within a character.
        with suppress(UnicodeDecodeError):
            return ColumnStatistics(data_type, statistics.min, statistics.max, null_count)
    return ColumnStatistics(data_type, null_count=null_count)


@contextmanager
def _open_file(file: File) -> Iterator[Any]:
    """Open the listed version of `file`, and translate the errors of reading it."""
    # s3fs sends the ETag with each range request, which saves a request after the read.
    is_pinned = is_s3(file.fs) and not file.is_immutable
    with (
        translate_io_errors("read", file.name, file.options),
        file.detect_changes(on_success=not is_pinned),
        _translate_errors(file),
        file.open_random_access() as handle,
    ):
        if is_pinned:
            file.check_version(handle.details)
        yield handle


@contextmanager
def _translate_errors(file: File) -> Iterator[None]:
    """Translate Arrow's errors about the content of `file`."""
    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:
        # Arrow reports a damaged page as a bare OSError. A failure of the storage has an errno.
        if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
            raise
        raise _make_read_error(file, str(error).strip()[:200]) from None
    except pa.ArrowNotImplementedError as error:
        raise file.make_error(f"Arrow does not support a feature of it: {error}") from None


def _make_read_error(file: File, cause: str) -> InvalidData:
    if posixpath.splitext(file.path_without_query)[1].lower() in FORMATS["parquet"].suffixes:
        return file.make_error(f"it is truncated, damaged or not Parquet ({cause}). Write it again")
    if get_compression(file):
        return file.make_error("Parquet inside an archive is not read. Decompress it first")
    names = ", ".join(each.name for each in FILE_FORMATS)
    return file.make_error(
        "its name has no known extension, and it is not a complete Parquet file. Set `format` "
        f"(`label_format` for `label_source`) to one of {names}, or exclude it with a glob"
    )
