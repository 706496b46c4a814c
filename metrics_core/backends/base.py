"""The part of a pass that is the same on threads and on Spark."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from metrics_core.aggregation.bands import list_quantile_columns
from metrics_core.config import Config
from metrics_core.records.batch import (
    AggregationState,
    Observation,
    RowBatch,
    ValidationStatistics,
)
from metrics_core.sources.unit_sort import PARTIAL_UNIT_KEY
from metrics_core.validation.validator import BatchValidator
from metrics_core.validation.violations import raise_if_invalid

type PassResult[S] = tuple[S, ValidationStatistics]


class ValidatedSource(ABC):
    """A `BatchSource` whose subclasses decide where a pass runs."""

    def __init__(
        self, validator: BatchValidator, config: Config, source_statistics: dict[str, Any]
    ) -> None:
        self.validator, self.config = validator, config
        self.validation = ValidationStatistics()
        self.source_statistics = {k: v for k, v in source_statistics.items() if v is not None}
        """The fields of `DatasetStatistics` that are known once the source is open."""
        # Most sources exclude no row, so that the bucket edges need only the prediction columns.
        self._expects_exclusions = bool(validator.columns.time or validator.columns.filters)

    @property
    def classes(self) -> list[str | None]:
        if not self.config.task_type.has_classes:
            return [None]
        return [*self.validator.outputs.get_classes(max(self.validation.class_counts))]

    @property
    def prediction_type(self) -> type[np.floating]:
        is_float64 = Observation.FLOAT64_PREDICTION in self.validation.observations
        return np.float64 if is_float64 else np.float32

    @property
    def age_seconds(self) -> float | None:
        latest_time = self.validation.latest_time
        return (
            None if latest_time == -np.inf else self.validator.window.reference_time - latest_time
        )

    def aggregate[S: AggregationState](
        self, state_factory: Callable[[], S], edges_only: bool = False
    ) -> S:
        state, statistics = self._run_pass(state_factory, not edges_only)
        if edges_only and not (statistics.can_aggregate and statistics.counts["used"]):
            # Invalid input gets a full pass, so that all its problems are reported together.
            return self.aggregate(state_factory)
        # Passes read different columns, and must still agree on the decimal mark.
        statistics.decimal_marks |= self.validation.decimal_marks
        self.validation = statistics
        if not edges_only:
            raise_if_invalid(statistics, self.validator.columns, self.config)
            self._observe_exclusions(statistics)
        return state

    def _observe_exclusions(self, statistics: ValidationStatistics) -> None:
        self._expects_exclusions |= statistics.counts["used"] < statistics.counts["read"]

    def _get_pass_columns(self, is_full_pass: bool) -> list[str]:
        columns = self.validator.columns
        if is_full_pass:
            return columns.columns
        names = columns.filter_columns if self._expects_exclusions else columns.predictions
        bands = (columns.slices[name] for name in list_quantile_columns(self.config.slice_buckets))
        return list(dict.fromkeys([*names, *bands]))

    @abstractmethod
    def _run_pass[S: AggregationState](
        self, state_factory: Callable[[], S], is_full_pass: bool
    ) -> PassResult[S]: ...


def aggregate_batches[S: AggregationState](
    items: Iterable[pa.Table | RowBatch],
    validator: BatchValidator,
    state_factory: Callable[[], S],
    is_full_pass: bool,
) -> PassResult[S]:
    """Aggregate the batches of one thread or Spark task. Each `pa.Table` is validated first."""
    state, statistics = state_factory(), ValidationStatistics()
    for item in items:
        if isinstance(item, RowBatch):
            batch: RowBatch | None = item
        elif (batch := validator.validate_batch(item, statistics)) is not None:
            batch.partial_unit = (item.schema.metadata or {}).get(PARTIAL_UNIT_KEY)
        if batch is not None and statistics.can_aggregate and (is_full_pass or len(batch)):
            state.add(batch)
    return state, statistics


def merge_results[S: AggregationState](
    result: PassResult[S], other: PassResult[S]
) -> PassResult[S]:
    (state, statistics), (other_state, other_statistics) = result, other
    statistics.merge(other_statistics)
    if statistics.can_aggregate:
        state.merge(other_state)
    return result
