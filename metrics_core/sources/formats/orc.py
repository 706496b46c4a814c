"""ORC files, read by stripe and column."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyarrow import orc

from metrics_core.sources.base import as_table, get_batch_size
from metrics_core.sources.file_discovery import File
from metrics_core.sources.formats.sequential import (
    WHOLE_FILE,
    Shard,
    ShardedTable,
    open_binary_format,
)
from metrics_core.sources.schema_alignment import align_batch, resolve_file_columns


class OrcTable(ShardedTable):
    def _read_schema(self, file: File) -> pa.Schema:
        with open_binary_format(file, "ORC") as handle:
            return orc.ORCFile(handle).schema

    def _read_file(
        self, file: File, columns: Sequence[str], shard: Shard = WHOLE_FILE
    ) -> Iterator[pa.Table]:
        with open_binary_format(file, "ORC") as handle:
            reader = orc.ORCFile(handle)
            if not reader.nrows:
                return
            file_columns = resolve_file_columns(file, reader.schema.names, columns)
            batch_size = get_batch_size(len(columns))
            for index in shard.select_indexes(reader.nstripes):
                stripe = as_table(reader.read_stripe(index, list(file_columns.values())))
                table = align_batch(stripe, file, file_columns, columns)
                for start in range(0, table.num_rows, batch_size):
                    yield table.slice(start, batch_size)
