"""Validated rows, and the interfaces between the backends and the aggregation."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from metrics_core.records.unit_sketch import merge_sketches

Array = NDArray[Any]
MAX_COUNTED_VALUES = 20


class DictionaryColumn(NamedTuple):
    """A slice column: row i has the value `values[codes[i]]`. Values may repeat or be unused."""

    codes: Array
    values: list[str | None]

    def narrow_codes(self) -> DictionaryColumn:
        """Return this column with codes of the smallest signed type."""
        dtype = np.min_scalar_type(-len(self.values) - 1)
        return self._replace(codes=self.codes.astype(dtype, copy=False))


@dataclass
class RowBatch:
    """A batch of used rows. Batches may be cached between passes, so they must not be modified."""

    predictions: list[Array]
    """One float64 array, or one per class."""
    labels: list[Array] = field(default_factory=list)
    """One array of a numeric or boolean type, or one per class."""
    weights: Array | None = None
    slices: dict[str, DictionaryColumn] = field(default_factory=dict)
    baseline: Array | None = None
    """NaN where the champion has no prediction."""
    units: Array | None = None
    """Codes that are local to this batch. A unit spans batches only if they set `partial_unit`."""
    partial_unit: bytes | None = None
    """The identifier of the unit of all rows, if other batches have more rows of that unit."""
    extras: dict[str, Any] = field(default_factory=dict)
    """The unparsed Arrow arrays of the columns that `scan` searches."""
    unlabelled: RowBatch | None = None
    """The predictions, weights and slices of the rows that have no label."""
    unpredicted: RowBatch | None = None
    """The same fields for the rows that have no prediction."""
    numeric_slices: dict[str, Array] = field(default_factory=dict)
    """The `slice_buckets` columns, which `slices` omits: float64 with NaN for null."""

    def __len__(self) -> int:
        return len(self.predictions[0])

    def count_bytes(self) -> int:
        arrays = [*self.predictions, *self.labels, self.weights, self.baseline, self.units]
        arrays += [*self.extras.values(), *self.numeric_slices.values()]
        byte_count = sum(array.nbytes for array in arrays if array is not None)
        # A Python string takes about 64 bytes.
        byte_count += sum(codes.nbytes + 64 * len(values) for codes, values in self.slices.values())
        incomplete = (each for each in (self.unlabelled, self.unpredicted) if each is not None)
        return byte_count + sum(batch.count_bytes() for batch in incomplete)


class AggregationState(Protocol):
    """Mergeable state: merging the states of two sets of rows gives the state of their union."""

    def add(self, batch: RowBatch, /) -> None: ...

    def merge(self, other: Self, /) -> None: ...


class Observation(Flag):
    """A property that at least one row has."""

    NONE = 0
    FLOAT64_PREDICTION = auto()
    FRACTIONAL_PREDICTION = auto()
    PREDICTION_BELOW_HALF = auto()
    NEGATIVE_PREDICTED_CLASS = auto()
    UNNAMED_CLASSES = auto()
    POSITIVE_LABEL = auto()
    ZERO_AND_ONE_LABELS = auto()


@dataclass
class ValidationStatistics:
    """The mergeable result of validating batches."""

    counts: Counter[str] = field(default_factory=Counter)
    """Row counts, keyed by the fields of `RowCounts`."""
    violations: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Row counts by (violation code, column)."""
    examples: dict[tuple[str, str], str] = field(default_factory=dict)
    observations: Observation = Observation.NONE
    label_values: Counter[str] = field(default_factory=Counter)
    """Row counts by label, if `positive` is set. See `add_value_counts`."""
    unlisted_labels: Counter[str] = field(default_factory=Counter)
    """The same counts for the labels that no option lists."""
    versions: Counter[str] = field(default_factory=Counter)
    """Row counts by value of the `model_version` column."""
    filter_values: dict[str, Counter[str]] = field(default_factory=dict)
    """Row counts by value of each `include` or `exclude` column, before filtering."""
    filter_matches: set[tuple[str, str, str]] = field(default_factory=set)
    """(column, configured value, value in the source) for values equal up to letter case."""
    decimal_marks: set[tuple[tuple[str, ...], str]] = field(default_factory=set)
    """(columns of one source, decimal mark that a batch of them was parsed with)."""
    class_counts: set[int] = field(default_factory=set)
    """The distinct numbers of probabilities per row."""
    time_slices: set[str] = field(default_factory=set)
    """The `numeric_slices` that are times, in seconds since 1970."""
    number_slices: set[str] = field(default_factory=set)
    unit_sketch: list[int] = field(default_factory=list)
    row_sketch: Array | float = 0.0
    """Once there is a row: the sum of the results of `compute_row_sketch`."""
    latest_time: float = -np.inf
    """The latest time up to the end of the window, in seconds since 1970."""
    first_time: float = np.inf
    last_time: float = -np.inf
    """The time range of the rows inside the window, in seconds since 1970."""

    def merge(self, other: ValidationStatistics) -> None:
        self.counts.update(other.counts)
        self.violations.update(other.violations)
        self.examples = other.examples | self.examples
        self.observations |= other.observations
        add_value_counts(self.label_values, other.label_values)
        add_value_counts(self.unlisted_labels, other.unlisted_labels)
        add_value_counts(self.versions, other.versions)
        for name, counts in other.filter_values.items():
            add_value_counts(self.filter_values.setdefault(name, Counter()), counts)
        self.filter_matches |= other.filter_matches
        self.decimal_marks |= other.decimal_marks
        self.class_counts |= other.class_counts
        self.time_slices |= other.time_slices
        self.number_slices |= other.number_slices
        self.unit_sketch = merge_sketches(self.unit_sketch, other.unit_sketch)
        self.row_sketch = self.row_sketch + other.row_sketch
        self.latest_time = max(self.latest_time, other.latest_time)
        self.first_time = min(self.first_time, other.first_time)
        self.last_time = max(self.last_time, other.last_time)

    @property
    def can_aggregate(self) -> bool:
        """Whether the rows are valid enough for their states to be merged."""
        return not self.violations and len(self.class_counts) < 2


def add_value_counts(total: Counter[str], counts: Mapping[str, int]) -> None:
    """Keep the first `MAX_COUNTED_VALUES` values in sort order, whose counts stay exact."""
    total.update(counts)
    for value in sorted(total)[MAX_COUNTED_VALUES:]:
        del total[value]


class BatchSource(Protocol):
    """Rows that can be aggregated any number of times, by threads or by Spark."""

    validation: ValidationStatistics
    """The statistics of the latest pass, from which the properties are derived."""

    @property
    def classes(self) -> list[str | None]:
        """The class names, or [None] for a task without classes."""
        ...

    @property
    def prediction_type(self) -> type[np.floating]: ...

    @property
    def age_seconds(self) -> float | None: ...

    def aggregate[S: AggregationState](
        self, state_factory: Callable[[], S], /, edges_only: bool = False
    ) -> S:
        """Add every batch to a state from `state_factory`, which must be picklable.

        A batch may be empty only if it has `unlabelled` or `unpredicted` rows.

        With `edges_only`, a batch may have only its predictions and the columns of quantile bands,
        and so include rows that a full pass excludes. It does not once a pass has excluded a row.
        """
        ...
