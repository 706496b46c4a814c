"""The passes over a source that build and refine the histograms of some of its columns."""

from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np

from metrics_core.aggregation.quantiles import BinFilter, Histogram
from metrics_core.records.batch import Array, BatchSource, RowBatch

MAX_EXACT_VALUES = 1 << 16

ColumnGetter = Callable[[RowBatch], list[Array]]


class HistogramAggregator:
    """A histogram of each array that `get_columns` returns, optionally filtered."""

    def __init__(
        self,
        get_columns: ColumnGetter,
        filters: list[BinFilter | None] | None = None,
        track_min_positive: bool = False,
    ) -> None:
        self._get_columns, self._filters = get_columns, filters
        self._track_min_positive = track_min_positive
        self.histograms: list[Histogram] = []
        self.min_positives: list[float] = []

    def add(self, batch: RowBatch) -> None:
        columns = self._get_columns(batch)
        if not self.histograms:
            # The columns share one budget, so that memory does not grow with the class count.
            max_capacity = MAX_EXACT_VALUES if self._filters is None else 1 << 20
            capacity = max(min(max_capacity, (1 << 21) // len(columns)), 1 << 12)
            self.histograms = [Histogram(capacity) for _ in columns]
            self.min_positives = [np.inf] * len(columns)
        for index, values in enumerate(columns):
            if self._filters is None:
                self.histograms[index].add(values)
            elif bin_filter := self._filters[index]:
                self.histograms[index].add(bin_filter.select(values))
            if self._track_min_positive:
                minimum = self.min_positives[index]
                self.min_positives[index] = values.min(where=values > 0, initial=minimum)

    def merge(self, other: Self) -> None:
        if not self.histograms:
            self.histograms, self.min_positives = other.histograms, other.min_positives
        elif other.histograms:
            for histogram, other_histogram in zip(self.histograms, other.histograms, strict=True):
                histogram.merge(other_histogram)
            self.min_positives = list(
                map(min, self.min_positives, other.min_positives, strict=True)
            )

    def get_histograms(self) -> list[Histogram]:
        return [histogram.flush() for histogram in self.histograms]


class DistributionReader:
    """Reads `source` once for the histograms, and again for each refinement."""

    def __init__(
        self, source: BatchSource, get_columns: ColumnGetter, edges_only: bool = False
    ) -> None:
        self._aggregate = partial(source.aggregate, edges_only=edges_only)
        self._create_state = partial(HistogramAggregator, get_columns)

    def read_histograms(self, track_min_positive: bool = False) -> HistogramAggregator:
        return self._aggregate(partial(self._create_state, None, track_min_positive))

    def refine(self, filters: list[BinFilter | None]) -> list[Histogram]:
        """Run a `RefinementPass`."""
        return self._aggregate(partial(self._create_state, filters)).get_histograms()
