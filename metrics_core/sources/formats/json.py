"""JSON Lines and arrays of objects, parsed by DuckDB. Error messages never quote values."""

import codecs
import glob
import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from metrics_core.config import Config
from metrics_core.sources.base import as_table, get_batch_size
from metrics_core.sources.compression import get_compression
from metrics_core.sources.duckdb_session import connect, quote_identifier, quote_literal
from metrics_core.sources.file_discovery import File
from metrics_core.sources.formats.sequential import TextTable
from metrics_core.sources.nested import find_field_path
from metrics_core.sources.schema_alignment import (
    add_version_field,
    align_batch,
    resolve_file_columns,
)
from metrics_core.validation.column_mapping import VERSION_COLUMN, find_matching_columns

_OPTIONS = "hive_partitioning = false, records = true, map_inference_threshold = -1"
_SAMPLE_ROW_COUNT = 2048
_NUMBER_TYPES = (pa.float64(), pa.int8())
_COPY_SIZE = 1 << 20
_HEAD_SIZE = 1 << 16
# No string has a line break, and within one document a comma separates objects.
_CONSECUTIVE_OBJECTS = re.compile(rb"\}\r?\n\{")
_LAYOUT_ADVICE = (
    "Expected one object per row: in pandas, write it with to_json(orient='records', lines=True)"
)


class JsonTable(TextTable):
    def __init__(self, files: list[File], config: Config, columns: Sequence[str]) -> None:
        self._database = connect(config.threads)
        numbers = (*config.prediction_columns, *config.label_columns, config.weight_column)
        self._number_columns = {name for name in numbers if name} - set(config.slice_columns)
        # As a number, `true` in a later row becomes 1. That changes nothing for binary labels.
        is_binary = config.task_type.has_positive_class and config.positive is None
        labels = config.label_columns if is_binary and config.decimal != "," else []
        self._binary_columns = self._number_columns.intersection(labels)
        self._binary_columns -= {*config.include, *config.exclude}
        super().__init__(files, config, columns)
        self.schema = add_version_field(self.schema, config, columns)

    def _read_schema(self, file: File) -> pa.Schema:
        with self._open_utf8(file) as read:
            head = read(_HEAD_SIZE)
        with self._open_cursor(file) as (cursor, path):
            if not _CONSECUTIVE_OBJECTS.search(head):
                _reject_column_layouts(file, cursor, path)
            self._first_schema = self._infer_schema(cursor, path)
        return self._first_schema

    def _read_file(self, file: File, columns: Sequence[str]) -> Iterator[pa.Table]:
        if self._is_empty(file):
            return
        with self._open_cursor(file) as (cursor, path):
            is_first = file is self._files[0]
            schema = self._first_schema if is_first else self._infer_schema(cursor, path)
            file_columns = resolve_file_columns(file, schema.names, columns)
            sampled_keys = list(file_columns.values())
            types = {key: schema.field(key).type for key in sampled_keys}
            # `VERSION_COLUMN` may first occur after the sample.
            for name in set(columns) - file_columns.keys() - file.partitions.keys():
                file_columns[name], types[name] = name, pa.string()
            types = types or {schema.names[0]: pa.string()}
            has_nulls = False
            for table in _read_rows(cursor, path, types):
                has_nulls = has_nulls or any(table[key].null_count for key in sampled_keys)
                yield align_batch(table, file, file_columns, columns)
            if has_nulls:
                _validate_key_spelling(file, cursor, path, sampled_keys)

    def _infer_schema(self, cursor: duckdb.DuckDBPyConnection, path: str) -> pa.Schema:
        """Writers omit null fields, so scan the whole file if the sample lacks a required key."""
        required = [name for name in self._columns if name != VERSION_COLUMN]
        for sample_size in (_SAMPLE_ROW_COUNT, -1):
            sample = cursor.sql(f"FROM read_json({path}, sample_size = {sample_size}, {_OPTIONS})")
            # Reading a float as text would format and parse it again, which doubles the time.
            schema = pa.schema(
                (key, self._choose_type(key, inferred))
                for key, inferred in zip(sample.columns, sample.types, strict=True)
            )
            if all(find_field_path(name, schema) for name in required):
                break
        return schema

    def _choose_type(self, key: str, inferred: Any) -> pa.DataType:
        if inferred.id in ("bigint", "ubigint") and key in self._binary_columns:
            return pa.int8()
        if inferred.id == "double" and key in self._number_columns:
            return pa.float64()
        return _to_arrow_type(inferred)

    @contextmanager
    def _open_cursor(self, file: File) -> Iterator[tuple[duckdb.DuckDBPyConnection, str]]:
        """Yield a cursor, and the path of the file's UTF-8 text as an SQL literal."""
        with self._stage_as_utf8(file) as path, self._database.cursor() as cursor:
            try:
                yield cursor, quote_literal(glob.escape(path))
            except (duckdb.Error, OSError) as error:
                # Arrow's reader re-raises DuckDB's errors as OSError, with the type as text.
                if not re.search("Invalid Input|Conversion Error|Binder Error", str(error)):
                    raise
                raise file.make_error(self._describe_error(str(error))) from None

    def _describe_error(self, message: str) -> str:
        if "maximum_object_size" in message:
            return f"it has a JSON value of over 16 MB, which is the limit. {_LAYOUT_ADVICE}"
        if "expected records" in message or "Expected OBJECT" in message:
            return f"it has a row that is not a JSON object. {_LAYOUT_ADVICE}"
        line = re.search(r"in (line|record/value) (\d+)", message)
        return (
            f"it is truncated or malformed{f' near line {line[2]}' if line else ''}: "
            "expected one JSON object per row, with one type per key. Repair it, or "
            f"set `encoding` (--encoding) if it is not {self._config.encoding}"
        )

    @contextmanager
    def _stage_as_utf8(self, file: File) -> Iterator[str]:
        """DuckDB reads only local UTF-8, and does not detect a truncated gzip archive."""
        if file.local and self._config.encoding == "utf-8" and not get_compression(file):
            yield file.path
            return
        with tempfile.NamedTemporaryFile() as copy:
            with self._open_utf8(file) as read:
                decoder = codecs.getincrementaldecoder("utf-8")()
                while chunk := read(_COPY_SIZE):
                    decoder.decode(chunk)  # Raises UnicodeError.
                    copy.write(chunk)
            copy.flush()
            yield copy.name


def _read_rows(
    cursor: duckdb.DuckDBPyConnection, path: str, types: dict[str, pa.DataType], offset: int = 0
) -> Iterator[pa.Table]:
    """Yield the keys in `types`, from row `offset`."""
    declarations = ", ".join(
        f"{quote_literal(key)}: {quote_literal(_format_sql_type(data_type))}"
        for key, data_type in types.items()
    )
    sql = f"FROM read_json({path}, columns = {{{declarations}}}, {_OPTIONS})"
    # DuckDB stops parsing while its output buffer is full, so small batches keep it busy.
    batch_size = get_batch_size(4 * len(types)) // 4
    try:
        for batch in cursor.sql(f"{sql} OFFSET {offset}" if offset else sql).to_arrow_reader(
            batch_size
        ):
            table = as_table(batch).rename_columns(list(types))
            for index, (key, data_type) in enumerate(types.items()):
                if data_type == pa.int8():
                    # DuckDB would round 0.5 to an integer, where Arrow raises.
                    table = table.set_column(index, key, table[key].cast(data_type))
            offset += len(batch)
            yield table
    except duckdb.Error, OSError, pa.ArrowInvalid:
        # A later row may have text, such as "NA", which the validator has to interpret or count.
        text_types = {key: pa.string() for key in types if types[key] in _NUMBER_TYPES}
        if not text_types:
            raise
        yield from _read_rows(cursor, path, types | text_types, offset)


def _to_arrow_type(inferred: Any) -> pa.DataType:
    """Return the type to read a key as. Scalars are text, since later rows may differ in type."""
    if inferred.id == "struct":
        return pa.struct([(name, _to_arrow_type(child)) for name, child in inferred.children])
    if inferred.id == "list":
        item = inferred.children[0][1]
        return pa.list_(pa.float64() if item.id in ("double", "bigint") else _to_arrow_type(item))
    return pa.string()


def _format_sql_type(data_type: pa.DataType) -> str:
    if pa.types.is_struct(data_type):
        fields = (f"{quote_identifier(f.name)} {_format_sql_type(f.type)}" for f in data_type)
        return f"STRUCT({', '.join(fields)})"
    if pa.types.is_list(data_type):
        return f"{_format_sql_type(data_type.value_type)}[]"
    return "DOUBLE" if data_type in _NUMBER_TYPES else "VARCHAR"


def _reject_column_layouts(file: File, cursor: duckdb.DuckDBPyConnection, path: str) -> None:
    """Raise if the file is one object that holds a whole table."""
    sql = f"FROM read_json_objects({path}, format = 'auto', hive_partitioning = false) LIMIT 2"
    rows = cursor.sql(sql).fetchall()
    if not rows:
        raise file.make_error("it has no rows. Check the job that writes it", code="no_rows")
    if len(rows) > 1 or not isinstance(document := json.loads(rows[0][0]), dict):
        return
    values = list(document.values())
    if isinstance(document.get("data"), list) and document.keys() & {"columns", "schema"}:
        layout = "'split' or 'table'"
    elif len(values) > 1 and all(
        isinstance(v, dict) and v.keys() == values[0].keys() for v in values
    ):
        layout = "'columns' or 'index'"
    elif len(values) > 1 and all(isinstance(v, list) and len(v) == len(values[0]) for v in values):
        layout = "'list'"
    else:
        return
    raise file.make_error(
        f"it is one JSON object in pandas' {layout} layout. {_LAYOUT_ADVICE}",
        code="unsupported_layout",
    )


def _validate_key_spelling(
    file: File, cursor: duckdb.DuckDBPyConnection, path: str, keys: list[str]
) -> None:
    """Raise if a null may be a value under another spelling of its key."""
    objects = f"read_json_objects({path}, format = 'auto', hive_partitioning = false)"
    sql = f"SELECT DISTINCT unnest(json_keys(json)) FROM {objects} ORDER BY 1"
    all_keys = [key for (key,) in cursor.sql(sql).fetchall()]
    for key in keys:
        if len(spellings := find_matching_columns([key], all_keys)) > 1:
            raise file.make_error(f"its rows spell a key differently: {spellings}. Keep one")
