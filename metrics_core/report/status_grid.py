"""The grid of groups by run, which shows where and when a bias began."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from metrics_core.records.group_table import STATUSES

MAX_SLICES = 40
_SUMMARY_ROWS = {"all": "all rows", "bucket": "worst bucket"}

type Group = Mapping[str, Any]


class StatusGrid(NamedTuple):
    rows: list[tuple[str, list[Group | None]]]
    """A name, and for each run its worst group of that name."""
    omitted_slice_count: int


def build_status_grid(groups_by_run: Sequence[Sequence[Group]]) -> StatusGrid:
    """Give each slice one row. Its classes and its failing buckets share that row's cells."""
    cells: dict[tuple[bool, str], list[Group | None]] = defaultdict(
        lambda: [None] * len(groups_by_run)
    )
    for index, groups in enumerate(groups_by_run):
        for group in groups:
            is_slice = group["kind"] not in _SUMMARY_ROWS
            row = cells[is_slice, group["slice_name"] if is_slice else _SUMMARY_ROWS[group["kind"]]]
            row[index] = max(filter(None, (row[index], group)), key=_get_severity)
    rows = [(name, row) for (is_slice, name), row in sorted(cells.items()) if not is_slice]
    slices = [(name, row) for (is_slice, name), row in cells.items() if is_slice]
    slices.sort(key=lambda item: -sum(map(_compute_sort_weight, filter(None, item[1]))))
    return StatusGrid(rows + slices[:MAX_SLICES], max(len(slices) - MAX_SLICES, 0))


def _compute_sort_weight(group: Group) -> int:
    """Return 0 up to `ok`. The cube makes one `fail` outweigh several `watch`."""
    rank = STATUSES.index(group["status"])
    return rank**3 if rank > STATUSES.index("ok") else 0


def _get_severity(group: Group) -> tuple[int, bool, float]:
    return STATUSES.index(group["status"]), group["kind"] != "slice_bucket", abs(group["bias"])
