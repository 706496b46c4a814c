"""The first phase: the passes that find the edges of buckets and of quantile bands."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from metrics_core.aggregation.bands import list_quantile_columns
from metrics_core.aggregation.binning import (
    Binning,
    Distribution,
    get_bracketing_ranks,
    list_exact_ranks,
)
from metrics_core.aggregation.distributions import DistributionReader
from metrics_core.aggregation.quantiles import Histogram, select_order_statistics
from metrics_core.config import MeasureOptions
from metrics_core.config.bands import BandSpec
from metrics_core.records.batch import Array, BatchSource, RowBatch
from metrics_core.tasks.base import Task

type BandEdges = dict[str, list[float]]
"""The exact, unweighted quantiles of each column that has quantile bands."""


def compute_edges(source: BatchSource, options: MeasureOptions) -> tuple[list[Binning], BandEdges]:
    """Return each output's binning and the bands' edges, from one pass, or two for many rows."""
    specs, task = options.bucketings, options.task_type
    columns = list_quantile_columns(options.slice_buckets)
    reader = DistributionReader(source, partial(_list_arrays, columns, task), edges_only=True)
    state = reader.read_histograms(any(spec.method == "log" for spec in specs))
    histograms = state.get_histograms()
    ranks = _list_band_ranks(options.slice_buckets, histograms)
    ranks += [list_exact_ranks(histogram, specs) for histogram in histograms[len(columns) :]]
    values = select_order_statistics(histograms, ranks, reader.refine)
    outputs = list(zip(histograms, ranks, values, state.min_positives, strict=True))
    binnings = [
        Distribution(*output, task.family, source.prediction_type).build_binning(specs)
        for output in outputs[len(columns) :]
    ]
    return binnings, {name: each.tolist() for name, each in zip(columns, values, strict=False)}


def compute_band_edges(source: BatchSource, slice_buckets: Mapping[str, str]) -> BandEdges:
    if not (columns := list_quantile_columns(slice_buckets)):
        return {}
    reader = DistributionReader(source, partial(_list_finite_values, columns))
    histograms = reader.read_histograms().get_histograms()
    ranks = _list_band_ranks(slice_buckets, histograms)
    values = select_order_statistics(histograms, ranks, reader.refine)
    return {name: each.tolist() for name, each in zip(columns, values, strict=True)}


def _list_band_ranks(slice_buckets: Mapping[str, str], histograms: list[Histogram]) -> list[Array]:
    """Return ranks for the first `histograms`, which are those of the quantile bands."""
    specs = (BandSpec.parse(slice_buckets[name]) for name in list_quantile_columns(slice_buckets))
    counts = (histogram.total_count for histogram in histograms)
    # The order statistic below an interpolated quantile splits the rows as that quantile does.
    return [
        get_bracketing_ranks(spec.band_count if count else 1, count)[0]
        for spec, count in zip(specs, counts, strict=False)
    ]


def _list_arrays(columns: list[str], task: Task, batch: RowBatch) -> list[Array]:
    return _list_finite_values(columns, batch) + task.get_output_predictions(batch)


def _list_finite_values(columns: list[str], batch: RowBatch) -> list[Array]:
    arrays = (batch.numeric_slices[name] for name in columns)
    pairs = ((values, np.isfinite(values)) for values in arrays)
    return [values if is_finite.all() else values[is_finite] for values, is_finite in pairs]
