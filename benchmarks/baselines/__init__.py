"""The definition of the job that the baselines compute, and the arithmetic that they share.

The main job computes the error metrics of all rows, and the bias of 10 linear buckets, of 20 exact
quantile buckets, of each slice, and of each quantile bucket within a slice. The baselines neither
validate rows nor compute intervals, and they know the schema in advance. Each module imports only
its own library, so that a whole process can be timed.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

QUANTILE_LEVELS = np.arange(1, 20) / 20
LINEAR_BUCKET_COUNT = 10
MIN_PROBABILITY = float(np.finfo(np.float64).eps)
# Up to this many slice columns, one joint aggregation is faster than one for each column.
MAX_JOINT_SLICE_COLUMNS = 2

type Options = Mapping[str, Any]
# Metrics by name, and biases by group, such as "country=c1,quantile=3".
type Results = dict[str, float]
# The inner edges of the quantile buckets and of the linear buckets.
type Edges = tuple[list[float], list[float]]


@dataclass(frozen=True)
class Job:
    source: Any
    options: Options
    """The keyword arguments of `evaluate`, except `buckets`."""
    file_format: str = "parquet"
    has_null_labels: bool = False
    frame_dtype: str | None = None
    """If set, the worker loads `source` into a pandas frame whose slice columns have this dtype."""

    @property
    def classes(self) -> list[str]:
        return self.options["prediction_column"] if self.options["task"] == "multiclass" else []

    @property
    def prediction_columns(self) -> list[str]:
        return self.classes or ["prediction"]

    @property
    def column_paths(self) -> dict[str, list[str]]:
        """The path of each column that the job reads, by the column's name in the baselines."""
        options = self.options
        names = {name: name for name in self.classes} or {
            "prediction": options.get("prediction_column", "prediction")
        }
        names |= {"label": options.get("label_column", "label"), "weight": options["weight_column"]}
        names |= {name: name for name in (*options["slices"], *options.get("scan", ()))}
        names["unit"] = options.get("unit")
        return {name: path.split(".") for name, path in names.items() if path}

    @property
    def groupings(self) -> list[list[str]]:
        """The key columns of each kind of group."""
        slices = self.options["slices"]
        slice_groupings = [keys for name in slices for keys in ([name], [name, "quantile"])]
        return [[], ["linear"], ["quantile"], *slice_groupings]

    @property
    def scanned_pairs(self) -> list[tuple[str, str]]:
        return list(combinations(sorted([*self.options["scan"], *self.options["slices"]]), 2))

    @property
    def should_materialize(self) -> bool:
        """Whether the rows cost more to produce for a second pass than to keep in memory."""
        return self.file_format in ("csv", "jsonl") or "label_source" in self.options

    def get_file_pattern(self) -> str:
        is_file = self.source.removesuffix(".gz").endswith(f".{self.file_format}")
        return self.source if is_file else f"{self.source}/*.{self.file_format}"


def compute_quantiles(values: np.ndarray, levels: np.ndarray) -> list[float]:
    """Sort `values` in place, and return their interpolated quantiles."""
    # NumPy's vectorized sort is faster than a 19-way partition or either engine's exact quantiles.
    values.sort()
    ranks = levels * (len(values) - 1)
    lower, upper = values[np.floor(ranks).astype(int)], values[np.ceil(ranks).astype(int)]
    return (lower + (upper - lower) * (ranks % 1)).tolist()


def compute_edges(predictions: np.ndarray, task: str) -> Edges:
    """Sort `predictions` in place, and return the edges of their buckets."""
    quantile_edges = compute_quantiles(predictions, QUANTILE_LEVELS)
    minimum, maximum = predictions[[0, -1]] if task == "regression" else (0, 1)
    fractions = np.arange(1, LINEAR_BUCKET_COUNT) / LINEAR_BUCKET_COUNT
    return quantile_edges, (minimum + (maximum - minimum) * fractions).tolist()


def compute_all_edges(
    job: Job, columns: Mapping[str, np.ndarray]
) -> tuple[dict[str, Edges], dict[str, list[float]]]:
    """Return the edges of each prediction column, and of each column of `slice_buckets`."""
    with ThreadPoolExecutor() as pool:
        futures = {
            name: pool.submit(compute_edges, columns[name], job.options["task"])
            for name in job.prediction_columns
        }
        band_edges = {}
        for name, specification in job.options.get("slice_buckets", {}).items():
            band_count = int(specification.removeprefix("quantile:"))
            band_edges[name] = compute_quantiles(
                columns[name], np.arange(1, band_count) / band_count
            )
    return {name: future.result() for name, future in futures.items()}, band_edges


def format_group(items: Iterable[Sequence[Any]]) -> str:
    """Return the key in `Results` of the group with these (column, value) pairs."""
    return ",".join(f"{column}={value}" for column, value in items) or "bias"


def compute_biases(cells: Iterable[Sequence[Any]]) -> Results:
    """Roll up (column, value, quantile bucket, weight, weighted error) into each group's bias.

    The linear bucket is given as the column "linear".
    """
    sums: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for column, value, quantile, weight, error in cells:
        name = f"{column}={value}"
        if column == "linear":
            groups = [name, f"quantile={quantile}", "bias"]
        else:
            groups = [name, f"{name},quantile={quantile}"]
        for group in groups:
            sums[group][0] += weight
            sums[group][1] += error
    return {group: error / weight for group, (weight, error) in sums.items()}


def compute_metrics(totals: Mapping[str, float]) -> Results:
    """Return the error metrics from the weighted sums of all rows."""
    means = {name: total / totals["weight"] for name, total in totals.items()}
    mse, metrics = means["squared_error"], {}
    if "log_likelihood" in means:
        metrics |= {"brier": mse, "log_loss": -means["log_likelihood"]}
    if "absolute_error" in means:
        # A 0/1 label equals its square.
        label_variance = means.get("squared_label", means["label"]) - means["label"] ** 2
        metrics |= {
            "mae": means["absolute_error"],
            "rmse": mse**0.5,
            "r2": 1 - mse / label_variance,
            "explained_variance": 1 - (mse - means["error"] ** 2) / label_variance,
        }
    return metrics


def merge_class_results(results_by_class: Mapping[str, Results]) -> Results:
    """Sum `brier` and `log_loss` over the classes, and prefix each group with its class."""
    merged = {"brier": 0.0, "log_loss": 0.0}
    for name, results in results_by_class.items():
        for key, value in results.items():
            if key in ("brier", "log_loss"):
                merged[key] += value
            else:
                merged[f"class={name}:{key}"] = value
    return merged


def compute_unit_variances(keys: Sequence[str], rows: Iterable[Sequence[Any]]) -> Results:
    """Return the cluster-robust variance of each group's summed error.

    Its root over ΣW is the standard error of the bias, which would be too small to compare.
    A row has the values of `keys`, then ΣW, ΣE, ΣW², ΣWE and ΣE² over the group's units, where W is
    a unit's weight and E its weighted error.
    """
    results = {}
    for *values, w, e, ww, we, ee in rows:
        bias, group = e / w, format_group(zip(keys, values, strict=True))
        results[f"variance:{group}"] = ee - 2 * bias * we + bias**2 * ww
    return results


def find_worst_segment(cells: Mapping[tuple[str, str], Iterable[Sequence[Any]]]) -> Results:
    """Return the bias of the most significant segment of one or two columns.

    `cells` has (first value, second value, weight, weighted error) for each pair of columns.
    """
    sums: defaultdict[tuple, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for pair, rows in cells.items():
        for first, second, weight, error in rows:
            items = (pair[0], first), (pair[1], second)
            for segment in (items, items[:1], items[1:]):
                sums[pair, segment][0] += weight
                sums[pair, segment][1] += error
    (_, segment), (weight, error) = max(sums.items(), key=lambda item: item[1][1] ** 2 / item[1][0])
    return {f"scan:{format_group(segment)}": error / weight}
