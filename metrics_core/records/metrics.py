"""The registry of metrics. Each field of `Metrics` is the whole definition of one metric.

A `formula` reads a group's sums by name. With w the weight, p the prediction, y the label and
r = y − p, `wrr` is Σw·r². `aggregation.statistics` lists the sums.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from metrics_core.records.batch import Array

if TYPE_CHECKING:
    from metrics_core.tasks.families import Family

Sums = Mapping[str, Array]
Scope = Literal["group", "slice", "output", "run"]

_CONSTANT_LABELS = "all labels are equal"
_SINGLE_CLASS = "only one class occurs"
_NO_FIT = "the predictions are all equal, or a threshold separates the labels, or all are equal"


class Record:
    """A record whose fields can be read as attributes or by name."""

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


@dataclass(frozen=True)
class MetricDefinition:
    scope: Scope
    """The groups that have the metric: every group, all rows and whole slices, only the `all`
    group of each output, or no group but the run."""
    description: str
    formula: Callable[[Sums], Array] | None = None
    """None if the metric needs ordered predictions (`metrics.calibration`) or comes from a task."""
    family: str | None = None
    """The name of the only family that has the metric."""
    reported_family: str | None = None
    """The name of the only family whose reports list the metric."""
    across_classes: Literal["sum", "mean", "top_label", "per_class"] | None = None
    """How a multiclass run combines the metric. With `per_class`, it is reported as undefined."""
    null_reason: str = "it overflows"
    max_value: float | None = None
    error_metric: str | None = None
    """The metric that bounds this one's approximation error."""

    def applies_to(self, family: Family) -> bool:
        return self.family in (None, family.name)


def _define_metric(*arguments: Any, **keywords: Any) -> Any:
    return field(default=None, metadata={"definition": MetricDefinition(*arguments, **keywords)})


def _define_error_metric(
    description: str, formula: Callable[[Sums], Array], **keywords: Any
) -> Any:
    return _define_metric("slice", description, formula, reported_family="gaussian", **keywords)


def _define_curve_metric(description: str, **keywords: Any) -> Any:
    return _define_metric("output", description, family="binomial", **keywords)


def divide_where_positive(numerator: Array, denominator: Array) -> Array:
    """Return the quotient, or NaN where `denominator` is not positive."""
    quotient = np.full(len(numerator), np.nan)
    with np.errstate(over="ignore"):
        return np.divide(numerator, denominator, out=quotient, where=denominator > 0)


def _compute_bias(sums: Sums) -> Array:
    # Subtracting from 0.0 avoids a negative zero.
    return 0.0 - sums["wr"] / sums["w"]


def _compute_mse(sums: Sums) -> Array:
    return sums["wrr"] / sums["w"]


def _compute_residual_variance(sums: Sums) -> Array:
    return np.maximum(_compute_mse(sums) - _compute_bias(sums) ** 2, 0)


@dataclass(frozen=True)
class Metrics(Record):
    """The metrics of all rows, in report order. `Measurement.null_reasons` explains a None."""

    mean_prediction: float | None = _define_metric(
        "group", "", lambda sums: sums["wp"] / sums["w"], across_classes="per_class"
    )
    mean_label: float | None = _define_metric(
        "group", "", lambda sums: sums["wy"] / sums["w"], across_classes="per_class"
    )
    bias: float | None = _define_metric(
        "group", "mean prediction − mean label", _compute_bias, across_classes="per_class"
    )
    relative_bias: float | None = _define_metric(
        "group",
        "bias / |mean label|",
        lambda sums: divide_where_positive(_compute_bias(sums), np.abs(sums["wy"] / sums["w"])),
        across_classes="per_class",
        null_reason="the mean label is 0",
    )
    accuracy: float | None = _define_metric(
        "run", "how often the most probable class is the label", max_value=1
    )
    top_label_bias: float | None = _define_metric("run", "mean top probability − accuracy")
    mae: float | None = _define_error_metric(
        "mean absolute error", lambda sums: sums["w_abs_r"] / sums["w"]
    )
    rmse: float | None = _define_error_metric(
        "root mean squared error", lambda sums: np.sqrt(_compute_mse(sums))
    )
    mse: float | None = _define_error_metric("mean squared error", _compute_mse)
    sse: float | None = _define_error_metric("sum of squared errors", lambda sums: sums["wrr"])
    r2: float | None = _define_error_metric(
        "1 − mse / label_variance",
        lambda sums: 1 - divide_where_positive(_compute_mse(sums), sums["label_variance"]),
        null_reason=_CONSTANT_LABELS,
        max_value=1,
    )
    explained_variance: float | None = _define_error_metric(
        "r2 as if the bias were 0",
        lambda sums: (
            1 - divide_where_positive(_compute_residual_variance(sums), sums["label_variance"])
        ),
        null_reason=_CONSTANT_LABELS,
        max_value=1,
    )
    label_variance: float | None = _define_error_metric(
        "the mse of always predicting the mean label", lambda sums: sums["label_variance"]
    )
    residual_variance: float | None = _define_error_metric(
        "mse − bias²; a residual is label − prediction", _compute_residual_variance
    )
    log_loss: float | None = _define_metric(
        "slice", "0 is best", lambda sums: -sums["w_log"] / sums["w"], family="binomial"
    )
    ece: float | None = _define_curve_metric(
        "mean |bias| over ten equal-width buckets", across_classes="top_label", max_value=1
    )
    auc: float | None = _define_curve_metric(
        "ranking: 1 is best, 0.5 is chance",
        across_classes="mean",
        null_reason=_SINGLE_CLASS,
        max_value=1,
        error_metric="auc_error",
    )
    auc_error: float | None = _define_curve_metric(
        "a bound on the approximation error of auc",
        across_classes="mean",
        null_reason=_SINGLE_CLASS,
    )
    calibration_slope: float | None = _define_curve_metric(
        "1 is best; above 1 underconfident, below 1 overconfident", null_reason=_NO_FIT
    )
    calibration_intercept: float | None = _define_curve_metric(
        "in log-odds; 0 is best", null_reason=_NO_FIT
    )
    brier: float | None = _define_metric(
        "slice",
        "mean squared error; 0 is best",
        _compute_mse,
        family="binomial",
        across_classes="sum",
    )
    mcb: float | None = _define_curve_metric(
        "miscalibration: brier = mcb − dsc + unc", across_classes="sum", error_metric="dsc_error"
    )
    dsc: float | None = _define_curve_metric(
        "discrimination: what the predictions know; 0 is nothing",
        across_classes="sum",
        error_metric="dsc_error",
    )
    dsc_error: float | None = _define_curve_metric(
        "a bound on the approximation error of dsc and mcb", across_classes="sum"
    )
    unc: float | None = _define_curve_metric(
        "uncertainty: the brier of always predicting the mean label", across_classes="sum"
    )


METRICS: dict[str, MetricDefinition] = {
    each.name: each.metadata["definition"] for each in fields(Metrics)
}


def get_summary_means(metrics: Metrics | Mapping[str, Any]) -> tuple[float | None, float | None]:
    """Return the predicted and the observed mean. For classes, those of the most probable one."""
    if (top_label_bias := metrics["top_label_bias"]) is not None:
        return metrics["accuracy"] + top_label_bias, metrics["accuracy"]
    return metrics["mean_prediction"], metrics["mean_label"]


def list_metric_names(scope: Scope) -> tuple[str, ...]:
    return tuple(name for name, metric in METRICS.items() if metric.scope == scope)


def compute_metrics(scope: Scope, sums: Sums, family: Family) -> dict[str, Array]:
    """Evaluate the formula of each metric in `scope` that `family` has."""
    return {
        name: metric.formula(sums)
        for name, metric in METRICS.items()
        if metric.scope == scope and metric.formula and metric.applies_to(family)
    }


def list_reported_metrics(family: Family) -> dict[str, MetricDefinition]:
    """Return the metrics that a report lists. An error bound is shown beside its metric."""
    error_metrics = {metric.error_metric for metric in METRICS.values()}
    return {
        name: metric
        for name, metric in METRICS.items()
        if metric.reported_family in (None, family.name) and name not in error_metrics
    }
