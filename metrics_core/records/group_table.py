"""The table of groups and the names of its columns."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from metrics_core.records.batch import Array
from metrics_core.records.metrics import list_metric_names

if TYPE_CHECKING:
    import pandas as pd

Columns = Mapping[str, Array]

# kind, class, slicing ("country,device"), slice_name and bucketing hold text; slice holds a dict.
IDENTITY_COLUMNS = (
    "kind",
    "class",
    "slice",
    "slicing",
    "slice_name",
    "bucketing",
    "lower",
    "upper",
)
# With `slice_buckets`, banded slices also have `band_order`, their rank in the slicing, and
# `band_ranges`, the text of a quantile band's range.
MEAN_COLUMNS = ("rows", "weight", *list_metric_names("group"))
# The expected total Σwp, the actual total Σwy, and actual / expected.
TOTAL_COLUMNS = ("expected_total", "actual_total", "actual_to_expected")
# The column `judged` accompanies these. It is False for a group with too few rows.
_BOUNDS = ("label_low", "label_high")
# The columns that depend on the gate's options. Those after _BOUNDS exist only in a GateResult.
INTERVAL_COLUMNS = (*_BOUNDS, "probable_low", "probable_high", "significant", "row_variance")
# Only for the kinds `all` and `slice`.
ERROR_METRICS = list_metric_names("slice")
# Only for the kind `all`, and only for probabilities.
CURVE_METRICS = list_metric_names("output")
# With w the weight, y the label and r the residual (label − prediction). With `unit`, the sums
# named unit_* add up each unit's total weight (w) and total weighted residual (r) in the group.
SUM_COLUMNS = (
    *("sum_wr", "sum_wy", "sum_ww", "sum_wwy", "sum_wwr", "sum_wwrr", "sum_wr_cubed", "sum_y"),
    *("sum_wrr", "sum_wrrr", "sum_www"),
    *("units", "unit_ww", "unit_www", "unit_wr", "unit_rr", "unit_rrr", "missing_labels"),
)
# The intervals of one level hold simultaneously at the configured confidence.
KINDS_BY_LEVEL = {"all": ("all",), "buckets": ("bucket",), "slices": ("slice", "slice_bucket")}
STATUS_COLUMNS = ("status", "allowed_low", "allowed_high", "verified")

STATUSES = ("too_few", "ok", "watch", "fail")

_JSON_COLUMNS = ("kind", "slice", "bucketing", "lower", "upper", *MEAN_COLUMNS, *_BOUNDS)


def to_json_value(value: Any) -> Any:
    """Convert `value` to built-in types for strict JSON, with None for NaN and infinity."""
    if isinstance(value, Mapping):
        return {key: to_json_value(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _list_json_values(column: Array) -> list[Any]:
    values: list[Any] = column.tolist()
    is_null = ~np.isfinite(column) if column.dtype.kind == "f" else column != column
    for index in np.flatnonzero(is_null).tolist():
        values[index] = None
    return values


def _zip_records(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


class GroupTable(Mapping[str, Array]):
    """Equally long columns by name, with one row per group. NaN and None are null.

    Row order has no meaning. A table without columns is falsy: invalid input has no groups.
    """

    def __init__(self, columns: Columns | None = None) -> None:
        self._columns: dict[str, Array | Callable[[], Array]] = dict(
            columns._columns if isinstance(columns, GroupTable) else columns or {}
        )

    def __getitem__(self, name: str) -> Array:
        if callable(column := self._columns[name]):
            column = self._columns[name] = column()
        return column

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        """Return the number of columns, as a mapping does. See `row_count`."""
        return len(self._columns)

    def __or__(self, columns: Columns) -> GroupTable:
        """Return a table with `columns` added or replaced."""
        table = GroupTable(self)
        table._columns |= columns
        return table

    @property
    def row_count(self) -> int:
        return len(self["rows"]) if self else 0

    def select(self, indices: Any) -> GroupTable:
        """Return the rows at `indices`, or where a mask is true.

        A column is copied on first access, because most callers read a few of about 60.
        """
        table = GroupTable()
        table._columns = {name: partial(self._take, name, indices) for name in self}
        return table

    def _take(self, name: str, indices: Any) -> Array:
        return self[name][indices]

    def find_kinds(self, *kinds: str) -> Array:
        """Return the indices of the groups whose `kind` is one of `kinds`."""
        return np.flatnonzero(sum(self["kind"] == kind for kind in kinds) if self else [])

    def find_slices(self, columns: list[str]) -> Array:
        """Return the indices of the whole slices of the slicing by `columns`."""
        return np.flatnonzero((self["kind"] == "slice") & (self["slicing"] == ",".join(columns)))

    def find_bands(self) -> dict[str, Array]:
        """Return, per slicing with a banded column, the indices of its slices in band order."""
        if "band_order" not in self:
            return {}
        indices = np.flatnonzero((self["kind"] == "slice") & ~np.isnan(self["band_order"]))
        classes = self["class"][indices].astype(str)
        indices = indices[np.lexsort((self["band_order"][indices], classes))]
        slicings = self["slicing"][indices]
        return {slicing: indices[slicings == slicing] for slicing in dict.fromkeys(slicings)}

    def select_overall(self) -> GroupTable:
        """Return, for each group, the `all` group of its class. The columns are read-only."""
        overall = self.find_kinds("all")
        if len(overall) > 1:
            return self.select(self.overall_indices)
        shape = self.row_count
        return GroupTable({name: np.broadcast_to(self[name][overall], shape) for name in self})

    @cached_property
    def overall_indices(self) -> Array:
        """For each group, the index of the `all` group of its class."""
        overall = self.find_kinds("all")
        if len(overall) == 1:
            return np.full(self.row_count, overall[0])
        index_by_class = dict(zip(self["class"][overall], overall, strict=True))
        return np.fromiter(map(index_by_class.__getitem__, self["class"]), np.intp)

    def sort_by_severity(self, indices: Array) -> Array:
        """Order `indices` by status, then by bias in interval widths, so that noise ranks last."""
        groups = self.select(indices)
        bias = groups["bias"]
        bound = np.where(bias > 0, groups["label_high"], groups["label_low"])
        with np.errstate(all="ignore"):
            significance = np.nan_to_num(np.abs(bias / (bound - groups["mean_label"])))
        if "status" in self:
            rank = sum(i * (groups["status"] == status) for i, status in enumerate(STATUSES))
        else:
            rank = groups["judged"]
        return indices[np.lexsort((-significance, -np.asarray(rank, int)))]

    def to_records(self) -> list[dict[str, Any]]:
        """Return a dict of all columns for each group."""
        return _zip_records({name: column.tolist() for name, column in self.items()})

    def to_json_records(self) -> list[dict[str, Any]]:
        """Return the documented `groups` of the JSON output."""
        if not self.row_count:
            return []
        names = [*_JSON_COLUMNS, *(["class"] if self["class"][0] is not None else [])]
        names += [name for name in ("band_ranges", *STATUS_COLUMNS) if name in self]
        groups = self._list_json_objects(names, slice(None))
        for indices, metrics in (
            (self.find_kinds("all", "slice"), TOTAL_COLUMNS + ERROR_METRICS),
            (self.find_kinds("all"), CURVE_METRICS),
        ):
            objects = self._list_json_objects([name for name in metrics if name in self], indices)
            for index, values in zip(indices.tolist(), objects, strict=False):
                groups[index] |= values
        return groups

    def _list_json_objects(self, names: list[str], indices: Any) -> list[dict[str, Any]]:
        return _zip_records({name: _list_json_values(self[name][indices]) for name in names})

    def iter_json_chunks(self, chunk_size: int = 10_000) -> Iterator[list[dict[str, Any]]]:
        """Yield `to_json_records()` in consecutive lists, so that memory does not grow."""
        for start in range(0, self.row_count, chunk_size):
            yield self.select(slice(start, start + chunk_size)).to_json_records()

    def to_frame(self, copy: bool = True) -> pd.DataFrame:
        import pandas as pd

        names = [*IDENTITY_COLUMNS, *MEAN_COLUMNS, *_BOUNDS]
        return pd.DataFrame(dict(self), columns=None if self else names, copy=copy)
