"""Arrow IPC in its file form (Feather 2) and its stream form."""

from collections.abc import Iterator, Sequence
from typing import IO, Any

import pyarrow as pa

from metrics_core.sources.base import as_table, get_batch_size
from metrics_core.sources.file_discovery import File
from metrics_core.sources.formats.sequential import (
    WHOLE_FILE,
    Shard,
    ShardedTable,
    open_binary_format,
)
from metrics_core.sources.schema_alignment import align_batch, resolve_file_columns

_FILE_MAGIC = b"ARROW1"


class ArrowTable(ShardedTable):
    def _read_schema(self, file: File) -> pa.Schema:
        with open_binary_format(file, "Arrow") as handle:
            return _open_reader(handle).schema

    def _read_file(
        self, file: File, columns: Sequence[str], shard: Shard = WHOLE_FILE
    ) -> Iterator[pa.Table]:
        with open_binary_format(file, "Arrow") as handle:
            names = _open_reader(handle).schema.names
            file_columns = resolve_file_columns(file, names, columns)
            reader = _open_reader(handle, sorted(map(names.index, file_columns.values())))
            if isinstance(reader, pa.ipc.RecordBatchFileReader):
                reader = map(reader.get_batch, shard.select_indexes(reader.num_record_batches))
            elif shard.number:
                return  # The stream form has no footer, so the first shard reads all of it.
            batch_size = get_batch_size(len(columns))
            for batch in reader:
                # The reader does not check offsets, and a damaged one would crash the process.
                batch.validate(full=True)
                table = align_batch(as_table(batch), file, file_columns, columns)
                for start in range(0, table.num_rows, batch_size):
                    yield table.slice(start, batch_size)


def _open_reader(handle: IO[bytes], column_indexes: Sequence[int] = ()) -> Any:
    # Both forms use the extension `.arrow`.
    handle.seek(0)
    is_file = handle.read(len(_FILE_MAGIC)) == _FILE_MAGIC
    handle.seek(0)
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=list(column_indexes))
    return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(handle, options=options)
