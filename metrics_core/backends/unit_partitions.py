"""Groups rows by unit, into batches of whole units or of part of one large unit."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metrics_core.backends.hash_partitions import (
    HashPartition,
    HashPartitioner,
    Segment,
    get_partition_count,
    iter_segment,
    read_segments,
)
from metrics_core.backends.key_hash import hash_keys
from metrics_core.backends.local import list_categorical_columns
from metrics_core.backends.parallel import for_each_batch, for_each_item
from metrics_core.backends.table_layout import (
    decode_dictionary,
    filter_rows,
    promote_type,
    remove_views,
)
from metrics_core.config import Config
from metrics_core.errors import InvalidData
from metrics_core.records.batch import Array, ValidationStatistics
from metrics_core.sources.base import Partition, Table, get_batch_size
from metrics_core.sources.cancellation import raise_if_stopped
from metrics_core.sources.parallelism import get_cpu_count
from metrics_core.sources.progress import Progress
from metrics_core.sources.spool import Spool, translate_spill_errors
from metrics_core.sources.unit_sort import PARTIAL_UNIT_KEY, match_unit
from metrics_core.validation.arrays import encode_dictionary, to_contiguous, unify_types
from metrics_core.validation.normalization import normalize_text
from metrics_core.validation.validator import BatchValidator

MAX_SPOOL_BYTES = 256 << 20


class UnitGroupedTable:
    """A `Table` with the columns that `validator` needs. `table` is read once."""

    rereadable = True

    def __init__(self, table: Table, validator: BatchValidator, config: Config) -> None:
        self.schema, columns = table.schema, validator.columns
        assert columns.unit
        # A pass counts the rows of an excluded partition without reading them.
        self._partitions: list[Partition] = []
        sources: list[Partition] = []
        for each in table.list_partitions():
            is_excluded = each.get_bounds and validator.exclude_partition(
                each.get_bounds, each.rows, ValidationStatistics()
            )
            (self._partitions if is_excluded else sources).append(each)
        thread_count = config.threads or get_cpu_count()
        partitioner = _UnitPartitioner(columns.unit, columns.columns, thread_count)
        categorical = list_categorical_columns(columns, config)
        self._partitions += partitioner.partition_rows(sources, categorical)

    def list_partitions(self) -> list[Partition]:
        return list(self._partitions)


class _UnitPartitioner:
    """Reads the columns `names` once, and stores them in partitions that are one batch each."""

    def __init__(self, unit: str, names: list[str], thread_count: int) -> None:
        self._unit, self._names, self._thread_count = unit, names, thread_count
        self._spool = Spool(MAX_SPOOL_BYTES)
        self._batch_row_count = get_batch_size(len(names))
        self._partitions: list[Partition] = []

    def partition_rows(
        self, sources: Sequence[Partition], categorical: Sequence[str]
    ) -> list[Partition]:
        categorical = [name for name in categorical if name != self._unit]
        row_count = sum(each.rows for each in sources) if all(p.rows for p in sources) else 0
        streams = [each.read(self._names, categorical) for each in sources]
        with translate_spill_errors("group the rows by `unit`"):
            partitions = self._partition_streams(streams, row_count, 0)
            segments = [segment for each in partitions for segment in each.segments]
            unit_types = {segment.schema.field(self._unit).type for segment in segments}
            if len(unit_types) > 1:
                # Equal units of different types have different hashes.
                streams = list(map(iter_segment, segments))
                partitions = self._partition_streams(streams, row_count, 0, unify_types(unit_types))
            self._add_partitions(partitions, 0)
        return self._partitions

    def _partition_streams(
        self,
        streams: Iterable[Iterator[pa.Table]],
        row_count: int,
        depth: int,
        unit_type: pa.DataType | None = None,
    ) -> list[HashPartition]:
        count = get_partition_count(row_count, self._batch_row_count // 2)
        partitioner = HashPartitioner(self._spool, depth, count)

        def add_batch(table: pa.Table) -> None:
            units = remove_views(to_contiguous(table[self._unit]))
            if pa.types.is_nested(units.type):
                message = f"column {self._unit!r} has type {units.type}: `unit` needs scalar values"
                raise InvalidData(("unsuitable_unit", message))
            units = decode_dictionary(units)
            units = normalize_text(promote_type(units, unit_type) if unit_type else units)
            if pa.types.is_floating(units.type):
                units = pc.add(units.cast(pa.float64()), 0.0)  # -0.0 becomes 0.0, which it equals.
            arrays = [units if name == self._unit else table[name] for name in self._names]
            partitioner.add_batch(pa.Table.from_arrays(arrays, self._names), hash_keys([units]))
            progress.advance(len(table))

        with closing(Progress("grouping by unit", row_count)) as progress:
            for_each_batch(streams, add_batch, self._thread_count if count > 1 else 1)
        return [each for each in partitioner.close() if each.row_count]

    def _add_partitions(self, partitions: list[HashPartition], depth: int) -> None:
        """Merge small `partitions`, and split those that exceed two batches."""
        groups: list[list[Segment]] = []
        oversized, row_count = [], 0
        for partition in partitions:
            if partition.row_count > 2 * self._batch_row_count:
                oversized.append(partition)
                continue
            row_count += partition.row_count
            if not groups or row_count > self._batch_row_count:
                groups.append([])
                row_count = partition.row_count
            groups[-1] += partition.segments
        for segments in groups:
            row_count = sum(segment.row_count for segment in segments)
            self._partitions.append(Partition(partial(_read_units, segments), row_count))
        is_unsplit = depth > 0 and len(partitions) == 1
        split = partial(self._split_partition, depth=depth + 1, is_unsplit=is_unsplit)
        for_each_item(oversized, split, self._thread_count)

    def _split_partition(self, partition: HashPartition, depth: int, is_unsplit: bool) -> None:
        """Extract the most frequent unit if it fills a batch, and partition the other rows.

        `is_unsplit` means that hashing did not separate the units. Extracting one ensures progress.
        """
        segments = partition.segments
        unit = _find_mode(read_segments(segments[:1], [self._unit])[self._unit])
        counts = [int(np.count_nonzero(self._match_rows(segment, unit))) for segment in segments]
        if sum(counts) < self._batch_row_count and not is_unsplit:
            streams = list(map(iter_segment, segments))
            partitions = self._partition_streams(streams, partition.row_count, depth)
            partition.delete_rows()
        else:
            identifier, streams = uuid.uuid4().bytes, []
            for segment, count in zip(segments, counts, strict=True):
                if count:
                    read = partial(self._read_partial_unit, segment, unit, identifier)
                    self._partitions.append(Partition(read, count))
                if count < segment.row_count:
                    streams.append(self._read_other_units(segment, unit))
            partitions = self._partition_streams(streams, partition.row_count - sum(counts), depth)
        self._add_partitions(partitions, depth)

    def _match_rows(self, segment: Segment, unit: pa.Scalar) -> Array:
        raise_if_stopped()
        return match_unit(segment.read_table()[self._unit], unit)

    def _read_partial_unit(
        self,
        segment: Segment,
        unit: pa.Scalar,
        identifier: bytes,
        names: Sequence[str],
        _: Sequence[str],
    ) -> Iterator[pa.Table]:
        table = filter_rows(read_segments([segment], names), self._match_rows(segment, unit))
        yield table.replace_schema_metadata({PARTIAL_UNIT_KEY: identifier})

    def _read_other_units(self, segment: Segment, unit: pa.Scalar) -> Iterator[pa.Table]:
        yield filter_rows(read_segments([segment]), ~self._match_rows(segment, unit))


def _read_units(
    segments: list[Segment], names: Sequence[str], _: Sequence[str]
) -> Iterator[pa.Table]:
    yield read_segments(segments, names)


def _find_mode(units: pa.ChunkedArray) -> pa.Scalar:
    codes = encode_dictionary(to_contiguous(units))[0]
    return units[int((codes == np.bincount(codes).argmax()).argmax())]
