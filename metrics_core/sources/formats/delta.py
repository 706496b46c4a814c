"""Delta Lake tables. `deltalake` reads the log, and the Parquet reader reads the data files."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError, DeltaProtocolError
from fsspec.asyn import sync
from fsspec.implementations.local import LocalFileSystem

from metrics_core.config import Config
from metrics_core.errors import ConfigError, InvalidData
from metrics_core.locations import format_location, resolve_filesystem, translate_io_errors
from metrics_core.locations.filesystem import is_s3
from metrics_core.sources.file_discovery import File
from metrics_core.sources.formats.parquet import ParquetFragment
from metrics_core.sources.formats.snapshot import DataFile, SnapshotTable, make_feature_error
from metrics_core.sources.formats.statistics import ColumnStatistics, has_ordered_bounds
from metrics_core.sources.markers import detect_table_format

# A reader feature that is not listed may change which rows a table has.
_SUPPORTED_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
}
_FEATURE_ERROR = re.compile("unsupported|feature|catalog.?managed", re.IGNORECASE)
_REMEDY = "Read it with Spark, and pass the DataFrame"


def open_delta(source: Any, config: Config) -> SnapshotTable:
    is_object = isinstance(source, DeltaTable)
    location = source.table_uri if is_object else source
    options = config.storage_options
    with translate_io_errors("read", location, options), _translate_feature_errors(location):
        if is_object:
            table, (fs, root) = source, _open_object_filesystem(source)
        else:
            fs, root = resolve_filesystem(source, options)
            table = _load_table(source, fs, root, options)
        _reject_empty_commit(table, fs, root, location)
        if features := set(table.protocol().reader_features or ()) - _SUPPORTED_FEATURES:
            feature = f"the reader feature {', '.join(sorted(features))}"
            raise make_feature_error(format_location(location), feature, _REMEDY)
        mode = table.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
        identify_field = partial(_identify_field, mode)
        data_files = _list_data_files(table, partial(_make_file, fs, root, options), identify_field)
        schema = pa.schema(table.schema().to_arrow())
        return SnapshotTable(str(table.version()), schema, data_files, identify_field)


@contextmanager
def _translate_feature_errors(location: Any) -> Iterator[None]:
    try:
        yield
    except DeltaError as error:
        if not isinstance(error, DeltaProtocolError) and not _FEATURE_ERROR.search(str(error)):
            raise
        feature = f"a feature that deltalake lacks ({str(error).splitlines()[0]})"
        raise make_feature_error(format_location(location), feature, _REMEDY) from None


def _load_table(source: Any, fs: Any, root: str, options: dict[str, Any]) -> DeltaTable:
    fs.invalidate_cache()
    if detect_table_format(fs, root) != "delta":
        message = f"no Delta table at {format_location(source)}: it has no _delta_log directory"
        raise InvalidData(("missing_source", message))
    if isinstance(fs, LocalFileSystem):
        return DeltaTable(root)
    if is_s3(fs):
        return DeltaTable(f"s3://{root}", storage_options=_get_s3_options(fs, root))
    if not isinstance(source, str):
        # `deltalake` would use the ambient credentials instead of those of `fs`.
        raise ConfigError(
            f"cannot open the Delta table {format_location(source)} through a connection or "
            "path object, except on S3. Pass its URI as text, with `storage_options`"
        )
    return DeltaTable(source, storage_options={key: str(value) for key, value in options.items()})


def _reject_empty_commit(table: DeltaTable, fs: Any, root: str, location: Any) -> None:
    """`deltalake` reads a truncated commit as one without changes, which leaves stale rows."""
    name = f"_delta_log/{table.version():020}.json"
    # A checkpoint may have replaced the commit.
    with suppress(FileNotFoundError):
        if not fs.size(posixpath.join(root, name)):
            message = (
                f"cannot read {format_location(location)}: its commit {name} is empty, so its "
                "writer was interrupted. Delete that file, and write the rows again"
            )
            raise InvalidData(("unreadable_file", message))


def _get_s3_options(fs: Any, root: str) -> dict[str, str]:
    """Give `deltalake`, which has its own S3 client, the endpoint and credentials of `fs`."""
    client = fs.s3
    options = {"aws_region": client.meta.region_name}
    if client.meta.endpoint_url.endswith(".amazonaws.com"):
        # Unlike botocore, that client does not follow a redirect to the bucket's region.
        with suppress(OSError, KeyError):
            bucket = fs.call_s3("head_bucket", Bucket=root.partition("/")[0])
            options["aws_region"] = bucket["BucketRegion"]
    else:
        options |= {"aws_endpoint_url": client.meta.endpoint_url, "aws_allow_http": "true"}
    if fs.anon or (provider := client._get_credentials()) is None:
        options["aws_skip_signature"] = "true"
    else:
        credentials = sync(fs.loop, provider.get_frozen_credentials)
        options |= {
            "aws_access_key_id": credentials.access_key,
            "aws_secret_access_key": credentials.secret_key,
            "aws_session_token": credentials.token,
        }
    return {key: value for key, value in options.items() if value}


def _open_object_filesystem(table: DeltaTable) -> tuple[Any, str]:
    """Return a filesystem with the credentials of `table`, and the table's path there."""
    if table.table_uri.startswith("file:"):
        return resolve_filesystem(unquote(table.table_uri))
    from deltalake.fs import DeltaStorageHandler
    from fsspec.implementations.arrow import ArrowFSWrapper
    from pyarrow.fs import PyFileSystem

    handler = DeltaStorageHandler.from_table(table._table, table._storage_options)
    return ArrowFSWrapper(PyFileSystem(handler), skip_instance_cache=True), ""


def _make_file(fs: Any, root: str, options: Any, path: str, size: int) -> File:
    # A shallow clone lists the absolute URIs of another table's files.
    if ":/" in path:
        fs, path = resolve_filesystem(unquote(path), options)
    else:
        path = f"{root.rstrip('/')}/{unquote(path)}" if root else unquote(path)
    return File(fs, path, size, options, is_immutable=True)


def _identify_field(mode: str, field: pa.Field) -> tuple[bytes | None, Sequence[str]]:
    if mode == "none" or not field.metadata or b"delta.columnMapping.id" not in field.metadata:
        return None, [field.name]
    field_id = field.metadata[b"delta.columnMapping.id"] if mode == "id" else None
    return field_id, [field.metadata[b"delta.columnMapping.physicalName"].decode()]


def _list_data_files(
    table: DeltaTable, make_file: Callable[[str, int], File], identify_field: Any
) -> list[DataFile]:
    actions = pa.table(table.get_add_actions())
    names = ("path", "size_bytes", "num_records", "partition", "deletion_vector")
    rows = actions.select([name for name in names if name in actions.column_names]).to_pylist()
    deleted_indexes = {}
    if any(row.get("deletion_vector") for row in rows):
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
            for uri, is_live in zip(batch["filepath"], batch["selection_vector"], strict=True):
                mask = is_live.values.to_numpy(zero_copy_only=False)
                deleted_indexes[unquote(uri.as_py())] = np.flatnonzero(~mask)
    data_files = []
    for index, row in enumerate(rows):
        file, row_count = make_file(row["path"], row["size_bytes"]), row.get("num_records")
        if row_count is None:
            row_count = ParquetFragment(file).metadata.num_rows
        read_statistics = partial(_read_statistics, actions, index, identify_field)
        data_file = DataFile(file, row_count, row.get("partition") or {}, read_statistics)
        if row.get("deletion_vector"):
            root = "" if ":/" in row["path"] else f"{table.table_uri.rstrip('/')}/"
            data_file.deleted_indexes = deleted_indexes[unquote(root + row["path"])]
        data_files.append(data_file)
    return sorted(data_files, key=lambda each: each.file.path)


def _read_statistics(
    actions: pa.Table, index: int, identify_field: Any, field: pa.Field
) -> ColumnStatistics:
    name = identify_field(field)[1][0]

    def get_statistic(kind: str) -> Any:
        if kind not in actions.column_names or name not in actions[kind].type.names:
            return None
        values = actions[kind][index]
        return values[name].as_py() if values.is_valid else None

    if pa.types.is_nested(field.type):
        return ColumnStatistics(field.type)
    null_count = get_statistic("null_count")
    # The log truncates text to a prefix, and times to milliseconds.
    if has_ordered_bounds(field.type):
        with suppress(OverflowError, ValueError):
            minimum, maximum = get_statistic("min"), get_statistic("max")
            if maximum is not None and pa.types.is_timestamp(field.type):
                maximum += timedelta(microseconds=999)
            return ColumnStatistics(field.type, minimum, maximum, null_count)
    return ColumnStatistics(field.type, null_count=null_count)
