"""A stored run with its groups, and the keys that match groups between runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial

import numpy as np

from metrics_core.config import Config
from metrics_core.config.buckets import BucketSpec
from metrics_core.records.batch import Array
from metrics_core.records.gate_result import HistoryEntry
from metrics_core.records.group_table import SUM_COLUMNS, GroupTable
from metrics_core.records.measurement import DatasetStatistics, Measurement
from metrics_core.records.period import Period, get_period, get_start

TRACKED_KINDS = ("all", "bucket", "slice")
_DESCRIPTIVE_COLUMNS = ("kind", "class", "slice_name", "bucketing", "lower", "upper")
TRACKED_COLUMNS = (
    *("rows", "weight", "mean_prediction", "mean_label", "bias"),
    *("label_variance", "residual_variance", *SUM_COLUMNS),
)


def compute_group_keys(measurement: Measurement) -> Array:
    """Return for each group a key that identifies it in any run, or None for a slice bucket.

    A bucket with fixed edges is identified by its edges, and any other bucket by its rank.
    """
    table = measurement.table
    keys = np.full(table.row_count, None, object)
    if not table:
        return keys
    indices = table.find_kinds("all", "slice")
    keys[indices] = [
        ascii((class_name, *sorted(selector.items())))
        for class_name, selector in zip(
            table["class"][indices], table["slice"][indices], strict=True
        )
    ]
    indices = table.find_kinds("bucket")
    indices_by_bucketing: dict[tuple[str | None, str], list[int]] = {}
    for index in indices[np.argsort(table["upper"][indices], kind="stable")]:
        bucketing = table["class"][index], table["bucketing"][index]
        indices_by_bucketing.setdefault(bucketing, []).append(index)
    for (class_name, name), bucket_indices in indices_by_bucketing.items():
        spec, uppers = BucketSpec.parse(name), table["upper"][bucket_indices]
        if spec.method == "edges":
            numbers = np.searchsorted(spec.edges, uppers)
        elif spec.method == "linear" and measurement.family.is_probability:
            numbers = np.rint(uppers * spec.size).astype(int) - 1
        else:
            numbers = np.arange(len(uppers))
        keys[bucket_indices] = [ascii((class_name, name, number)) for number in numbers.tolist()]
    return keys


def select_tracked_groups(measurement: Measurement) -> GroupTable:
    """Return the groups of `TRACKED_KINDS` with their `key` and the columns that runs compare."""
    if not measurement.table:
        return GroupTable()
    indices = measurement.table.find_kinds(*TRACKED_KINDS)
    groups = measurement.table.select(indices)
    names = (*_DESCRIPTIVE_COLUMNS, *TRACKED_COLUMNS)
    columns = {name: groups[name] for name in names if name in groups}
    return GroupTable({"key": compute_group_keys(measurement)[indices], **columns})


def align_groups(tracked_groups: GroupTable, keys: Array) -> GroupTable:
    """Return `TRACKED_COLUMNS` with one row per key, and NaN where there is no such group.

    `keys` is `compute_group_keys` of another run, or a selection from it.
    """
    index_by_key = {key: index for index, key in enumerate(tracked_groups.get("key", ()))}
    indices = np.array([index_by_key.get(key, -1) for key in keys], np.intp)

    def take(name: str) -> Array:
        if name not in tracked_groups:
            return np.full(len(indices), np.nan)
        # Index -1 selects the appended NaN.
        return np.append(tracked_groups[name], np.nan)[indices]

    return GroupTable({name: partial(take, name) for name in TRACKED_COLUMNS})  # type: ignore[misc]


@dataclass(frozen=True, kw_only=True)
class EarlierRun(HistoryEntry):
    """A history entry whose configuration and groups are loaded on first access."""

    load_measurement: Callable[[], Measurement | None] = field(repr=False, compare=False)
    """Returns the measurement without its tables, or None if it is corrupt or absent."""
    load_table: Callable[[], GroupTable] = field(repr=False, compare=False)

    @cached_property
    def measurement(self) -> Measurement | None:
        return self.load_measurement()

    @property
    def config(self) -> Config | None:
        return self.measurement.config if self.measurement else None

    @property
    def statistics(self) -> DatasetStatistics | None:
        return self.measurement.statistics if self.measurement else None

    @property
    def period(self) -> Period | None:
        return get_period(self.measurement) if self.measurement else None

    @property
    def start(self) -> datetime:
        return get_start(self.period, self.as_of)

    @cached_property
    def table(self) -> GroupTable:
        """The result of `select_tracked_groups`. Empty for invalid input or a corrupt record."""
        return self.load_table()

    def align_groups(self, keys: Array) -> GroupTable:
        return align_groups(self.table, keys)
