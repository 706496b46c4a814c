"""Optional features on 20M rows, against scikit-learn. Reading is included.

python -m benchmarks.features [CASE ...] [--scale 1] [--runs 5] [--require-targets]
"""

import math
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn import metrics
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from benchmarks.baselines import Results
from benchmarks.datasets import MAIN_DATASET, Columns, Dataset
from benchmarks.timing import (
    Timing,
    build_parser,
    format_target,
    parse_arguments,
    print_header,
    print_row,
    time_interleaved,
)
from metrics_core import decompose, evaluate

REFIT_COLUMNS = [f"refit{index}" for index in range(5)]
# At this size, biasgate computes the curve metrics from bins.
RELATIVE_TOLERANCE = 2e-3


def generate_refits(columns: Columns, rng: np.random.Generator, row_count: int) -> Columns:
    return {name: columns["prediction"] * rng.uniform(0.8, 1, row_count) for name in REFIT_COLUMNS}


def evaluate_curve(path: str) -> Results:
    result = evaluate(path).metrics
    return {"auc": result.auc, "slope": result.calibration_slope, "dsc": result.dsc}


def run_curve_baseline(path: str) -> Results:
    predictions, labels = pd.read_parquet(path, columns=["prediction", "label"]).T.to_numpy()
    model = LogisticRegression(alpha=0, solver="newton-cholesky")
    return {
        "auc": metrics.roc_auc_score(labels, predictions),
        "slope": model.fit(logit(predictions)[:, None], labels).coef_[0, 0],
        "dsc": IsotonicRegression().fit_transform(predictions, labels).var(),
    }


def evaluate_comparison(path: str) -> Results:
    return {"difference": evaluate(path, baseline="refit0").comparison.squared_error.difference}


def run_comparison_baseline(path: str) -> Results:
    """Compute the two Brier scores only, without buckets or intervals."""
    frame = pd.read_parquet(path, columns=["label", "prediction", "refit0"])
    labels, candidate, champion = frame.T.to_numpy()
    compute_brier = partial(metrics.brier_score_loss, labels)
    return {"difference": compute_brier(candidate) - compute_brier(champion)}


def evaluate_decomposition(path: str) -> Results:
    components = decompose(path, prediction_column=REFIT_COLUMNS).overall
    return {"mse": components.mse, "variance": components.variance}


def run_decomposition_baseline(path: str) -> Results:
    frame = pd.read_parquet(path, columns=[*REFIT_COLUMNS, "label"])
    errors = [metrics.mean_squared_error(frame["label"], frame[name]) for name in REFIT_COLUMNS]
    variance = frame[REFIT_COLUMNS].to_numpy().var(axis=1, ddof=1).mean()
    return {"mse": np.mean(errors), "variance": variance}


REFITS = Dataset("refits", 20_000_000, generate_refits)
CASES = {
    "curve": (MAIN_DATASET, evaluate_curve, run_curve_baseline),
    "baseline": (REFITS, evaluate_comparison, run_comparison_baseline),
    "decompose": (REFITS, evaluate_decomposition, run_decomposition_baseline),
}


def time_job(job: Callable[[str], Results], path: str) -> Timing:
    start = time.perf_counter()
    results = job(path)
    return Timing(time.perf_counter() - start, results=results)


def main() -> int:
    arguments = parse_arguments(build_parser(__doc__, CASES))
    print_header("case", "biasgate, s", "baseline, s", "speedup", "target")
    has_missed_target = False
    for name in arguments.cases:
        dataset, *jobs = CASES[name]
        path = dataset.scale_rows(arguments.scale).materialize()
        timers = {job.__name__: partial(time_job, job, path) for job in jobs}
        biasgate, baseline = time_interleaved(timers, arguments.runs).values()
        for key, expected in baseline.results.items():
            actual = biasgate.results[key]
            assert math.isclose(actual, expected, rel_tol=RELATIVE_TOLERANCE), (actual, expected)
        speedup = baseline.seconds / biasgate.seconds
        has_missed_target |= speedup < 1
        times = f"{biasgate.seconds:.2f}", f"{baseline.seconds:.2f}"
        print_row(name, *times, f"{speedup:.1f}×", format_target("1×", speedup >= 1))
    return int(arguments.require_targets and has_missed_target)


if __name__ == "__main__":
    sys.exit(main())
