"""The main job with pandas for the groups and scikit-learn for the metrics."""

import numpy as np
import pandas as pd
from sklearn import metrics

from benchmarks.baselines import Job, Results, compute_biases, compute_edges

SCORERS = {
    "mae": metrics.mean_absolute_error,
    "rmse": metrics.root_mean_squared_error,
    "r2": metrics.r2_score,
    "explained_variance": metrics.explained_variance_score,
    "log_loss": metrics.log_loss,
}


def run_job(job: Job) -> Results:
    frame, slices = job.source, job.options["slices"]
    if isinstance(frame, str):
        frame = pd.read_parquet(frame, columns=list(job.column_paths), read_dictionary=slices)
    predictions, labels, weights = (
        frame[name].to_numpy() for name in ("prediction", "label", "weight")
    )
    results = {
        name: scorer(labels, predictions, sample_weight=weights) for name, scorer in SCORERS.items()
    }
    results["brier"] = results["rmse"] ** 2

    quantile_edges, linear_edges = compute_edges(predictions.copy(), "binary")
    frame = frame[slices].assign(
        weight=weights,
        error=weights * (predictions - labels),
        quantile=np.searchsorted(quantile_edges, predictions).astype(np.int8),
        linear=np.searchsorted(linear_edges, predictions).astype(np.int8),
    )
    cells = []
    for key in ["linear", *slices]:
        groups = frame.groupby([key, "quantile"], observed=True, sort=False)
        sums = groups[["weight", "error"]].sum().reset_index()
        cells += [(key, *row) for row in sums.itertuples(index=False)]
    return results | compute_biases(cells)
