"""Runs both aggregation phases over a source, and assembles the measurement."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from metrics_core.aggregation.aggregator import GroupAggregator
from metrics_core.aggregation.bands import BandedSource, build_bands
from metrics_core.aggregation.edges import compute_edges
from metrics_core.aggregation.kernel import BinIndex
from metrics_core.aggregation.quantiles import RowCountMismatchError
from metrics_core.aggregation.slice_sums import check_group_count
from metrics_core.config import Config
from metrics_core.metrics.dataset_statistics import compute_dataset_statistics
from metrics_core.metrics.group_table import (
    build_calibration_points,
    build_output_blocks,
    concatenate_blocks,
)
from metrics_core.metrics.intervals import compute_simultaneous_intervals
from metrics_core.records.batch import BatchSource
from metrics_core.records.group_table import GroupTable
from metrics_core.records.measurement import Measurement, RowCounts
from metrics_core.records.metrics import METRICS, Metrics

_LARGE_GROUP_COUNT = 100_000


def compute_measurement(source: BatchSource, config: Config) -> Measurement:
    state, quantile_edges = _aggregate_groups(source, config)
    bands = build_bands(config.slice_buckets, quantile_edges)
    band_ranges = {
        column: dict.fromkeys(each.spec.names)
        | each.format_ranges(column in source.validation.time_slices)
        for column, each in bands.items()
    }

    outputs = list(zip(state.outputs, [*source.classes, None], strict=False))
    tables = state.outputs[0].tables
    blocks = [build_output_blocks(output, name, tables, band_ranges) for output, name in outputs]
    overall = [{name: column.item() for name, column in first.items()} for first, *_ in blocks]
    table = concatenate_blocks([block for each in blocks[: len(source.classes)] for block in each])
    check_group_count(table.row_count, tables)
    table |= compute_simultaneous_intervals(table, config, config)
    points = [build_calibration_points(output, name) for output, name in outputs]
    statistics = compute_dataset_statistics(state, table, overall, source, config)

    if table.row_count > _LARGE_GROUP_COUNT:
        # The allocators would keep the aggregation's freed buffers, which rival the table in size.
        for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
            pool.release_unused()

    task, weight = config.task_type, overall[0]["weight"]
    output_metrics = [{name: group[name] for name in METRICS if name in group} for group in overall]
    values = task.combine_metrics(output_metrics, METRICS, state.joint_loss / weight)
    null_reasons = {
        name: task.get_null_reason(METRICS[name])
        for name, value in values.items()
        if not math.isfinite(value)
    }
    return Measurement(
        config=config,
        rows=RowCounts.from_counts(source.validation.counts),
        metrics=Metrics(**{name: values[name] for name in values.keys() - null_reasons}),
        null_reasons=null_reasons,
        table=table,
        calibration_points=GroupTable(
            {name: np.concatenate([block[name] for block in points]) for name in points[0]}
        ),
        statistics=replace(statistics, quantile_band_edges=quantile_edges),
        comparison=(
            state.paired_sums.compute_comparison(config.confidence, weight)
            if config.baseline
            else None
        ),
    )


def _aggregate_groups(
    source: BatchSource, config: Config
) -> tuple[GroupAggregator, dict[str, list[float]]]:
    """Return the sums of all groups, and the edges of the quantile bands."""
    # The first edges may assume that no row is excluded. A full pass corrects that assumption.
    for _ in range(2):
        binnings, quantile_edges = compute_edges(source, config)
        indexes = [BinIndex(binning, len(binnings)) for binning in binnings]
        state = BandedSource(source, build_bands(config.slice_buckets, quantile_edges)).aggregate(
            partial(GroupAggregator, config.task_type, indexes, len(source.classes), config.slices)
        )
        if source.validation.counts["used"] == binnings[0].row_count:
            state.complete()
            return state, quantile_edges
    raise RowCountMismatchError
