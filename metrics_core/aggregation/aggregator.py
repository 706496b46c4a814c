"""The second phase: sums for every bin, and for every bin of every slice."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from metrics_core.aggregation.baseline import PairedSums
from metrics_core.aggregation.extremes import LabelExtremes
from metrics_core.aggregation.group_keys import CompositeEncoder, CompositeKey, SliceValue, Slicing
from metrics_core.aggregation.grouped_sum import sum_terms
from metrics_core.aggregation.kernel import BinIndex, CompositeTable, KernelSums, accumulate_batch
from metrics_core.aggregation.moments import ShiftedMoments, is_variance_accurate
from metrics_core.aggregation.slice_sums import SliceSums, check_group_count
from metrics_core.aggregation.statistics import MEAN_SUMS, add_aliases, get_statistics
from metrics_core.aggregation.unit_sums import add_units, complete_partial_units
from metrics_core.records.batch import Array, RowBatch
from metrics_core.tasks.base import Task
from metrics_core.tasks.families import Family

_MAX_PENDING_KEYS = 1 << 19


class GroupAggregator:
    """The state of all outputs. Only the first `class_count` outputs are sliced."""

    def __init__(
        self, task: Task, indexes: list[BinIndex], class_count: int, slicings: list[list[str]]
    ) -> None:
        # The slicing without columns has one slice: all rows.
        self._task, self._slicings = task, [[], *slicings]
        self.outputs = [
            OutputAggregator(index, self._slicings if number < class_count else [[]], task.family)
            for number, index in enumerate(indexes)
        ]
        self._class_count = class_count
        self._encoder = CompositeEncoder(
            len(self._slicings),
            max(index.bucket_bins.count for index in indexes),
            max(index.slice_bins.count for index in indexes),
        )
        self.paired_sums = PairedSums()
        self.joint_loss = 0.0
        self.unlabelled_prediction_sum = 0.0

    def add(self, batch: RowBatch) -> None:
        if batch.unlabelled is not None:
            self._add_unlabelled(batch.unlabelled)
        if batch.unpredicted is not None:
            for table in self.outputs[0].tables:
                table.add_missing("prediction", batch.unpredicted)
        if not len(batch):
            return
        slicings = [Slicing.from_batch(batch, columns) for columns in self._slicings]
        composite_codes = self._encoder.encode_rows(slicings, len(batch))
        for output, pair in zip(self.outputs, self._task.get_outputs(batch), strict=True):
            output.add(*pair, batch, slicings, composite_codes)
            if output.pending_key_count * len(self.outputs) > _MAX_PENDING_KEYS:
                output.flush()
            self._check_group_count()
        if batch.baseline is not None:
            self.paired_sums.add(batch)
        self.joint_loss += self._task.sum_joint_loss(batch)

    def merge(self, other: Self) -> None:
        for output, other_output in zip(self.outputs, other.outputs, strict=True):
            output.merge(other_output)
        self.paired_sums.merge(other.paired_sums)
        self.joint_loss += other.joint_loss
        self.unlabelled_prediction_sum += other.unlabelled_prediction_sum
        self._check_group_count()

    def complete(self) -> None:
        """Add the pending sums and the units that span batches. Call once, after the last merge."""
        self.paired_sums.complete_units()
        for output in self.outputs:
            output.flush()
            for table in output.tables:
                complete_partial_units(table)
        self._check_group_count()

    def _add_unlabelled(self, batch: RowBatch) -> None:
        predictions = self._task.get_output_predictions(batch)
        self.unlabelled_prediction_sum += predictions[0].sum()
        for output, values in zip(self.outputs[: self._class_count], predictions, strict=False):
            output.add_unlabelled(values, batch.weights)
        for table in self.outputs[0].tables:
            table.add_missing("label", batch)

    def _check_group_count(self) -> None:
        tables = [table for output in self.outputs for table in output.tables]
        check_group_count(sum(len(table.bin_sums.keys) for table in tables), tables)


class OutputAggregator:
    def __init__(self, index: BinIndex, slicings: list[list[str]], family: Family) -> None:
        self.index, self.binning = index, index.binning
        self.family, self.statistics = family, get_statistics(family)
        bin_count = len(self.binning.bin_boundaries) + 1
        self.bin_sums = np.zeros((bin_count, len(MEAN_SUMS)))
        bucket_counts = (len(buckets.uppers) for buckets in self.binning.buckets.values())
        key_stride = max(index.bucket_bins.count, *bucket_counts)
        self.tables = [SliceSums(columns, key_stride) for columns in slicings]
        self.unlabelled_sums: Array | float = 0.0
        """Once there is an unlabelled row: the row count, Σw and Σwp of such rows, per bin."""
        self.label_sum = 0.0
        """Unweighted. Only for probabilities."""
        self.extremes = LabelExtremes()
        """Only for real-valued labels."""
        self._pending: KernelSums | None = None
        """The sums of the latest batches that have one layout, not yet added to `tables`."""
        self._pending_label_sums: dict[int, Array] = {}
        """For a pending table, by its index: Σw, Σwy and Σwy² of each code."""

    @property
    def pending_key_count(self) -> int:
        return sum(table.size for table in self._pending.tables) if self._pending else 0

    def add(
        self,
        predictions: Array,
        labels: Array,
        batch: RowBatch,
        slicings: list[Slicing],
        composite_codes: list[tuple[CompositeKey, Array]],
    ) -> None:
        if len(self.tables) < len(slicings):
            composite_codes = [(CompositeKey({0: [()]}), np.zeros(len(batch), np.int32))]
        sums = accumulate_batch(
            self.index, self.statistics, predictions, labels, batch.weights, composite_codes
        )
        if self._pending and self._pending.has_layout(sums):
            self._pending.add(sums)
        else:
            self.flush()
            self._pending = sums
        if not self.family.is_probability:
            for number, (_, codes) in enumerate(composite_codes):
                self._add_label_sums(number, sums.tables[number], codes, labels, batch.weights)
            self.extremes.add(labels, batch.weights)
        elif labels.dtype.kind == "f":
            self.label_sum += float(labels.sum())
        else:
            self.label_sum += int(np.count_nonzero(labels))
        if batch.units is not None:
            add_units(self.tables, slicings, self.index, predictions, labels, batch)

    def flush(self) -> None:
        """Move the pending sums into `bin_sums` and `tables`."""
        if self._pending is None:
            return
        (is_split, fine_table, tables), self._pending = self._pending, None
        self.bin_sums += self.statistics.expand_sums(fine_table.sums, MEAN_SUMS, is_split)
        for source in tables:
            sums = source.get_nonempty_sums(self.statistics)
            for number, values, codes in source.key.split(sums.codes):
                table, target_bins = self.tables[number], self.index.get_coarse_bins(number > 0)
                bins = target_bins.map_bins(source.bins.boundaries)[sums.bins]
                table.bin_sums.add(table.get_keys(values, codes, bins), sums.sums)
        while self._pending_label_sums:
            table_index, label_sums = self._pending_label_sums.popitem()
            key = tables[table_index].key
            for number, values, codes, raw_sums in _split_label_sums(key, label_sums):
                moments = ShiftedMoments.from_raw_sums(*raw_sums)
                self.tables[number].add_label_moments(values, codes, moments)

    def add_unlabelled(self, predictions: Array, weights: Array | None) -> None:
        bins = self.index.general_lookup.find_bins(predictions)
        terms = [(None, None), (weights, None), (weights, predictions)]
        self.unlabelled_sums += np.column_stack(list(sum_terms(bins, len(self.bin_sums), terms)))

    def merge(self, other: Self) -> None:
        other.flush()
        self.bin_sums += other.bin_sums
        self.unlabelled_sums += other.unlabelled_sums
        self.label_sum += other.label_sum
        self.extremes.merge(other.extremes)
        for table, other_table in zip(self.tables, other.tables, strict=True):
            table.merge(other_table)

    def _add_label_sums(
        self, number: int, table: CompositeTable, codes: Array, labels: Array, weights: Array | None
    ) -> None:
        """Use the kernel's sums where they give accurate variances, else read the labels again."""
        key, columns = table.key, add_aliases(table.sums)
        sums = table.sum_over_bins([columns[name] for name in ("w", "wy", "wyy")])
        if all(is_variance_accurate(*each) for *_, each in _split_label_sums(key, sums)):
            self._pending_label_sums[number] = self._pending_label_sums.get(number, 0) + sums
            return
        rows = ShiftedMoments(labels, np.ones(len(labels)) if weights is None else weights)
        moments = rows.merge_groups(codes.astype(np.intp), key.size)
        nonempty = np.flatnonzero(moments.weight)
        for index, values, slice_codes in key.split(nonempty):
            self.tables[index].add_label_moments(values, slice_codes, moments.take(nonempty))


def _split_label_sums(
    key: CompositeKey, sums: Array
) -> Iterator[tuple[int, list[SliceValue], Array, Array]]:
    """Yield each member's index, its slices, the codes of those with rows, and their `sums`."""
    cube = sums.reshape(len(sums), *map(len, key.members.values()))
    axes = range(1, cube.ndim)
    for axis, (number, values) in zip(axes, key.members.items(), strict=True):
        totals = cube.sum(axis=tuple(other for other in axes if other != axis))
        codes = np.flatnonzero(totals[0])
        yield number, values, codes, totals[:, codes]
