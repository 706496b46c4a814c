"""Reads the formats for which DuckDB or Polars has no built-in reader."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.baselines import Job


def list_parquet_files(job: Job) -> list[str]:
    """Return paths or globs. The tables have no deletes, so a scan of their files is exact."""
    if job.file_format == "delta":
        from deltalake import DeltaTable

        return DeltaTable(job.source).file_uris()
    if job.file_format == "iceberg":
        from pyiceberg.table import StaticTable

        table = StaticTable.from_metadata(str(max(Path(job.source).glob("metadata/*.json"))))
        return [task.file.file_path.removeprefix("file://") for task in table.scan().plan_files()]
    return [job.get_file_pattern()]


def read_arrow_table(job: Job) -> Any:
    """Map an Arrow IPC file into memory, or decode the stripes of an ORC file in parallel."""
    import pyarrow as pa

    if job.file_format == "arrow":
        return pa.ipc.open_file(pa.memory_map(job.source)).read_all()
    from pyarrow.orc import ORCFile

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        indices = range(ORCFile(job.source).nstripes)
        return pa.Table.from_batches(
            pool.map(lambda i: ORCFile(job.source).read_stripe(i), indices)
        )
