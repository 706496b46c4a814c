"""Base classes of the formats whose files are read once, from start to end."""

import io
import math
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import dropwhile
from typing import IO, NamedTuple

import pyarrow as pa

from metrics_core.config import Config
from metrics_core.errors import InvalidData
from metrics_core.locations import translate_io_errors
from metrics_core.sources.base import Partition, coalesce_batches
from metrics_core.sources.compression import get_compression, open_decompressed
from metrics_core.sources.file_discovery import File
from metrics_core.sources.parallelism import get_cpu_count
from metrics_core.sources.schema_alignment import add_partition_fields, add_version_field
from metrics_core.validation.arrays import is_text
from metrics_core.validation.normalization import normalize_text

EMPTY_FILE_MESSAGE = "it is empty: no header and no rows. Check the job that writes it"
_FILES_PER_PARTITION = 256
_BYTES_PER_PARTITION = 1 << 23


class SequentialTable:
    """A subclass implements `_read_schema`, and `_read_file` or `_read_files`."""

    rereadable = False

    def __init__(self, files: list[File], config: Config, columns: Sequence[str]) -> None:
        # The first file gives the schema, and warehouses compress a part without rows too.
        files = list(dropwhile(self._is_empty, files)) or files
        self._files, self._config, self._columns = files, config, columns
        if not files[0].size:
            raise files[0].make_error(EMPTY_FILE_MESSAGE)
        with self._translate_errors(files[0]):
            self.schema = add_partition_fields(self._read_schema(files[0]), files)
        if len(files) > 1:
            self.schema = add_version_field(self.schema, config, columns)

    def list_partitions(self) -> list[Partition]:
        return [Partition(partial(self._read_partition, group)) for group in self._file_groups]

    @cached_property
    def _thread_count(self) -> int:
        """The threads for one partition: more than 1 if there are too few partitions for all."""
        return math.ceil((self._config.threads or get_cpu_count()) / len(self._file_groups))

    @cached_property
    def _file_groups(self) -> list[list[File]]:
        """Group small files, since each partition has a fixed cost."""
        groups: list[list[File]] = [[]]
        byte_count = 0
        # On an object store, latency dominates, so small files are spread over more threads.
        max_file_count = _FILES_PER_PARTITION // (1 if self._files[0].local else 8)
        for file in self._files:
            if len(groups[-1]) == max_file_count or byte_count >= _BYTES_PER_PARTITION:
                groups.append([])
                byte_count = 0
            groups[-1].append(file)
            byte_count += file.size
        return groups

    def _is_empty(self, file: File) -> bool:
        if not get_compression(file):
            return False
        with self._translate_errors(file), open_decompressed(file) as stream:
            return not stream.read(1)

    def _read_schema(self, file: File) -> pa.Schema:
        raise NotImplementedError

    def _read_file(self, file: File, columns: Sequence[str]) -> Iterator[pa.Table]:
        raise NotImplementedError

    def _read_partition(
        self, files: list[File], columns: Sequence[str], categories: Sequence[str]
    ) -> Iterator[pa.Table]:
        return coalesce_batches(self._read_files(files, columns, categories))

    def _read_files(
        self, files: list[File], columns: Sequence[str], categories: Sequence[str]
    ) -> Iterator[pa.Table]:
        for file in files:
            with self._translate_errors(file):
                yield from self._read_file(file, columns)

    @contextmanager
    def _translate_errors(self, file: File) -> Iterator[None]:
        with translate_io_errors("read", file.name, file.options), file.detect_changes():
            yield


class Shard(NamedTuple):
    """One of `total` consecutive parts of a file."""

    number: int = 0
    total: int = 1

    def select_indexes(self, item_count: int) -> range:
        start, stop = (item_count * n // self.total for n in (self.number, self.number + 1))
        return range(start, stop)


WHOLE_FILE = Shard()


class ShardedTable(SequentialTable):
    """A format whose footer lists parts that threads can decode independently."""

    def list_partitions(self) -> list[Partition]:
        if self._thread_count == 1 or max(f.size for f in self._files) < _BYTES_PER_PARTITION:
            return super().list_partitions()
        return [
            Partition(partial(self._read_shard, file, Shard(number, total)))
            for file in self._files
            for total in [self._thread_count if file.size >= _BYTES_PER_PARTITION else 1]
            for number in range(total)
        ]

    def _read_shard(
        self, file: File, shard: Shard, columns: Sequence[str], categories: Sequence[str]
    ) -> Iterator[pa.Table]:
        with self._translate_errors(file):
            yield from coalesce_batches(self._read_file(file, columns, shard))

    def _read_file(
        self, file: File, columns: Sequence[str], shard: Shard = WHOLE_FILE
    ) -> Iterator[pa.Table]:
        raise NotImplementedError


class TextTable(SequentialTable):
    """A format whose values are returned as text, unparsed."""

    def _read_partition(
        self, files: list[File], columns: Sequence[str], categories: Sequence[str]
    ) -> Iterator[pa.Table]:
        for table in super()._read_partition(files, columns, categories):
            arrays = [
                normalize_text(column) if pa.types.is_dictionary(column.type) else column
                for column in encode_categories(table, categories).columns
            ]
            yield pa.Table.from_arrays(arrays, list(columns))

    @contextmanager
    def _open_utf8(self, file: File) -> Iterator[Callable[[int], bytes]]:
        """Yield a function that reads the text as UTF-8, without a byte-order mark.

        A file in UTF-8 is not decoded, so the caller must validate its bytes.
        """
        with self._translate_decoding_errors(file), open_decompressed(file) as stream:
            if self._config.encoding == "utf-8":
                marks = iter([BOM_UTF8])
                yield lambda size: stream.read(size).removeprefix(next(marks, b""))
            else:
                with io.TextIOWrapper(stream, self._config.encoding) as text:
                    yield lambda size: text.read(size).encode()

    @contextmanager
    def _translate_decoding_errors(self, file: File) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise self._make_encoding_error(file) from None

    def _make_encoding_error(self, file: File) -> InvalidData:
        return file.make_error(
            f"it is not {self._config.encoding} text. Set `encoding` (--encoding), such as cp1252 "
            "or utf-16. If it is compressed or binary, give it the matching file extension"
        )


def encode_categories(table: pa.Table, categories: Sequence[str]) -> pa.Table:
    """Dictionary-encode the text columns among `categories`, except those that are all null."""
    for index, field in enumerate(table.schema):
        column = table.column(index)
        if field.name in categories and is_text(field.type) and column.null_count < len(column):
            table = table.set_column(index, field.name, column.dictionary_encode())
    return table


@contextmanager
def open_binary_format(file: File, format_name: str) -> Iterator[IO[bytes]]:
    """Open `file` for random access, and translate Arrow's errors about its content."""
    if get_compression(file):
        raise file.make_error(f"{format_name} inside an archive is not read. Decompress it first")
    with file.open_random_access() as handle:
        try:
            yield handle
        except (pa.ArrowException, OSError) as error:
            # A failure of the storage has an errno.
            if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
                raise
            raise file.make_error(
                f"it is truncated, damaged or not {format_name} ({str(error).strip()[:200]}). "
                "Write it again, or correct `format`"
            ) from None
