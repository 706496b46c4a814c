"""`slice_buckets`: turns numeric and date columns into slice columns of bands."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from metrics_core.aggregation.discretization import PERIODS, assign_intervals
from metrics_core.aggregation.group_keys import factorize_keys
from metrics_core.config.bands import BandSpec, format_band_ranges
from metrics_core.errors import ConfigError
from metrics_core.records.batch import (
    AggregationState,
    Array,
    BatchSource,
    DictionaryColumn,
    RowBatch,
)

# The years 1 to 9999, in seconds since 1970. Their ISO 8601 names sort in time order.
_TIME_RANGE = (-62_135_596_800, 253_402_300_799)


@dataclass(frozen=True)
class Bands:
    """A specification with its edges, which for quantiles depend on the rows."""

    spec: BandSpec
    edges: list[float]

    def encode(self, values: Array) -> DictionaryColumn:
        """Return the band of each value. NaN is the null slice."""
        if self.spec.method in PERIODS:
            return self._encode_periods(values)
        edges = np.array(self.edges)
        codes = assign_intervals(values, edges)
        rounded = edges.clip(-1e38, 1e38).astype(np.float32)
        is_rounded_up = (rounded > edges) & (rounded % 1 != 0)
        if self.spec.is_temporal is False and is_rounded_up.any():
            # A float32 column holds 0.1 as 0.10000000149, which belongs to the band ending at 0.1.
            lower_edges = np.concatenate([[np.nan] * 2, np.where(is_rounded_up, rounded, np.nan)])
            codes -= values == lower_edges.take(codes)
        return DictionaryColumn(codes, [None, *self.spec.names])

    def format_ranges(self, is_temporal: bool) -> dict[str | None, str]:
        """Return the range of each band whose name does not state it."""
        if self.spec.method != "quantile" or not self.edges:
            return {}
        names = [_format_time(edge) if is_temporal else f"{edge:.7g}" for edge in self.edges]
        return dict(zip(self.spec.names, format_band_ranges(names), strict=True))

    def _encode_periods(self, seconds: Array) -> DictionaryColumn:
        period, codes = PERIODS[self.spec.method], np.zeros(len(seconds), np.int32)
        present = np.flatnonzero(seconds == seconds)
        if not len(present):
            return DictionaryColumn(codes, [None])
        numbers = period.get_numbers(seconds[present].clip(*_TIME_RANGE))
        first = numbers.min()
        offsets, indices = factorize_keys(numbers - first, numbers.max() - first + 1)
        codes[present] = indices + 1
        names = period.get_starts(offsets + first).astype(str).tolist()
        if self.spec.method == "quarter":
            names = [f"{name[:4]}-Q{int(name[5:]) // 3 + 1}" for name in names]
        return DictionaryColumn(codes, [None, *names])


def _format_time(seconds: float) -> str:
    return str(np.datetime64(int(np.floor(seconds)), "s")).removesuffix("T00:00:00")


def build_bands(
    slice_buckets: Mapping[str, str], quantile_edges: Mapping[str, list[float]]
) -> dict[str, Bands]:
    specs = {column: BandSpec.parse(spec) for column, spec in slice_buckets.items()}
    return {
        column: Bands(spec, quantile_edges.get(column, list(spec.edges)))
        for column, spec in specs.items()
    }


def list_quantile_columns(slice_buckets: Mapping[str, str]) -> list[str]:
    specs = slice_buckets.items()
    return [column for column, spec in specs if BandSpec.parse(spec).method == "quantile"]


class BandedSource:
    """A `BatchSource` whose batches have a slice column for each of `bands`."""

    def __init__(self, source: BatchSource, bands: dict[str, Bands]) -> None:
        self._source, self._bands = source, bands
        self.validation = source.validation

    @property
    def classes(self) -> list[str | None]:
        return self._source.classes

    @property
    def prediction_type(self) -> type[np.floating]:
        return self._source.prediction_type

    @property
    def age_seconds(self) -> float | None:
        return self._source.age_seconds

    def aggregate[S: AggregationState](
        self, state_factory: Callable[[], S], /, edges_only: bool = False
    ) -> S:
        if edges_only or not self._bands:
            state = self._source.aggregate(state_factory, edges_only=edges_only)
            self.validation = self._source.validation
            return state
        encoder = self._source.aggregate(partial(_BandEncoder, state_factory, self._bands))
        self.validation = self._source.validation
        for column in sorted(encoder.nonnull_columns):
            spec, is_temporal = self._bands[column].spec, column in self.validation.time_slices
            if spec.is_temporal not in (None, is_temporal):
                expected, actual = ("numbers", "dates") if is_temporal else ("dates", "numbers")
                raise ConfigError(
                    f"slice_buckets gives {column!r} the bands {spec}, which need {expected}, "
                    f"but the column holds {actual}"
                )
        return encoder.state


class _BandEncoder[S: AggregationState]:
    def __init__(self, state_factory: Callable[[], S], bands: dict[str, Bands]) -> None:
        self.state, self._bands = state_factory(), bands
        self.nonnull_columns: set[str] = set()

    def add(self, batch: RowBatch) -> None:
        self.state.add(self._encode(batch))

    def merge(self, other: Self) -> None:
        self.state.merge(other.state)
        self.nonnull_columns |= other.nonnull_columns

    def _encode(self, batch: RowBatch) -> RowBatch:
        """Return a copy, because a cached batch is reused in later passes."""
        encoded = {name: b.encode(batch.numeric_slices[name]) for name, b in self._bands.items()}
        self.nonnull_columns.update(name for name, column in encoded.items() if column.codes.any())
        return replace(
            batch,
            slices=batch.slices | encoded,
            unlabelled=None if batch.unlabelled is None else self._encode(batch.unlabelled),
            unpredicted=None if batch.unpredicted is None else self._encode(batch.unpredicted),
        )
