"""Writers that store a dataset's chunks in each format and file layout."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.orc
import pyarrow.parquet as pq

ROW_GROUP_SIZE = 1_000_000
UNQUOTED_CSV = pyarrow.csv.WriteOptions(quoting_style="none")

type Chunks = Iterator[pa.Table]


def write_stream(open_writer: Callable[..., Any], chunks: Chunks, path: Path) -> None:
    first_chunk = next(chunks)
    with open_writer(str(path), first_chunk.schema) as writer:
        for chunk in chain([first_chunk], chunks):
            for offset in range(0, len(chunk), ROW_GROUP_SIZE):
                writer.write(chunk.slice(offset, ROW_GROUP_SIZE))


def write_one_row_group(chunks: Chunks, path: Path) -> None:
    table = pa.concat_tables(chunks)
    pq.write_table(table, path, row_group_size=len(table))


def write_directory(write: Callable[..., Any], suffix: str, chunks: Chunks, path: Path) -> None:
    path.mkdir()
    for index, chunk in enumerate(chunks):
        write(chunk, path / f"part-{index:05}{suffix}")


def write_delta_table(chunks: Chunks, path: Path) -> None:
    from deltalake import write_deltalake

    for chunk in chunks:
        write_deltalake(path, chunk, mode="append")


def write_iceberg_table(chunks: Chunks, path: Path) -> None:
    """Write the table beside the temporary directory of `path`, and make `path` a link to it.

    Iceberg metadata has absolute paths, so the table itself cannot be moved.
    """
    from pyiceberg.catalog import load_catalog

    location = path.parents[1].resolve() / f"{path.name}-files"
    shutil.rmtree(location, ignore_errors=True)
    first_chunk = next(chunks)
    with load_catalog("benchmark", uri=f"sqlite:///{path}.db") as catalog:
        catalog.create_namespace("ml")
        table = catalog.create_table("ml.scores", first_chunk.schema, location.as_uri())
        for chunk in chain([first_chunk], chunks):
            table.append(chunk)
    path.symlink_to(location)


# The suffix of the path, and the writer.
LAYOUTS = {
    "parquet": (".parquet", partial(write_stream, pq.ParquetWriter)),
    "one_row_group": (".parquet", write_one_row_group),
    "parquet_files": ("", partial(write_directory, pq.write_table, ".parquet")),
    "csv": (
        ".csv",
        partial(write_stream, partial(pyarrow.csv.CSVWriter, write_options=UNQUOTED_CSV)),
    ),
    "csv_files": (
        "",
        partial(
            write_directory, partial(pyarrow.csv.write_csv, write_options=UNQUOTED_CSV), ".csv"
        ),
    ),
    "arrow": (".arrow", partial(write_stream, pa.ipc.new_file)),
    "orc": (
        ".orc",
        partial(write_stream, lambda path, _: pyarrow.orc.ORCWriter(path, compression="snappy")),
    ),
    "delta": ("-delta", write_delta_table),
    "iceberg": ("-iceberg", write_iceberg_table),
}
