"""The second pass of `scan`: sums for every level of each column and of each pair of columns."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import prod
from typing import Any, Self

import numpy as np

from metrics_core.aggregation.grouped_sum import sum_by_index
from metrics_core.records.batch import Array, RowBatch
from metrics_core.segments.levels import MAX_PAIR_LEVELS, DiscreteColumn, LevelRange
from metrics_core.segments.profile import ColumnParser
from metrics_core.tasks.base import Task

# Two sums for all outputs, then five for each: see `ResidualModel.compute_terms`.
ROWS, WEIGHT = 0, 1
PREDICTION, RESIDUAL, EMPIRICAL_VARIANCE, MODEL_VARIANCE, SENSITIVITY = (
    slice(first, None, 5) for first in range(2, 7)
)
_CHUNK_ROWS = 1 << 16
_MAX_JOINT_SUMS = 1 << 16

ColumnSet = tuple[int, ...]
"""The indices of one column or of a pair."""
Segment = list[tuple[DiscreteColumn, LevelRange]]


@dataclass(frozen=True)
class ResidualModel:
    """The distribution of one output's residuals, estimated from the measurement of all rows."""

    output_index: int
    odds_ratio: float
    """Of labels to predictions. Only for probabilities."""
    variance_by_prediction: tuple[Array, Array] | None
    """None for probabilities, whose variance is p(1 − p)."""
    intraclass_correlation: float
    has_frequency_weights: bool

    def compute_terms(self, p: Array, y: Array, w: Array, units: Array | None) -> list[Array]:
        """Return five weighted terms per row.

        They are the prediction, the residual, its empirical and its model-based variance, and its
        sensitivity to a bias that is common to all rows.
        """
        residual = w * (y - p)
        if self.variance_by_prediction is None:
            variance = np.clip(p * (1 - p), 0, None)
            sensitivity = variance / (1 + (self.odds_ratio - 1) * np.clip(p, 0, 1))
        else:
            variance, sensitivity = np.interp(p, *self.variance_by_prediction), 1.0
        correlated_weight = 1.0 if self.has_frequency_weights else w
        empirical = residual * residual
        if units is not None:
            # A row's variance includes its covariance with the other rows of its unit.
            other_weight = np.bincount(units, w)[units] - w
            correlated_weight = correlated_weight + self.intraclass_correlation * other_weight
            empirical = residual * np.bincount(units, residual)[units]
        elif self.has_frequency_weights:
            empirical /= np.maximum(w, 1)
        return [w * p, residual, empirical, w * correlated_weight * variance, w * sensitivity]


@dataclass(frozen=True)
class SearchPlan:
    task: Task
    parser: ColumnParser
    columns: list[DiscreteColumn]
    column_sets: list[ColumnSet]
    models: list[ResidualModel]

    def get_shape(self, column_set: ColumnSet) -> tuple[int, ...]:
        max_levels = MAX_PAIR_LEVELS + 1 if len(column_set) > 1 else np.inf
        return tuple(int(min(self.columns[index].level_count, max_levels)) for index in column_set)

    @property
    def sum_count(self) -> int:
        return 2 + 5 * len(self.models)

    @cached_property
    def joint_sets(self) -> dict[ColumnSet, list[ColumnSet]]:
        """Sets of columns whose joint table fits in the CPU cache, with the sets that each gives.

        Summing a joint table over its other columns costs less than another pass over the rows.
        """
        pending = dict.fromkeys(sorted(self.column_sets, key=len, reverse=True))
        joint_sets: dict[ColumnSet, list[ColumnSet]] = {}

        def list_covered(columns: ColumnSet) -> list[ColumnSet]:
            shape = dict(zip(columns, self.get_shape(columns), strict=True))
            subsets = (*combinations(columns, 1), *combinations(columns, 2))
            return [
                subset
                for subset in subsets
                if subset in pending and self.get_shape(subset) == tuple(map(shape.get, subset))
            ]

        while pending:
            best = next(iter(pending))
            while len(best) > 1:
                extended = (tuple(sorted({*best, index})) for index in range(len(self.columns)))
                fitting = (
                    each
                    for each in extended
                    if prod(self.get_shape(each)) * self.sum_count <= _MAX_JOINT_SUMS
                )
                previous = best
                best = max([best, *fitting], key=lambda each: len(list_covered(each)))
                if best == previous:
                    break
            joint_sets[best] = list_covered(best)
            for column_set in joint_sets[best]:
                del pending[column_set]
        return joint_sets


class SegmentAggregator:
    """Sums over all rows, or over those in the last of `segments` and in no earlier one."""

    def __init__(self, plan: SearchPlan, segments: tuple[Segment, ...] = ()) -> None:
        self.plan, self.segments = plan, segments
        self._sums = {
            columns: np.zeros((prod(plan.get_shape(columns)), plan.sum_count))
            for columns in plan.joint_sets
        }

    def build_tables(self) -> dict[ColumnSet, Array]:
        """Return the sums of each of `plan.column_sets`, with one axis per column."""
        tables = {}
        for columns, column_sets in self.plan.joint_sets.items():
            joint = self._sums[columns].reshape(*self.plan.get_shape(columns), -1)
            for column_set in column_sets:
                axes = (axis for axis, index in enumerate(columns) if index not in column_set)
                tables[column_set] = joint.sum(axis=tuple(axes))
        return tables

    def add(self, batch: RowBatch) -> None:
        if not len(batch):
            return
        plan, columns = self.plan, batch.extras | batch.slices
        weights = np.ones(len(batch)) if batch.weights is None else batch.weights
        terms, outputs = [np.ones(len(batch)), weights], plan.task.get_outputs(batch)
        for model in plan.models:
            terms += model.compute_terms(*outputs[model.output_index], weights, batch.units)
        if self.segments:
            *earlier_masks, mask = (
                compute_segment_mask(segment, columns, plan.parser) for segment in self.segments
            )
            rows = np.flatnonzero(mask & ~np.any(earlier_masks, axis=0))
            if not len(rows):
                return
            terms = [term[rows] for term in terms]
            columns = {name: array.take(rows) for name, array in batch.extras.items()}
            columns |= {name: c._replace(codes=c.codes[rows]) for name, c in batch.slices.items()}
        levels = [column.encode(columns[column.name], plan.parser) for column in plan.columns]
        for start in range(0, len(terms[0]), _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            matrix = np.stack([term[chunk] for term in terms], axis=1)
            self._add_chunk([codes[chunk] for codes in levels], matrix)

    def merge(self, other: Self) -> None:
        for columns, sums in self._sums.items():
            sums += other._sums[columns]

    def _add_chunk(self, levels: list[Array], terms: Array) -> None:
        capped = [codes.astype(np.int32).clip(0, MAX_PAIR_LEVELS) for codes in levels]
        for columns, sums in self._sums.items():
            keys = (capped if len(columns) > 1 else levels)[columns[0]]
            for index, size in zip(columns[1:], self.plan.get_shape(columns)[1:], strict=True):
                keys = keys * size
                keys += capped[index]
            sums += sum_by_index(keys, len(sums), terms)


def compute_segment_mask(segment: Segment, columns: dict[str, Any], parser: ColumnParser) -> Array:
    """Return whether each row of `columns` is in `segment`."""
    masks = []
    for column, (first, last) in segment:
        levels = column.encode(columns[column.name], parser)
        masks.append((first <= levels) & (levels <= last))
    return np.all(masks, axis=0)
