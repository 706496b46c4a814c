"""Tables in Python objects: pandas, Polars, Arrow, or a mapping of columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from metrics_core.errors import ConfigError
from metrics_core.locations import translate_io_errors
from metrics_core.sources.base import Partition, Table, as_table, coalesce_batches, get_batch_size
from metrics_core.sources.dictionaries import make_chunks_mergeable
from metrics_core.sources.nested import list_name_prefixes
from metrics_core.sources.object_arrays import convert_objects, encode_repeated_strings
from metrics_core.validation.column_mapping import find_matching_columns
from metrics_core.validation.normalization import make_unicode_error


class MemoryTable:
    rereadable = True

    def __init__(self, table: pa.Table) -> None:
        self._table, self.schema = table, table.schema

    def list_partitions(self) -> list[Partition]:
        batch_size = get_batch_size(sum(field.type != pa.null() for field in self.schema))
        starts = range(0, self._table.num_rows, batch_size)
        batches = (self._table.slice(start, batch_size) for start in starts)
        return [Partition(partial(_read_batch, batch), batch.num_rows) for batch in batches]


def _read_batch(batch: pa.Table, columns: Sequence[str], _: Sequence[str]) -> Iterator[pa.Table]:
    yield make_chunks_mergeable(batch.select(list(columns)))


class StreamTable:
    rereadable = False

    def __init__(
        self, schema: pa.Schema, read_batches: Callable[[list[str]], Iterable[pa.RecordBatch]]
    ) -> None:
        self.schema, self._read_batches = schema, read_batches

    def list_partitions(self) -> list[Partition]:
        return [Partition(self._read_partition)]

    def _read_partition(self, columns: Sequence[str], _: Sequence[str]) -> Iterator[pa.Table]:
        names = list(columns)
        return coalesce_batches(as_table(b.select(names)) for b in self._read_batches(names))


def get_libraries(source: Any) -> set[str]:
    """Return the packages that define the class of `source` and its bases."""
    return {base.__module__.partition(".")[0] for base in type(source).__mro__}


def open_frame(source: Any, columns: Sequence[str] | None, thread_count: int) -> Table:
    """Convert `source` to Arrow. Only `columns` are converted, or all if that is None."""
    libraries = get_libraries(source)
    if isinstance(source, pa.Table | pa.RecordBatch):
        return MemoryTable(pa.table(source))
    if "polars" in libraries and hasattr(source, "collect_schema"):
        names = source.collect_schema().names()
        selected = _select_columns(names, columns) or names[:1]
        table = source.lazy().select(selected).collect().to_arrow()
        return _build_table(names, dict(zip(table.column_names, table.columns, strict=True)))
    if isinstance(source, Mapping) or ("pandas" in libraries and hasattr(source, "columns")):
        names = [str(key) for key in source]
        keys = dict(zip(names, source, strict=True))
        selected = [name for name in _select_columns(names, columns) if names.count(name) == 1]
        if isinstance(source, Mapping):
            _validate_indexes([source[keys[name]] for name in selected])
        arrays = {
            name: _convert_column(name, source[keys[name]], thread_count) for name in selected
        }
        return _build_table(names, arrays)
    if "pyarrow" in libraries and hasattr(source, "scanner"):
        return StreamTable(source.schema, partial(_scan_dataset, source))
    if "pyarrow" in libraries and hasattr(source, "projected_schema"):
        return StreamTable(source.projected_schema, lambda _: source.to_batches())
    if hasattr(source, "__arrow_c_stream__"):
        reader = pa.RecordBatchReader.from_stream(source)
        return StreamTable(reader.schema, lambda _: reader)
    raise ConfigError(
        f"cannot read a source of type {type(source).__name__}. Pass a path or URI; a pandas, "
        "Polars, Arrow, Spark, Delta or Iceberg table; or arrays as predictions= and labels="
    )


def _scan_dataset(dataset: Any, columns: list[str]) -> Iterator[pa.RecordBatch]:
    # The default readahead holds 16 batches of each of 4 files in memory.
    with translate_io_errors("read", dataset):
        yield from dataset.to_batches(columns=columns, batch_readahead=1, fragment_readahead=1)


def _select_columns(names: list[str], columns: Sequence[str] | None) -> list[str]:
    if columns is None:
        return names
    return find_matching_columns([p for name in columns for p in list_name_prefixes(name)], names)


def _build_table(names: list[str], arrays: dict[str, Any]) -> MemoryTable:
    """Columns that are not in `arrays` are null. Their names serve the hint after a typo."""
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise ConfigError(f"the arrays differ in length: {lengths}")
    nulls = pa.Array.from_buffers(pa.null(), max(lengths.values(), default=0), [None])
    return MemoryTable(pa.table([arrays.get(name, nulls) for name in names], names=names))


def _validate_indexes(columns: list[Any]) -> None:
    indexes = [column.index for column in columns if hasattr(column, "iloc")]
    if any(not index.equals(indexes[0]) for index in indexes[1:]):
        raise ConfigError(
            "the Series have different indexes, so their rows may not belong together. "
            "Align them, or pass .to_numpy() to pair them by position"
        )


def _convert_column(name: str, column: Any, thread_count: int) -> pa.Array | pa.ChunkedArray:
    try:
        return encode_repeated_strings(column, thread_count) or _to_arrow(column)
    except UnicodeError:
        raise make_unicode_error(name) from None


def _to_arrow(column: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if hasattr(column, "to_arrow") and len(column.shape) == 1:
        return column.to_arrow()
    if isinstance(column, str) or not hasattr(column, "__len__"):
        raise ConfigError(
            f"expected an array, not {type(column).__name__}. "
            "To name a column, use prediction_column= or label_column="
        )
    if not isinstance(column, list | tuple) and not hasattr(column, "iloc"):
        column = np.asanyarray(column)
    if getattr(column, "ndim", 1) > 1:
        matrix = np.asanyarray(column)
        if matrix.ndim > 2:
            raise ConfigError(f"an array of shape {matrix.shape} is not a column or a matrix")
        values, width = _to_arrow(matrix.ravel()), matrix.shape[1]
        return values if width == 1 else pa.FixedSizeListArray.from_arrays(values, width)
    if isinstance(getattr(column, "dtype", None), np.dtype) and column.dtype.kind in "fiu":
        return pa.array(getattr(column, "values", column))  # NaN stays NaN, and nothing is copied.
    return convert_objects(column)
