"""Threads that share an Arrow or ORC file read each of its rows once."""

import pyarrow as pa
import pytest
from pyarrow import orc

from metrics_core.config import load_config
from metrics_core.sources.base import iter_batches
from metrics_core.sources.registry import open_table

WRITERS = {
    "scores.arrow": pa.ipc.new_file,
    "scores.arrows": pa.ipc.new_stream,
    "scores.orc": lambda path, _: orc.ORCWriter(path, stripe_size=1, batch_size=10),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(("batch_count", "threads"), [(1, 2), (2, 3), (7, 3)])
def test_shards_cover_the_file_in_order(tmp_path, monkeypatch, name, batch_count, threads):
    monkeypatch.setattr("metrics_core.sources.formats.sequential._BYTES_PER_PARTITION", 1)
    values, path = list(range(10 * batch_count)), str(tmp_path / name)
    rows = pa.table({"prediction": values})
    with WRITERS[name](path, rows.schema) as writer:
        for start in range(0, len(rows), 10):
            writer.write(rows.slice(start, 10))
    table = open_table(path, load_config({"source": path, "threads": threads}))
    assert len(table.list_partitions()) == threads
    batches = iter_batches(table, ["prediction"])
    assert [value for batch in batches for value in batch["prediction"].to_pylist()] == values
