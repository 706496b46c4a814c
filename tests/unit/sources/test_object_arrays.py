"""Columns of Python objects keep their values, whatever their order."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from metrics_core import InvalidData, evaluate
from metrics_core.sources.object_arrays import encode_repeated_strings
from tests.support.samples import assert_results_equal, generate_scored_rows

ROWS = generate_scored_rows(70_000)


def draw_objects(values):
    return np.random.default_rng(0).choice(np.array(values, object), len(ROWS))


@pytest.mark.parametrize("thread_count", [1, 2])
def test_encoding_keeps_strings_that_differ_after_a_nul(thread_count):
    values = draw_objects(["a", "a\0b", "a\0c", "", "é", None, np.nan, pd.NA])
    expected = [value if isinstance(value, str) else None for value in values]
    assert encode_repeated_strings(values, thread_count).to_pylist() == expected


@pytest.mark.parametrize("other", [1, b"a", ["a"]])
def test_one_other_object_outside_the_sample_prevents_the_encoding(other):
    values = draw_objects(["a", "b"])
    values[-1] = other
    assert encode_repeated_strings(values, 2) is None


def test_a_masked_value_is_null():
    rows = {name: ROWS[name].to_numpy() for name in ("prediction", "label")}
    values, is_masked = draw_objects(["a", "b"]), np.arange(len(ROWS)) % 3 == 0
    assert_results_equal(
        evaluate(rows | {"key": np.ma.array(values, mask=is_masked)}, slices="key"),
        evaluate(rows | {"key": pa.array(values, mask=is_masked)}, slices="key"),
    )


def test_object_columns_in_every_role():
    rows = ROWS.assign(
        prediction=ROWS["prediction"].round(2).astype(str),
        label=ROWS["label"].map({0: "no", 1: "yes"}),
        weight=ROWS["weight"].round(1).astype(str),
        day=draw_objects(["2027-01-01", "2027-01-02", "2027-01-03"]),
        user=(np.arange(len(ROWS)) % 500).astype(str),
        age=(np.arange(len(ROWS)) % 70).astype(str),
    ).astype("string")
    rows.loc[65_536:, "country"] = None
    options = {"positive": "yes", "weight_column": "weight", "include": {"device": "ios"}}
    options |= {"slices": ["country", "age"], "slice_buckets": {"age": "quantile:3"}}
    options |= {"time_column": "day", "since": "2027-01-02", "unit": "user"}
    assert_results_equal(evaluate(rows.astype(object), **options), evaluate(rows, **options))


def evaluate_objects(values, **options):
    rows = pd.DataFrame({"prediction": 0.5, "label": 1, "key": pd.Series(values, dtype=object)})
    return evaluate(rows, **options)


@pytest.mark.parametrize("step", [1, -1])
def test_a_datetime_among_dates_keeps_its_time(step):
    times = [date(2026, 1, 3), date(2026, 1, 2), datetime(2026, 1, 2, 18)][::step]
    rows = evaluate_objects(times, time_column="key", since="2026-01-02T12:00").rows
    assert (rows.used, rows.outside_window) == (2, 1)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("time", [date(2026, 1, 3), datetime(2026, 1, 3), pd.Timestamp("2026")])
def test_a_number_among_times_is_invalid(time, step):
    with pytest.raises(InvalidData, match="'5'"):
        evaluate_objects([time, 5][::step], time_column="key", since="2025-01-01")


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "values", [[1.0, True], [date(2026, 1, 1), datetime(2026, 1, 1, 9)]], ids=["true", "date"]
)
def test_values_of_different_types_are_different_slices(values, step):
    groups = evaluate_objects(values[::step], slices="key").groups
    assert groups.query("kind == 'slice'")["rows"].tolist() == [1, 1]


def test_timestamps_keep_their_nanoseconds():
    keys = pd.date_range("2026-01-01", periods=2, freq="ns", tz="UTC")
    scores = pd.DataFrame({"prediction": [0.25, 0.5], "id": keys.astype(object)})
    result = evaluate(scores, label_source={"id": keys.to_series(), "label": [0, 1]}, on="id")
    assert result.metrics.brier == (0.25**2 + 0.5**2) / 2


@pytest.mark.parametrize("row_count", [1, 10_000])
def test_a_surrogate_is_invalid(row_count):
    with pytest.raises(InvalidData, match="'key' has text that is not valid Unicode"):
        evaluate_objects(["caf\udce9"] * row_count, slices="key")
