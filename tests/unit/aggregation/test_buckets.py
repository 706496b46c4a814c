import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn.calibration import calibration_curve

from metrics_core import ConfigError, evaluate
from metrics_core.aggregation.bin_lookup import BinLookupTable
from metrics_core.aggregation.quantiles import Histogram, select_order_statistics
from tests.support.samples import generate_scored_rows, select_groups

floats = st.floats(-1e30, 1e30) | st.sampled_from([0.0, -0.0, 0.5, 1e-300])
SHAPES = {
    "both signs": lambda rng, n: rng.normal(0, 1, n),
    "within 1e-6": lambda rng, n: 0.5 + 1e-6 * rng.random(n),
    "narrow with outliers": lambda rng, n: np.append(0.5 + 1e-9 * rng.random(n - 2), [0, 1]),
    "many decades": lambda rng, n: np.exp(rng.normal(0, 20, n).clip(-90, 90)),
    "sorted": lambda rng, n: np.sort(rng.random(n)),
    "near 1e9": lambda rng, n: 1e9 + rng.random(n),
}


def measure_buckets(predictions, spec):
    result = evaluate(
        predictions=predictions, labels=predictions, task="regression", buckets=[spec]
    )
    return select_groups(result, "bucket")


@given(st.lists(st.lists(floats, min_size=1, max_size=60), min_size=1, max_size=5))
def test_order_statistics_are_exact_at_any_histogram_capacity(parts):
    def build_histogram(select=lambda values: values, capacity=4):
        merged = Histogram(capacity)
        for part in parts:
            (part_histogram := Histogram(capacity)).add(select(np.array(part)))
            merged.merge(part_histogram)
        return merged

    values = np.sort(np.concatenate(parts))
    ranks = np.unique([0, len(values) // 3, len(values) - 1])
    (actual,) = select_order_statistics(
        [build_histogram()], [ranks], lambda filters: [build_histogram(filters[0].select, 16)]
    )
    assert actual.tolist() == values[ranks].tolist()


@given(st.lists(st.lists(floats, min_size=8, max_size=60), min_size=2, max_size=5))
def test_histogram_is_independent_of_batches(parts):
    incremental, expected = Histogram(4), Histogram(4)
    for part in parts:
        incremental.add(np.array(part))
    expected.add(np.concatenate(parts))
    assert incremental.flush().shift == expected.flush().shift
    assert incremental.bins.tolist() == expected.bins.tolist()
    assert incremental.counts.tolist() == expected.counts.tolist()


@given(st.lists(floats, min_size=1, max_size=80), st.lists(floats, max_size=30))
def test_lookup_table_matches_searchsorted(values, extra_boundaries):
    values = np.array(values)
    boundaries = np.unique([*values[::3], *extra_boundaries])
    table = BinLookupTable(boundaries, values[::2].min(), values[::2].max(), 16)
    assert table.find_bins(values).tolist() == np.searchsorted(boundaries, values).tolist()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("rows", [101, 700_003])
def test_quantile_edges_match_numpy(shape, rows):
    predictions = SHAPES[shape](np.random.default_rng(1), rows)
    edges = np.quantile(predictions, np.arange(21) / 20)
    actual = measure_buckets(predictions, "quantile:20")
    assert actual["upper"].tolist() == edges[1:].tolist()
    assert (
        actual["rows"].tolist() == np.bincount(np.searchsorted(edges[1:-1], predictions)).tolist()
    )


def test_quantile_edges_of_signed_predictions_are_exact():
    predictions = np.random.default_rng(1).normal(size=700_003)
    expected = np.quantile(predictions, np.arange(1, 11) / 10)
    assert measure_buckets(predictions, "quantile:10")["upper"].tolist() == expected.tolist()


def test_tied_quantile_gets_a_separate_bucket():
    predictions = np.concatenate(
        [np.linspace(0, 0.4, 30), np.full(40, 0.5), np.linspace(0.6, 1, 30)]
    )
    actual = measure_buckets(predictions, "quantile:10")
    assert actual[actual["lower"] == actual["upper"]][["upper", "rows"]].values.tolist() == [
        [0.5, 40]
    ]


@pytest.mark.parametrize("spec, strategy", [("quantile:10", "quantile"), ("linear:10", "uniform")])
def test_buckets_match_scikit_learn_calibration_curve(spec, strategy):
    rows = generate_scored_rows(3000)
    observed, predicted = calibration_curve(
        rows["label"], rows["prediction"], n_bins=10, strategy=strategy
    )
    actual = select_groups(evaluate(rows), "bucket", spec)
    assert actual["mean_label"].tolist() == approx(observed)
    assert actual["mean_prediction"].tolist() == approx(predicted)


def test_slices_use_the_global_edges():
    rows = generate_scored_rows(3000)
    rows["bucket"] = pd.qcut(rows["prediction"], 10)
    expected = rows.groupby(["country", "device", "bucket"], observed=True)["label"].agg(
        ["size", "mean"]
    )
    actual = select_groups(evaluate(rows, slices=["country,device"]), "slice_bucket")
    assert actual[["rows", "mean_label"]].to_numpy() == approx(expected.to_numpy())


def test_count_log_and_linear_regression_edges():
    predictions = np.linspace(1, 10_000, 5500)
    assert measure_buckets(predictions, "count:1000")["rows"].tolist() == [1100] * 5
    assert len(measure_buckets(predictions, "count:1")) == 1000
    assert measure_buckets(predictions, "log:4")["upper"].tolist() == approx(
        [10, 100, 1000, 10_000]
    )
    assert measure_buckets(predictions, "linear:3")["upper"].tolist() == approx(
        [3334, 6667, 10_000]
    )


@pytest.mark.parametrize("rows, point_count", [(9999, 10), (25_000, 25), (1_200_000, 1000)])
def test_calibration_point_count(rows, point_count):
    counts = evaluate(generate_scored_rows(rows)).calibration_points["rows"]
    assert len(counts) == point_count
    assert counts.sum() == rows
    assert counts == approx(rows / point_count, rel=0.25)


def test_high_cardinality_slicing_matches_pandas():
    rows = generate_scored_rows(200_000).assign(
        shop=np.random.default_rng(0).integers(0, 30_000, 200_000)
    )
    actual = select_groups(evaluate(rows, slices=["shop", "device"]), "slice").query(
        "slicing == 'shop'"
    )
    expected = rows.groupby(rows["shop"].astype(str))["prediction"].mean()
    assert actual["mean_prediction"].to_numpy() == approx(expected.to_numpy())


def test_group_limit_error_names_the_column():
    rows = generate_scored_rows(600_000).assign(user_id=np.arange(600_000))
    with pytest.raises(ConfigError, match="'user_id' makes more than 500,000 groups"):
        evaluate(rows, slices=["country", "user_id"])


@pytest.mark.parametrize("shape", SHAPES)
def test_histogram_counts_match_a_sort(shape):
    values = SHAPES[shape](np.random.default_rng(2), 20_000)
    values[::50] = 0
    histogram, other, sorted_once = Histogram(256), Histogram(256), Histogram(256)
    for index, part in enumerate(np.array_split(values, 17)):
        (histogram if index % 2 else other).add(part)
    histogram.merge(other)
    sorted_once._count_by_sorting(values)
    assert histogram.shift == sorted_once.shift
    expected = np.searchsorted(np.sort(values), histogram.flush().get_upper_bounds(), side="right")
    assert histogram.counts.cumsum().tolist() == expected.tolist()


@given(st.lists(floats, min_size=1, max_size=80, unique=True))
def test_specialized_lookup_table_matches_searchsorted(values):
    values = np.sort(values)
    boundaries = np.unique([*values[::2], *np.nextafter(values[::3], -np.inf)])
    table = BinLookupTable(boundaries, values[0], values[-1], 16).specialize(values)
    assert table.find_bins(values).tolist() == np.searchsorted(boundaries, values).tolist()


@pytest.mark.parametrize("shape", SHAPES)
def test_lookup_table_with_many_boundaries_matches_searchsorted(shape):
    values = SHAPES[shape](np.random.default_rng(3), 20_000)
    boundaries = np.unique(values[::10])
    table = BinLookupTable(boundaries, values.min(), values.max(), 4096)
    values = np.concatenate([values, -values, [0.0, -0.0, 1e100, -1e100]])
    np.testing.assert_array_equal(table.find_bins(values), np.searchsorted(boundaries, values))
