"""Runs passes over a source on this machine's threads."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import reduce
from typing import Any

import pyarrow as pa

from metrics_core.backends.base import PassResult, ValidatedSource, aggregate_batches, merge_results
from metrics_core.backends.batch_cache import BatchCache, MemoryBudget
from metrics_core.backends.column_cache import ColumnCache
from metrics_core.backends.thread_pool import map_batches_in_threads
from metrics_core.config import Config
from metrics_core.records.batch import AggregationState, ValidationStatistics
from metrics_core.sources.base import BATCH_ROWS, Partition, Table
from metrics_core.sources.parallelism import get_cpu_count
from metrics_core.sources.progress import Progress
from metrics_core.validation.arrays import split_chunks
from metrics_core.validation.column_mapping import ColumnMapping
from metrics_core.validation.validator import BatchValidator

_MAX_PROBE_ROW_COUNT = 1 << 21


def list_categorical_columns(columns: ColumnMapping, config: Config) -> list[str]:
    """Return the columns that a reader may return dictionary-encoded."""
    categorical = [*columns.slices.values(), *columns.extras.values(), *columns.filters.values()]
    categorical += filter(None, [columns.version, columns.predicted_class])
    if config.task_type.family.is_probability:
        categorical += columns.labels
    return categorical


class LocalSource(ValidatedSource):
    """Decodes each value once, as far as the memory limit allows.

    A table that cannot be read twice is cached whole, as validated batches. So are the first
    partitions of a table whose rows every pass would have to filter. Of the other partitions, the
    columns that give the bucket edges are cached.
    """

    def __init__(
        self,
        table: Table,
        validator: BatchValidator,
        config: Config,
        source_statistics: dict[str, Any],
    ) -> None:
        super().__init__(validator, config, source_statistics)
        self._cache_statistics = statistics = ValidationStatistics()
        """The statistics of the rows that passes do not read: cached or excluded by bounds."""
        self._partitions = [
            partition
            for partition in table.list_partitions()
            if not partition.get_bounds
            or not validator.exclude_partition(partition.get_bounds, partition.rows, statistics)
        ]
        self._row_count = sum(partition.rows for partition in self._partitions)
        is_small = table.rereadable and self._row_count <= BATCH_ROWS
        self._thread_count = 1 if is_small else config.threads or get_cpu_count()
        self._caches_all = is_small or not table.rereadable
        self._expects_exclusions |= any(
            partition.has_nulls(name)
            for partition in self._partitions
            if partition.has_nulls
            for name in validator.columns.labels
        )
        budget = MemoryBudget()
        self._cache = BatchCache(budget, can_spill=self._caches_all)
        self._columns = ColumnCache(budget, list_categorical_columns(validator.columns, config))
        self._is_cache_filled = self._has_run_pass = False

    def _run_pass[S: AggregationState](
        self, state_factory: Callable[[], S], is_full_pass: bool
    ) -> PassResult[S]:
        if (self._caches_all or self._expects_exclusions) and not self._is_cache_filled:
            self._fill_cache()
        partitions, columns = self._partitions, self._get_pass_columns(is_full_pass)
        column_lists = [columns] * len(partitions)
        # Metadata does not show a NaN or a weight of 0, so the first rows are validated early.
        is_probing = not (is_full_pass or self._has_run_pass or self._is_cache_filled)
        if is_probing and partitions[0].rows <= _MAX_PROBE_ROW_COUNT:
            column_lists[0] = self._get_pass_columns(is_full_pass=True)
        self._has_run_pass = True
        streams: list[Iterator[Any]] = [
            self._read_partition(partition, names, should_store=not is_full_pass)
            for partition, names in zip(partitions, column_lists, strict=True)
        ]
        if self._cache_statistics.can_aggregate:
            streams += self._cache.list_streams(edges_only=not is_full_pass)
        row_count = self._cache_statistics.counts["used"] + sum(each.rows for each in partitions)
        step = "aggregating" if is_full_pass else "finding edges"
        thread_count = self._thread_count if partitions else min(self._thread_count, len(streams))
        state, statistics = self._aggregate_streams(
            Progress(step, row_count), streams, state_factory, is_full_pass, thread_count or 1
        )
        statistics.merge(self._cache_statistics)
        if is_probing and statistics.can_aggregate:
            self._observe_exclusions(statistics)
            if self._expects_exclusions:
                return self._run_pass(state_factory, is_full_pass)
        return state, statistics

    def _fill_cache(self) -> None:
        """Validate and cache partitions. Those for which there is no room stay in `_partitions`."""
        columns = self.validator.columns.columns
        partitions, self._partitions, self._is_cache_filled = self._partitions, [], True

        def read_if_cacheable(partition: Partition) -> Iterator[pa.Table]:
            # With classes, the number of values per row is unknown until a list is read.
            if self._caches_all or (
                not self.config.task_type.has_classes
                and self._cache.has_room(partition.rows * len(columns))
            ):
                yield from self._read_partition(partition, columns, should_store=False)
                self._columns.discard(partition)
            else:
                self._partitions.append(partition)

        _, statistics = self._aggregate_streams(
            Progress("reading", self._row_count),
            list(map(read_if_cacheable, partitions)),
            lambda: self._cache,
            is_full_pass=True,
            thread_count=self._thread_count,
        )
        self._cache_statistics.merge(statistics)

    def _read_partition(
        self, partition: Partition, names: list[str], should_store: bool
    ) -> Iterator[pa.Table]:
        # The rows of a unit must stay in one batch.
        if self.validator.columns.unit:
            return partition.read(names, self._columns.categorical)
        return split_chunks(self._columns.read(partition, names, should_store))

    def _aggregate_streams[S: AggregationState](
        self,
        progress: Progress,
        streams: list[Iterator[Any]],
        state_factory: Callable[[], S],
        is_full_pass: bool,
        thread_count: int,
    ) -> PassResult[S]:
        def aggregate_in_thread(batches: Iterable[Any]) -> PassResult[S]:
            tracked = progress.track(batches)
            return aggregate_batches(tracked, self.validator, state_factory, is_full_pass)

        with closing(progress):
            results = map_batches_in_threads(streams, aggregate_in_thread, thread_count)
        return reduce(merge_results, results)
