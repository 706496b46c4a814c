"""The label rows of a local join, with one row per key."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metrics_core.backends.join_input import get_keys
from metrics_core.backends.key_index import build_index, factorize_keys, take_keys
from metrics_core.backends.table_layout import decode_dictionary
from metrics_core.config import Config
from metrics_core.records.batch import Array
from metrics_core.sources.label_join import JoinPlan, LabelScorer, make_unsummable_label_error
from metrics_core.validation.arrays import (
    fill_nulls,
    from_numpy,
    from_strings,
    to_contiguous,
)


class LabelLookup:
    """Indexes label rows, after combining the rows of a key as `duplicate_labels` says."""

    def __init__(self, table: pa.Table, plan: JoinPlan, config: Config, thread_count: int) -> None:
        self.table, self._plan, self._config = table, plan, config
        if not plan.labels.columns:
            labels = from_numpy(np.ones(len(self.table), np.int8))
            if config.positive is not None:
                labels = from_strings([config.positive]).take(
                    from_numpy(np.zeros(len(labels), np.int8))
                )
            self.table = self.table.append_column(plan.label_column, labels)
        self._row_counts: Array | None = None
        """If rows were combined: for each row, how many rows of `label_source` it stands for."""
        self.index = build_index(self._get_keys(), thread_count)
        if config.duplicate_labels != "error" and len(self.index.colliding_rows):
            self._combine_duplicates(self.index.colliding_rows)
            self.index = build_index(self._get_keys(), thread_count)
        names = plan.labels.columns or [plan.label_column]
        self._columns = {name: to_contiguous(self.table[name]) for name in names}
        self._labels_with_absent = None
        if config.absent_label is not None:
            labels = self._columns.pop(plan.label_column)
            self._labels_with_absent = _prepend_label(labels, config.absent_label)

    def count_rows(self, mask: Array) -> int:
        """Return how many rows of `label_source` the rows in `mask` stand for."""
        counts = self._row_counts
        return int(np.count_nonzero(mask) if counts is None else counts.sum(where=mask))

    def take_columns(self, rows: Array, has_key: Array) -> dict[str, pa.Array]:
        """Return the label columns at `rows`, where -1 is a prediction without a match."""
        columns = {}
        if self._labels_with_absent is not None:
            labels = _take_rows(self._labels_with_absent, rows + 1, has_key)
            columns[self._plan.label_column] = labels
        for name, column in self._columns.items():
            columns[name] = _take_rows(column, rows, rows >= 0)
        return columns

    def _get_keys(self) -> list[pa.Array]:
        return get_keys(self.table, self._plan.labels)

    def _combine_duplicates(self, rows: Array) -> None:
        """Keep the row with the greatest label for each key in `rows`, and apply `sum`."""
        plan, scorer = self._plan, LabelScorer(self._config)
        labels = to_contiguous(self.table[plan.label_column])
        scores = scorer.score_labels(labels.take(from_numpy(rows)))
        codes = factorize_keys(take_keys(self._get_keys(), rows))
        # Ties are broken by the other columns, so that the result does not depend on row order.
        tie_breakers = [
            fill_nulls(
                pc.rank(
                    decode_dictionary(self.table[name].take(from_numpy(rows))), tiebreaker="dense"
                ),
                0,
            )
            for name in reversed(plan.labels.columns[1:])
            if not pa.types.is_nested(self.table[name].type)
        ]
        order = np.lexsort([*tie_breakers, -scores, codes])
        starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
        kept_rows = rows[order[starts]]
        row_counts = np.ones(len(self.table), np.int32)
        row_counts[kept_rows] = np.diff(starts, append=len(rows))
        if self._config.duplicate_labels == "sum" and len(kept_rows) < len(rows):
            totals = scorer.score_labels(labels)
            if (is_invalid := np.isinf(totals)).any():
                raise make_unsummable_label_error(plan, labels[int(is_invalid.argmax())].as_py())
            sums = np.add.reduceat(np.nan_to_num(scores[order]), starts)
            totals[kept_rows] = np.where(np.isnan(totals[kept_rows]), np.nan, sums)
            position = self.table.column_names.index(plan.label_column)
            self.table = self.table.set_column(position, plan.label_column, from_numpy(totals))
        is_kept = np.ones(len(self.table), bool)
        is_kept[rows] = False
        is_kept[kept_rows] = True
        self.table = self.table.filter(from_numpy(is_kept))
        self._row_counts = row_counts[is_kept]


def _take_rows(column: pa.Array, rows: Array, is_valid: Array) -> pa.Array:
    indices = from_numpy(rows, None if is_valid.all() else is_valid)
    return pc.take(column, indices, boundscheck=False)


def _prepend_label(labels: pa.Array, label: str) -> pa.Array:
    """Return `label` and then `labels`, in the type of `labels` if that can hold it."""
    labels, text = decode_dictionary(labels), from_strings([label])
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pa.concat_arrays([text.cast(labels.type), labels])
    return pa.concat_arrays([text, labels.cast(pa.string())])
