"""Joins `label_source` to the predictions: a hash join that partitions what exceeds memory."""

from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metrics_core.backends.duplicate_keys import Duplicates, KeyCounter, RepeatedHashDetector
from metrics_core.backends.hash_partitions import (
    HashPartition,
    HashPartitioner,
    read_segments,
)
from metrics_core.backends.join_input import (
    JoinInput,
    find_complete_keys,
    get_key_columns,
    get_keys,
)
from metrics_core.backends.key_hash import Keys, hash_keys
from metrics_core.backends.key_index import take_keys
from metrics_core.backends.label_buffer import LabelBuffer
from metrics_core.backends.label_lookup import LabelLookup
from metrics_core.backends.parallel import for_each_item
from metrics_core.backends.table_layout import filter_rows, narrow_indices
from metrics_core.config import Config
from metrics_core.errors import InvalidData
from metrics_core.records.batch import Array, ValidationStatistics
from metrics_core.sources.base import Table, get_batch_size
from metrics_core.sources.label_join import (
    JoinCounts,
    JoinPlan,
    JoinSide,
    make_no_labels_error,
    make_no_match_error,
)
from metrics_core.sources.parallelism import get_cpu_count
from metrics_core.sources.spool import Spool, SpooledTable, translate_spill_errors
from metrics_core.validation.arrays import to_contiguous
from metrics_core.validation.column_mapping import VERSION_COLUMN, find_matching_columns

MAX_LABEL_BYTES = 512 << 20
"""If the labels and their index exceed this, both sources are partitioned."""
MAX_SPOOL_BYTES = 128 << 20
"""The memory for each of: the joined rows, the partitions, and the hashes of unmatched keys."""

type _Input = JoinInput | HashPartition


def join_tables(predictions: Table, labels: Table, config: Config) -> tuple[Table, JoinCounts]:
    """Return each prediction with its label columns.

    Both tables are read once. A rereadable `predictions` is read again if a key may repeat.
    """
    plan = JoinPlan.from_config(config, predictions.schema, labels.schema)
    categorical = find_matching_columns(
        [*config.slice_columns, *config.include, *config.exclude, VERSION_COLUMN],
        [*plan.predictions.columns, *plan.labels.columns],
    )
    label_input = JoinInput(labels, plan.labels, categorical)
    prediction_input = JoinInput(predictions, plan.predictions, categorical)
    join = _HashJoin(plan, config)
    with translate_spill_errors("join the labels"):
        join.join_inputs(prediction_input, label_input, depth=0)
    if problems := [each.describe() for each in join.duplicates if each.key_count]:
        raise InvalidData(*problems)
    if join.has_selected_rows and not join.has_match:
        raise make_no_match_error(plan, prediction_input.example_key, label_input.example_key)
    join.output.schema = _build_schema(plan, predictions.schema, labels.schema)
    return join.output, JoinCounts(label_input.read_row_count, sum(join.matched_label_row_counts))


def _build_schema(
    plan: JoinPlan, prediction_schema: pa.Schema, label_schema: pa.Schema
) -> pa.Schema:
    fields = [field for field in prediction_schema if field.name in plan.predictions.columns]
    label_fields = [field for field in label_schema if field.name in plan.labels.columns]
    fields += label_fields or [pa.field(plan.label_column, pa.int8())]
    return pa.schema(fields + ([(plan.composite_unit, pa.string())] if plan.composite_unit else []))


def _partition_batch(partitioner: HashPartitioner, side: JoinSide, batch: pa.Table) -> None:
    partitioner.add_batch(batch, hash_keys(get_keys(batch, side)))


class _HashJoin:
    """The result of a join. Several threads may each join a partition into it."""

    def __init__(self, plan: JoinPlan, config: Config) -> None:
        self._plan, self._config = plan, config
        self._thread_count = config.threads or get_cpu_count()
        self._spool = Spool(MAX_SPOOL_BYTES)
        self._empty_labels: pa.Table | None = None
        self.output = SpooledTable(MAX_SPOOL_BYTES)
        self.duplicates = Duplicates(plan.predictions), Duplicates(plan.labels)
        self.matched_label_row_counts: list[int] = []
        self.has_selected_rows = self.has_match = False

    def join_inputs(self, predictions: _Input, labels: _Input, depth: int) -> None:
        """Join all rows of a set of keys. `depth` is how often they have been partitioned."""
        plan = self._plan
        buffer = LabelBuffer(
            plan.labels, self._share_memory(MAX_LABEL_BYTES, depth), labels.row_count
        )
        label_partitioner = HashPartitioner(self._spool, depth)
        partition_labels = partial(_partition_batch, label_partitioner, plan.labels)

        def add_labels(batch: pa.Table) -> None:
            if self._empty_labels is None:
                self._empty_labels = batch[:0]
            batch = filter_rows(batch, find_complete_keys(get_keys(batch, plan.labels)))
            if len(batch) and not buffer.add_batch(batch):
                partition_labels(batch)

        labels.for_each_batch(add_labels, self._thread_count)
        if self._empty_labels is None:
            raise make_no_labels_error()
        table = buffer.pop_table() or self._empty_labels
        if not buffer.is_full:
            self._join_in_memory(predictions, table, depth)
            return
        size = get_batch_size(table.num_columns)
        batches = [table[start : start + size] for start in range(0, len(table), size)]
        for_each_item(batches, partition_labels, self._thread_count)
        del table, batches
        self._join_partitions(predictions, label_partitioner.close(), depth)

    def _join_partitions(
        self, predictions: _Input, label_partitions: list[HashPartition], depth: int
    ) -> None:
        partitioner = HashPartitioner(self._spool, depth)
        partition_predictions = partial(_partition_batch, partitioner, self._plan.predictions)
        predictions.for_each_batch(partition_predictions, self._thread_count)
        label_row_count = sum(each.row_count for each in label_partitions)

        def join_pair(pair: tuple[HashPartition, HashPartition]) -> None:
            predictions, labels = pair
            if labels.row_count < label_row_count:
                self.join_inputs(predictions, labels, depth + 1)
            else:
                # The labels have one hash, so partitioning cannot make them smaller.
                self._join_in_memory(predictions, read_segments(labels.segments), depth + 1)
            predictions.delete_rows()
            labels.delete_rows()

        pairs = zip(partitioner.close(), label_partitions, strict=True)
        nonempty = [pair for pair in pairs if any(each.row_count for each in pair)]
        for_each_item(nonempty, join_pair, self._thread_count)

    def _join_in_memory(self, predictions: _Input, labels: pa.Table, depth: int) -> None:
        lookup = LabelLookup(labels, self._plan, self._config, self._thread_count)
        if len(rows := lookup.index.colliding_rows):
            self.duplicates[1].add_keys(take_keys(get_keys(lookup.table, self._plan.labels), rows))
        has_duplicates = any(each.key_count for each in self.duplicates)
        if self._config.join_cardinality == "many_to_one":
            if not has_duplicates:
                self._probe_labels(predictions, lookup)
        elif has_duplicates:
            self._count_repeated_keys(predictions, depth)
        else:
            detector = RepeatedHashDetector(
                self._share_memory(MAX_SPOOL_BYTES, depth), predictions.row_count, depth
            )
            key_copy = None if predictions.rereadable else HashPartition(self._spool)
            has_shared_label = self._probe_labels(predictions, lookup, detector, key_copy)
            if key_copy:
                key_copy.close()
            if detector.has_repeats(self._thread_count) or has_shared_label:
                self._count_repeated_keys(predictions, depth, key_copy)

    def _probe_labels(
        self,
        predictions: _Input,
        lookup: LabelLookup,
        detector: RepeatedHashDetector | None = None,
        key_copy: HashPartition | None = None,
    ) -> bool:
        """Add `predictions` to the output. Return whether two selected rows match one label.

        Of the selected rows, `key_copy` receives the keys, and `detector` the unmatched hashes.
        """
        # For selected and for other predictions.
        is_matched = np.zeros((2, len(lookup.table)), bool)
        match_counts = []

        def join_batch(batch: pa.Table) -> None:
            keys = get_keys(batch, self._plan.predictions)
            get_hashes, has_key = cache(partial(hash_keys, keys)), find_complete_keys(keys)
            rows, is_selected = lookup.index.find_rows(keys, get_hashes), self._select_rows(batch)
            has_label = rows >= 0
            selected_rows = rows.compress(has_label & is_selected)
            is_matched[0][selected_rows] = True
            is_matched[1][rows.compress(has_label & ~is_selected)] = True
            if is_selected.any():
                self.has_selected_rows = True
            match_counts.append(len(selected_rows))
            self._add_output(batch, keys, lookup.take_columns(rows, has_key))
            if detector and (is_unmatched := is_selected & has_key & ~has_label).any():
                detector.add_hashes(get_hashes()[is_unmatched])
            if key_copy and len(table := self._filter_keys(batch, is_selected & has_key)):
                key_copy.add_batch(table.to_batches()[0], self._spool.reserve_memory(table))

        predictions.for_each_batch(join_batch, self._thread_count)
        if any(match_counts):
            self.has_match = True
        self.matched_label_row_counts.append(lookup.count_rows(is_matched.any(axis=0)))
        return bool(sum(match_counts) > np.count_nonzero(is_matched[0]))

    def _share_memory(self, byte_count: int, depth: int) -> int:
        """Below depth 0, every thread joins a partition of its own."""
        return byte_count // (self._thread_count if depth else 1)

    def _select_rows(self, batch: pa.Table) -> Array:
        return self._plan.row_filter.compute_mask(batch, ValidationStatistics())

    def _add_output(self, batch: pa.Table, keys: Keys, labels: dict[str, pa.Array]) -> None:
        columns = {name: to_contiguous(batch[name]) for name in self._plan.predictions.columns}
        columns |= labels
        if self._plan.composite_unit:
            texts = [key.cast(pa.string()) for key in keys]
            columns[self._plan.composite_unit] = pc.binary_join_element_wise(*texts, "\0")
        arrays = list(map(narrow_indices, columns.values()))
        self.output.add_batch(pa.Table.from_arrays(arrays, list(columns)))

    def _filter_keys(self, batch: pa.Table, mask: Array) -> pa.Table:
        return filter_rows(batch.select(get_key_columns(self._plan.predictions)), mask)

    def _count_repeated_keys(
        self, predictions: _Input, depth: int, key_copy: HashPartition | None = None
    ) -> None:
        counter = KeyCounter(self.duplicates[0], self._spool, predictions.row_count, depth)

        def add_batch(batch: pa.Table) -> None:
            has_key = find_complete_keys(get_keys(batch, self._plan.predictions))
            counter.add_batch(self._filter_keys(batch, self._select_rows(batch) & has_key))

        if key_copy:
            key_copy.for_each_batch(counter.add_batch, self._thread_count)
        else:
            predictions.for_each_batch(add_batch, self._thread_count)
        counter.count_duplicates(self._thread_count)
