"""Every metric agrees with scikit-learn, and obeys the same laws."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn import metrics as sk

from metrics_core import evaluate
from metrics_core.records.group_table import CURVE_METRICS, ERROR_METRICS
from tests.support.samples import assert_results_equal, generate_scored_rows, select_groups

SLICES = ["country", "device", "country,device"]
BUCKETS = ["quantile:4", "quantile:7", "linear:10", "log:3", "count:50", "edges:0.1,0.5"]
FIXED_BUCKETS = ["edges:0.1,0.5"]
MEANS = ["mean_prediction", "mean_label", "bias", "relative_bias"]
SCALE_FREE = [*MEANS, *(name for name in ERROR_METRICS if name != "sse"), *CURVE_METRICS]
tasks = st.sampled_from(["binary", "regression"])
cases = given(task=tasks, rows=st.integers(20, 400), seed=st.integers(0, 10**6))


def measure_groups(rows, task, **options):
    defaults = {"slices": SLICES, "buckets": BUCKETS, "weight_column": "weight"}
    return evaluate(rows, task=task, **defaults | options)


def compute_reference_metrics(rows, task):
    y, p, w = (rows[name].to_numpy(float) for name in ("label", "prediction", "weight"))
    mse = sk.mean_squared_error(y, p, sample_weight=w)
    expected = {
        "mean_prediction": np.average(p, weights=w),
        "mean_label": np.average(y, weights=w),
        "bias": np.average(p - y, weights=w),
        "mae": sk.mean_absolute_error(y, p, sample_weight=w),
        "sse": mse * w.sum(),
        "mse": mse,
        "rmse": sk.root_mean_squared_error(y, p, sample_weight=w),
        "label_variance": np.cov(y, aweights=w, ddof=0),
        "residual_variance": np.cov(y - p, aweights=w, ddof=0),
    }
    if np.ptp(y):
        expected["r2"] = sk.r2_score(y, p, sample_weight=w)
        expected["explained_variance"] = sk.explained_variance_score(y, p, sample_weight=w)
    if task == "binary":
        expected["brier"] = sk.brier_score_loss(y, p, sample_weight=w, pos_label=1)
        expected["log_loss"] = sk.log_loss(y, p, sample_weight=w, labels=[0, 1])
    return {name: float(value) for name, value in expected.items()}


@given(task=tasks, rows=st.integers(20, 400), seed=st.integers(0, 10**6), weighted=st.booleans())
def test_metrics_of_all_rows_and_slices_match_scikit_learn(task, rows, seed, weighted):
    frame = generate_scored_rows(rows, seed, task)
    frame = frame if weighted else frame.assign(weight=1.0)
    result = measure_groups(
        frame, task, slices=["device"], weight_column="weight" if weighted else None
    )
    slices = select_groups(result, "slice").to_dict("records")
    parts = [
        (result.metrics, frame),
        *((s, frame[frame["device"] == s["slice"]["device"]]) for s in slices),
    ]
    for actual, part in parts:
        expected = compute_reference_metrics(part, task)
        assert {name: actual[name] for name in expected} == approx(expected, rel=1e-9, abs=1e-12)


def test_rates_as_labels_equal_their_split_rows():
    rates = generate_scored_rows(200).assign(label=np.linspace(0, 1, 200))
    split = pd.concat(
        [
            rates.assign(label=1, weight=rates["weight"] * rates["label"]),
            rates.assign(label=0, weight=rates["weight"] * (1 - rates["label"])),
        ]
    )
    metrics = measure_groups(rates, "binary").metrics
    expected = compute_reference_metrics(split, "binary")
    assert (metrics.bias, metrics.log_loss) == approx((expected["bias"], expected["log_loss"]))
    assert metrics.brier == approx(
        sk.mean_squared_error(rates["label"], rates["prediction"], sample_weight=rates["weight"])
    )


@settings(max_examples=8)
@cases
def test_result_is_invariant_to_row_order_and_container(task, rows, seed):
    frame = generate_scored_rows(rows, seed, task)
    shuffled = frame.sample(frac=1, random_state=seed)
    expected = measure_groups(frame, task)
    for container in (
        shuffled.astype({"country": "category", "device": object}),
        pa.Table.from_pandas(shuffled),
        pl.from_pandas(shuffled),
        pa.Table.from_pandas(shuffled).to_reader(7),
    ):
        assert_results_equal(measure_groups(container, task), expected)


@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("files", [1, 5, 40])
def test_merging_parts_equals_measuring_their_union(task, threads, files, tmp_path, request):
    frame = generate_scored_rows(6000, files, task).sort_values("country")
    frame["label"] = frame["label"].mask(frame.index % 50 == 0)
    frame["user"] = frame.index % 701
    expected = [measure_groups(frame, task), measure_groups(frame, task, unit="user")]
    request.getfixturevalue("small_batches")
    for number, indices in enumerate(np.array_split(np.arange(len(frame)), files)):
        frame.iloc[indices].to_parquet(tmp_path / f"{number}.parquet", row_group_size=1100)
    for source in (tmp_path, frame):
        assert_results_equal(measure_groups(source, task, threads=threads), expected[0])
        assert_results_equal(
            measure_groups(source, task, threads=threads, unit="user"), expected[1]
        )


@cases
def test_integer_weight_equals_repeated_rows(task, rows, seed):
    frame = generate_scored_rows(rows, seed, task)
    frame["weight"] = np.ceil(frame["weight"]).astype(int)
    repeated = frame.loc[frame.index.repeat(frame["weight"])]
    assert_results_equal(
        measure_groups(frame, task, buckets=FIXED_BUCKETS),
        measure_groups(repeated, task, buckets=FIXED_BUCKETS, weight_column=None),
        [*SCALE_FREE, "sse", "weight"],
    )


@cases
def test_zero_weight_equals_deletion(task, rows, seed):
    frame = generate_scored_rows(rows, seed, task)
    is_retained = frame.index % 3 > 0
    zeroed = measure_groups(frame.assign(weight=frame["weight"] * is_retained), task)
    assert_results_equal(
        zeroed,
        measure_groups(frame[is_retained], task),
        [*SCALE_FREE, "rows", "label_low", "label_high"],
    )
    assert zeroed.rows.zero_weight == np.count_nonzero(~is_retained)


@cases
def test_means_and_intervals_are_invariant_to_weight_scale(task, rows, seed):
    frame = generate_scored_rows(rows, seed, task)
    scaled = frame.assign(weight=frame["weight"] * 1024)
    assert_results_equal(
        measure_groups(scaled, task),
        measure_groups(frame, task),
        [*SCALE_FREE, "label_low", "label_high"],
    )


@cases
def test_every_row_is_in_one_group_of_each_partition(task, rows, seed):
    groups = measure_groups(generate_scored_rows(rows, seed, task), task).groups
    assert (groups.groupby(["slicing", "bucketing"], dropna=False)["rows"].sum() == rows).all()
    assert (groups["rows"] > 0).all()


@pytest.mark.parametrize("error", [0, 1e-16, 1e-12, 1e-6, 0.5, 1])
def test_log_loss_near_the_ends_of_the_range(error):
    predictions, labels = [error, 1 - error], [0, 1]
    log_loss = evaluate(predictions=predictions, labels=labels).metrics.log_loss
    assert log_loss > 0
    assert log_loss == approx(sk.log_loss(labels, predictions), rel=1e-14, abs=2e-16)
