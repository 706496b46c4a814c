"""Small tables with countable answers, seeded larger ones, and results for the report's tests."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd

from metrics_core.api.evaluation import measure, resolve_config
from metrics_core.api.gating import evaluate_gate
from metrics_core.records.earlier_run import EarlierRun, select_tracked_groups


def judge_rows(frame, **options):
    """Return the gate's result for `frame`, without a store."""
    config = resolve_config(frame, None, {"model": "spam", "model_version": "42"} | options)
    return evaluate_gate(measure(config), config)


def make_counted_rows(*blocks):
    """Return rows from (device, prediction, row_count, positive_count) blocks."""
    frames = [
        pd.DataFrame(
            {"device": device, "prediction": prediction, "label": np.arange(rows) < positive_count}
        )
        for device, prediction, rows, positive_count in blocks
    ]
    return pd.concat(frames, ignore_index=True)


def make_binary_rows(row_count=20_000, slope=1.0, shift=0.0, intercept=-1.5, seed=0):
    """Return rows whose predictions are off by `slope` and `shift` in log-odds."""
    rng = np.random.default_rng(seed)
    score = rng.normal(0, 1.2, row_count)
    return pd.DataFrame(
        {
            "prediction": 1 / (1 + np.exp(-(intercept + score / slope + shift))),
            "label": rng.random(row_count) < 1 / (1 + np.exp(-(intercept + score))),
            "device": rng.choice(["android", "ios", "web"], row_count),
        }
    )


def make_regression_rows(row_count=5_000, shift=0.0):
    rng = np.random.default_rng(0)
    mean = rng.normal(100, 20, row_count)
    return pd.DataFrame({"prediction": mean + shift, "label": mean + rng.normal(0, 10, row_count)})


def judge_multiclass_rows(names, rows=6_000, last_class_factor=1.0, **options):
    """Return a result in which the last class's odds are `last_class_factor` times too high."""
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.ones(len(names)), rows)
    labels = (rng.random(rows)[:, None] > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)
    probabilities[:, -1] *= last_class_factor
    frame = pd.DataFrame(probabilities / probabilities.sum(axis=1, keepdims=True), columns=names)
    frame["label"] = np.array(names)[labels]
    return judge_rows(frame, task="multiclass", prediction_column=names, **options)


def get_day_options(day):
    """Return the options of the nightly run that judges day number `day` of January 2027."""
    since = datetime(2027, 1, 1, tzinfo=UTC) + timedelta(days=day - 1)
    return {"as_of": since + timedelta(days=1), "period": "1d"}


def make_earlier_run(measurement, verdict):
    return EarlierRun(
        id=f"verdict-{measurement.as_of:%d}",
        measurement_id=f"measurement-{measurement.as_of:%d}",
        model=measurement.config.model,
        model_version=measurement.config.model_version,
        verdict=verdict,
        task=measurement.task,
        as_of=measurement.as_of,
        created_at=measurement.as_of,
        rows=measurement.rows,
        metrics=measurement.metrics,
        load_measurement=lambda: measurement,
        load_table=lambda: select_tracked_groups(measurement),
    )


OPPOSITE_BIAS_BLOCKS = [("ios", 0.4, 10_000, 3_000), ("web", 0.2, 10_000, 3_000)]
EXAMPLES = {
    "pass": lambda: judge_rows(make_binary_rows(), slices=["device"]),
    "fail": lambda: judge_rows(make_counted_rows(*OPPOSITE_BIAS_BLOCKS), slices=["device"]),
    "underconfident": lambda: judge_rows(make_binary_rows(slope=2.5)),
    "inconclusive": lambda: judge_rows(make_binary_rows(16)),
    "invalid": lambda: judge_rows(make_binary_rows(100).assign(prediction=1.5)),
    "regression": lambda: judge_rows(make_regression_rows(shift=5), task="regression"),
    "multiclass": lambda: judge_multiclass_rows(["cat", "dog", "eel"], last_class_factor=2),
}
