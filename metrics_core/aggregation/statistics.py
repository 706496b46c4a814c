"""The terms that each row adds to the sums of its groups.

In the names, w is the weight, p the prediction, y the label and r = y − p.
"""

from abc import ABC, abstractmethod

import numpy as np

from metrics_core.aggregation.grouped_sum import Term
from metrics_core.records.batch import Array
from metrics_core.tasks.families import BINOMIAL, GAUSSIAN, Family, compute_clipped_log

Columns = dict[str, Array]

MEAN_SUMS = ("rows", "w", "wp", "wy")
"""The sums that give the means. Fine bins need no others."""

_UNWEIGHTED_ALIASES = dict.fromkeys(("w", "ww", "www"), "rows") | {
    "wwr": "wr",
    "wwrr": "wrr",
    "wr_cubed": "wrrr",
}
"""With w = 1, these sums equal others."""


class SufficientStatistics(ABC):
    names: tuple[str, ...]
    """The columns of a matrix of sums, starting with `MEAN_SUMS`."""

    def is_split_by_label(self, labels: Array) -> bool:
        """Return whether negatives and positives are summed separately, under adjacent keys."""
        return False

    @abstractmethod
    def compute_terms(self, p: Array, y: Array, w: Array | None) -> dict[str, Term]:
        """Return the terms from whose sums `expand_sums` recovers all of `names`."""

    def expand_sums(self, sums: Columns, names: tuple[str, ...], is_split: bool) -> Array:
        """Return the matrix of `names`, from the sums of the terms."""
        columns = add_aliases(sums)
        if is_split:
            columns = _merge_labels(columns)
        return np.column_stack([columns[name] for name in names])

    def to_columns(self, sums: Array) -> Columns:
        """Return the columns of `sums` by name, adding `wr` if it is not among them."""
        columns = dict(zip(self.names, sums.T, strict=False))
        return {"wr": columns["wy"] - columns["wp"]} | columns


class GaussianStatistics(SufficientStatistics):
    names = (
        *("rows", "w", "wp", "wy", "wr", "wyy", "w_abs_r", "wrr", "wrrr"),
        *("ww", "www", "wwr", "wwrr", "wr_cubed"),
    )

    def compute_terms(self, p: Array, y: Array, w: Array | None) -> dict[str, Term]:
        r = y - p
        wr, wy = (r, y) if w is None else (w * r, w * y)
        terms: dict[str, Term] = {
            "rows": (None, None),
            "wp": (w, p),
            # Σwy − Σwp would cancel for large values, and Σwy − Σwr for a few huge labels.
            "wr": (w, r),
            "wy": (w, y),
            "wyy": (wy, y),
            "w_abs_r": (w, np.abs(r)),
            "wrr": (wr, r),
            "wrrr": (wr, r * r),
        }
        if w is not None:
            terms |= {"w": (w, None), "ww": (w, w), "www": (w, w * w), "wwr": (w, wr)}
            terms |= {"wwrr": (wr, wr), "wr_cubed": (wr, wr * wr)}
        return terms


class BinomialStatistics(SufficientStatistics):
    names = ("rows", "w", "wp", "wy", "ww", "wwy", "w_abs_r", "wrr", "w_log", "wyy", "wwrr")

    def is_split_by_label(self, labels: Array) -> bool:
        """For labels of 0 and 1, the split yields every sum that contains y."""
        return labels.dtype.kind != "f"

    def compute_terms(self, p: Array, y: Array, w: Array | None) -> dict[str, Term]:
        is_split = self.is_split_by_label(y)
        y = y.astype(np.float64, copy=False)
        r = y - p
        wr = r if w is None else w * r
        terms: dict[str, Term] = {"rows": (None, None), "wp": (w, p), "wrr": (wr, r)}
        if w is not None:
            terms |= {"w": (w, None), "ww": (w, w), "wwrr": (wr, wr)}
        if is_split:
            # |y − 1 + p| is the predicted probability of the label. `y` is a copy.
            y -= 1
            y += p
            log_likelihood = compute_clipped_log(np.abs(y, out=y), out=y)
        else:
            log_likelihood = y * compute_clipped_log(p) + (1 - y) * compute_clipped_log(1 - p)
            wy = y if w is None else w * y
            terms |= {"wy": (w, y), "wwy": (w, wy), "wyy": (wy, y), "w_abs_r": (w, np.abs(r))}
        return terms | {"w_log": (w, log_likelihood)}


def add_aliases(sums: Columns) -> Columns:
    """Add the sums that have no term in unweighted rows."""
    return {alias: sums[name] for alias, name in _UNWEIGHTED_ALIASES.items() if name in sums} | sums


def _merge_labels(split: Columns) -> Columns:
    """Combine the sums of negatives, at even indices, with those of positives."""
    total = {name: column[0::2] + column[1::2] for name, column in split.items()}
    total["wy"] = total["wyy"] = split["w"][1::2]
    if "ww" in split:
        total["wwy"] = split["ww"][1::2]
    total["w_abs_r"] = split["wp"][0::2] + (total["wy"] - split["wp"][1::2])
    return total


_STATISTICS_BY_FAMILY = {BINOMIAL.name: BinomialStatistics(), GAUSSIAN.name: GaussianStatistics()}


def get_statistics(family: Family) -> SufficientStatistics:
    return _STATISTICS_BY_FAMILY[family.name]
