"""Separates the excluded rows of a parsed batch from its used rows."""

from typing import Any

import numpy as np
import pyarrow as pa

from metrics_core.records.batch import Array, DictionaryColumn, RowBatch
from metrics_core.validation.arrays import from_numpy
from metrics_core.validation.batch_reader import BatchReader


def remove_excluded_rows(reader: BatchReader, batch: RowBatch) -> RowBatch:
    """Count `reader.exclusions`, and return the other rows of `batch`."""
    is_used = np.ones(len(batch), bool)
    incomplete: dict[str, RowBatch] = {}
    without_labels = RowBatch(
        batch.predictions,
        weights=batch.weights,
        slices=batch.slices,
        numeric_slices=batch.numeric_slices,
    )
    for reason, mask in reader.exclusions.items():
        is_excluded = mask & is_used
        reader.statistics.counts[reason] += int(np.count_nonzero(is_excluded))
        is_used &= ~is_excluded
        if reason != "zero_weight" and is_excluded.any():
            incomplete[reason] = _select_rows(without_labels, is_excluded)
    batch = _select_rows(batch, is_used)
    batch.unlabelled = incomplete.get("missing_label")
    batch.unpredicted = incomplete.get("missing_prediction")
    return batch


def _select_rows(batch: RowBatch, mask: Array) -> RowBatch:
    indices = np.flatnonzero(mask)

    def take_rows(values: Any) -> Any:
        if values is None:
            return None
        # The result may be cached, and Arrow's pool takes far fewer page faults than `malloc`.
        out = np.frombuffer(pa.allocate_buffer(len(indices) * values.itemsize), values.dtype)
        return values.take(indices, out=out, mode="clip")

    return RowBatch(
        predictions=list(map(take_rows, batch.predictions)),
        labels=list(map(take_rows, batch.labels)),
        weights=take_rows(batch.weights),
        slices={
            name: DictionaryColumn(take_rows(codes), values)
            for name, (codes, values) in batch.slices.items()
        },
        baseline=take_rows(batch.baseline),
        units=take_rows(batch.units),
        extras={name: array.take(from_numpy(indices)) for name, array in batch.extras.items()},
        numeric_slices={name: take_rows(array) for name, array in batch.numeric_slices.items()},
    )
