"""Bin boundaries for the buckets and the calibration curve."""

from dataclasses import dataclass

import numpy as np

from metrics_core.aggregation.quantiles import Histogram
from metrics_core.config import BucketSpec
from metrics_core.records.batch import Array
from metrics_core.tasks.families import Family

MAX_EXACT_POINT_ROWS = 1_000_000
_MAX_COUNT_BUCKETS = 1000
_ECE_BUCKETS = BucketSpec("linear", 10)
# Besides equal-count bins, the curve gets equal-width ones for the rare high predictions.
_CURVE_GRID = np.arange(1, 256) / 256


@dataclass(frozen=True)
class Buckets:
    """Bucket i holds boundaries[i − 1] < prediction ≤ boundaries[i]."""

    boundaries: Array
    lowers: Array
    uppers: Array
    """`lowers` and `uppers` are the reported bounds of each bucket."""

    def map_bins(self, bin_boundaries: Array) -> Array:
        """Return the bucket of each bin of a finer partition."""
        return np.searchsorted(self.boundaries, np.append(bin_boundaries, np.inf))


@dataclass(frozen=True)
class Binning:
    """The partitions of one output's predictions."""

    row_count: int
    minimum: float
    maximum: float
    buckets: dict[str, Buckets]
    slice_bucketings: list[str]
    """The bucketings that also divide each slice."""
    point_buckets: Buckets
    """One bucket per point of the calibration plot."""
    ece_buckets: Buckets
    bin_boundaries: Array
    """The union of all boundaries, so that every bucket is a range of bins."""
    bucket_boundaries: Array
    """The union of the boundaries of `buckets`."""
    slice_boundaries: Array
    """The union of the boundaries of `slice_bucketings`."""
    is_curve_exact: bool
    """Whether no bin holds two different predictions."""
    distinct_values: Array | None
    """The predictions that occur, if they are few and repeat."""


def _count_quantile_buckets(spec: BucketSpec, row_count: int) -> int:
    if spec.method == "count":
        return min(max(row_count // spec.size, 1), _MAX_COUNT_BUCKETS)
    return spec.size if spec.method == "quantile" else 1


def _count_calibration_points(row_count: int) -> int:
    return max(_count_quantile_buckets(BucketSpec("count", 1000), row_count), 10)


def get_bracketing_ranks(bucket_count: int, row_count: int) -> tuple[Array, Array, Array]:
    """Return the ranks below and above each inner quantile, and its fraction between them."""
    positions = (row_count - 1) * (np.arange(1, bucket_count) / bucket_count)
    below = positions.astype(np.int64)
    return below, np.minimum(below + 1, row_count - 1), positions - below


def list_exact_ranks(histogram: Histogram, specs: list[BucketSpec]) -> Array:
    """Return the ranks whose exact values a `Distribution` needs."""
    row_count = histogram.total_count
    ranks: list[Array] = []
    for spec in specs:
        ranks += get_bracketing_ranks(_count_quantile_buckets(spec, row_count), row_count)[:2]
    below, above, _ = get_bracketing_ranks(_count_calibration_points(row_count), row_count)
    if row_count > MAX_EXACT_POINT_ROWS:
        # A bin's upper bound suffices for a point, unless the bin is large enough to hide a tie.
        bin_counts = histogram.counts[histogram.find_bins_of_ranks(below)]
        is_large = bin_counts >= row_count / _MAX_COUNT_BUCKETS
        below, above = below[is_large], above[is_large]
    return np.unique(np.concatenate([*ranks, below, above]))


@dataclass
class Distribution:
    """What is known of one output's predictions."""

    histogram: Histogram
    exact_ranks: Array
    exact_values: Array
    min_positive: float
    family: Family
    prediction_type: type[np.floating]

    def build_binning(self, specs: list[BucketSpec]) -> Binning:
        histogram, row_count = self.histogram, self.histogram.total_count
        buckets = {str(spec): self._build_buckets(spec) for spec in specs}
        slice_bucketings = [str(spec) for spec in specs if spec.method == "quantile"]
        point_buckets = self._build_quantile_buckets(_count_calibration_points(row_count))
        ece_buckets = self._build_buckets(_ECE_BUCKETS)
        boundaries = [each.boundaries for each in (*buckets.values(), point_buckets, ece_buckets)]
        is_exact = not histogram.shift and (
            row_count <= MAX_EXACT_POINT_ROWS or len(histogram.bins) <= 4096
        )
        if self.family.is_probability and is_exact:
            boundaries.append(histogram.get_upper_bounds())
        elif self.family.is_probability:
            ranks = get_bracketing_ranks(_MAX_COUNT_BUCKETS, row_count)[0]
            boundaries += [self._get_values_at_ranks(ranks), _CURVE_GRID]
        has_ties = not histogram.shift and row_count > 2 * len(histogram.bins)
        slice_boundaries = [buckets[name].boundaries for name in slice_bucketings]
        return Binning(
            row_count=row_count,
            minimum=float(histogram.minimum),
            maximum=float(histogram.maximum),
            buckets=buckets,
            slice_bucketings=slice_bucketings,
            point_buckets=point_buckets,
            ece_buckets=ece_buckets,
            bin_boundaries=np.unique(np.concatenate(boundaries)),
            bucket_boundaries=np.unique(
                np.concatenate([[], *(each.boundaries for each in buckets.values())])
            ),
            slice_boundaries=np.unique(np.concatenate([[], *slice_boundaries])),
            is_curve_exact=is_exact,
            distinct_values=histogram.get_upper_bounds() if has_ties else None,
        )

    def _build_buckets(self, spec: BucketSpec) -> Buckets:
        if spec.method in ("quantile", "count"):
            bucket_count = _count_quantile_buckets(spec, self.histogram.total_count)
            return self._build_quantile_buckets(bucket_count)
        minimum, maximum = self.histogram.minimum, self.histogram.maximum
        if self.family.is_probability and spec.method != "log":
            minimum, maximum = self.family.value_range
        if spec.method == "edges":
            inner = np.array(spec.edges)
        elif spec.method == "linear":
            inner = minimum + (maximum - minimum) * np.arange(1, spec.size) / spec.size
        elif self.min_positive < maximum:
            inner = np.geomspace(self.min_positive, maximum, spec.size + 1)[1:-1]
        else:
            inner = np.empty(0)
        # A float32 prediction that equals a boundary at that precision belongs to the lower bucket.
        with np.errstate(over="ignore"):
            boundaries = inner.astype(self.prediction_type).astype(np.float64)
        bounds = np.clip(np.concatenate([[minimum], inner, [maximum]]), minimum, maximum)
        return Buckets(boundaries, bounds[:-1], bounds[1:])

    def _build_quantile_buckets(self, bucket_count: int) -> Buckets:
        below, above, fraction = get_bracketing_ranks(bucket_count, self.histogram.total_count)
        low, high = self._get_values_at_ranks(below), self._get_values_at_ranks(above)
        # Interpolate exactly as numpy.quantile does, so that every row gets the same bucket.
        inner = np.where(
            fraction < 0.5, low + (high - low) * fraction, high - (high - low) * (1 - fraction)
        )
        minimum, maximum = self.histogram.minimum, self.histogram.maximum
        values, counts = np.unique([minimum, *inner, maximum], return_counts=True)
        tied = values[counts > 1]
        below_tied = np.nextafter(tied[tied > minimum], -np.inf)
        boundaries = np.unique(np.concatenate([inner, below_tied]))
        boundaries = boundaries[boundaries < maximum]
        uppers = np.append(boundaries, maximum)
        lowers = np.where(np.isin(uppers, tied), uppers, [minimum, *boundaries])
        return Buckets(boundaries, lowers, uppers)

    def _get_values_at_ranks(self, ranks: Array) -> Array:
        """Return the exact value for a rank in `exact_ranks`, otherwise its bin's upper bound."""
        values = self.histogram.get_upper_bounds(self.histogram.find_bins_of_ranks(ranks))
        if not len(self.exact_ranks):
            return values
        indices = np.minimum(np.searchsorted(self.exact_ranks, ranks), len(self.exact_ranks) - 1)
        return np.where(self.exact_ranks[indices] == ranks, self.exact_values[indices], values)
