"""A run does not pass what it did not check, and a pass states what it checked."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from metrics_core import evaluate, promote, recheck, show
from metrics_core.api.gating import check_measurement
from metrics_core.api.measuring import measure_and_store
from metrics_core.report.html import render_report
from metrics_core.report.text import format_measurement, format_verdict_summary
from tests.support.gate import LIMITS_OFF, get_codes
from tests.support.report_examples import judge_multiclass_rows, judge_rows
from tests.support.samples import build_exact_rows, generate_scored_rows

ROWS = generate_scored_rows(20_000)


def get_outcome(result):
    return result.verdict, get_codes(result)


def drop_values(rows, mask, column="label"):
    return rows.assign(**{column: rows[column].mask(mask)})


def add_slice(rows, row_count, name="LU"):
    return rows.assign(country=rows["country"].mask(rows.index < row_count, name))


@pytest.mark.parametrize(
    "values, slices",
    [
        (np.arange(20_000) / 7, "value"),
        (None, "value"),
        (np.nan, "value"),
        (" ", "value"),
        (["a"] * 10 + [None] * 19_990, "value"),
        (None, "country,value"),
    ],
)
def test_a_continuous_or_null_slice_column_is_not_checked(values, slices):
    result = judge_rows(ROWS.assign(value=values), slices=slices)
    assert get_outcome(result) == ("inconclusive", {"slice_not_checked"})
    assert not result.only_lacks_rows


def test_slices_of_one_unit_each_are_not_a_lack_of_rows():
    rows = ROWS.assign(shop=ROWS.index % 200, owner=ROWS.index % 200)
    result = judge_rows(rows, slices="shop", unit="owner")
    assert get_outcome(result) == ("inconclusive", {"slice_not_checked"})
    assert not result.only_lacks_rows


def test_one_bucketing_must_be_coarse_enough_to_judge():
    assert get_outcome(judge_rows(ROWS, buckets="quantile:1000")) == (
        "inconclusive",
        {"not_checked"},
    )
    assert judge_rows(ROWS, buckets=["quantile:1000", "quantile:10"]).verdict == "pass"


@pytest.mark.parametrize("judged_rows, verdict", [(10_000, "pass"), (9_990, "inconclusive")])
def test_judged_slices_must_hold_half_of_the_weight(judged_rows, verdict):
    rows = ROWS.assign(shop=np.where(ROWS.index < judged_rows, -1, ROWS.index // 10))
    result = judge_rows(rows, slices="shop")
    assert result.verdict == verdict
    assert result.only_lacks_rows == (verdict != "pass")


@pytest.mark.parametrize(
    "row_count, label_mean, verdict",
    [(1000, 0.3, "pass"), (1000, 0.36, "inconclusive"), (40, 0.3, "inconclusive")],
)
def test_a_slice_with_its_own_limit_must_be_ok_and_verified(row_count, label_mean, verdict):
    blocks = (10_000, 0.2, 0.2), (10_000, 0.4, 0.4), (row_count, 0.3, label_mean)
    rows = build_exact_rows(*blocks, country=["DE", "FR", "LU"])
    result = judge_rows(
        rows, slices="country", slice_limits=[{"slice": "country=LU", "max_bias": 0.04}]
    )
    assert result.verdict == verdict
    assert result.only_lacks_rows == (verdict != "pass")
    assert ("slice_not_checked" in get_outcome(result)[1]) == (verdict != "pass")


def test_an_absent_slice_with_its_own_limit_is_not_a_lack_of_rows():
    result = judge_rows(ROWS, slices="country", slice_limits=[{"slice": "country=de"}])
    assert get_outcome(result) == ("inconclusive", {"slice_not_checked"})
    assert not result.only_lacks_rows


@pytest.mark.parametrize(
    "row_count, missing_count, verdict",
    [(800, 800, "inconclusive"), (800, 401, "inconclusive"), (800, 400, "pass"), (29, 29, "pass")],
)
@pytest.mark.parametrize("max_missing_labels", [None, 0.2])
def test_a_slice_needs_half_of_its_labels(row_count, missing_count, verdict, max_missing_labels):
    rows = drop_values(add_slice(ROWS, row_count), ROWS.index < missing_count)
    result = judge_rows(rows, slices="country", max_missing_labels=max_missing_labels)
    expected = [] if verdict == "pass" else [("missing_labels", {"country": "LU"})]
    assert [(reason.code, reason.group["slice"]) for reason in result.reasons] == expected
    assert result.verdict == verdict
    assert not result.only_lacks_rows


def test_a_slice_needs_half_of_its_predictions():
    rows = drop_values(add_slice(ROWS, 800), ROWS.index < 800, "prediction")
    assert judge_rows(rows, max_missing_predictions=0.05).verdict == "pass"
    result = judge_rows(rows, slices="country", max_missing_predictions=0.05)
    assert get_outcome(result) == ("invalid", {"missing_predictions"})


def test_a_counted_slice_of_one_row_needs_its_label():
    rows = add_slice(ROWS, 1).assign(weight=np.where(ROWS.index < 1, 500, 1))
    options = {"slices": "country", "weight_column": "weight", "weight_kind": "count"}
    result = judge_rows(drop_values(rows, rows.index < 1), **options)
    assert get_outcome(result) == ("inconclusive", {"missing_labels"})


def test_labels_that_are_sampled_at_random_pass_under_a_high_limit():
    rng = np.random.default_rng(1)
    rows = drop_values(ROWS.assign(shop=ROWS.index % 250), rng.random(len(ROWS)) < 0.48)
    assert judge_rows(rows, slices="shop", max_missing_labels=0.5).verdict == "pass"


@pytest.mark.parametrize("column, verdict", [("label", "inconclusive"), ("prediction", "invalid")])
def test_the_missing_share_of_the_weight_is_limited(column, verdict):
    missing = ROWS.index < 800
    rows = drop_values(ROWS.assign(weight=np.where(missing, 1176, 1)), missing, column)
    result = judge_rows(rows, weight_column="weight", max_missing_predictions=0.05)
    assert get_outcome(result) == (verdict, {f"missing_{column}s"})
    assert vars(result.measurement.statistics)[f"missing_{column}_weight_share"] == approx(0.98)


@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize("low, high", [(0, 0.96), (0.04, 1), (0.02, 0.98), (0, 0.985)])
def test_labels_that_are_missing_by_prediction_are_inconclusive(task, low, high):
    rows = generate_scored_rows(20_000, task=task)
    rows = drop_values(rows, ~rows["prediction"].rank(pct=True).between(low, high))
    assert get_outcome(judge_rows(rows, task=task)) == ("inconclusive", {"missing_labels"})
    assert judge_rows(rows, task=task, max_missing_labels=0.05).verdict == "pass"


def test_multiclass_labels_that_are_missing_by_prediction_are_inconclusive():
    rows = judge_multiclass_rows(["a", "b", "c"], rows=20_000).measurement.config.source
    rows = drop_values(rows, rows["c"].rank(pct=True) > 0.96)
    result = judge_rows(rows, task="multiclass", prediction_column=["a", "b", "c"])
    assert get_outcome(result) == ("inconclusive", {"missing_labels"})


def test_harmless_missing_labels_pass():
    is_missing = np.random.default_rng(1).random(len(ROWS)) < 0.04
    assert judge_rows(drop_values(ROWS, is_missing)).verdict == "pass"
    result = judge_rows(drop_values(ROWS, ROWS["prediction"].rank(ascending=False) <= 20))
    assert result.verdict == "pass"
    assert result.measurement.statistics.worst_case_groups


def test_the_worst_case_equals_filling_the_missing_labels(small_batches):
    rows = drop_values(ROWS, ROWS["prediction"] > 0.8)
    overall = evaluate(rows, weight_column="weight", threads=2).statistics.worst_case_groups[0]
    expected = [np.average(rows["label"].fillna(y), weights=rows["weight"]) for y in (0, 1)]
    assert [overall["min_mean_label"], overall["max_mean_label"]] == approx(expected)


@pytest.mark.parametrize(
    "row_count, verdict", [(1, "inconclusive"), (18_900, "inconclusive"), (19_000, "pass")]
)
def test_baseline_must_cover_the_weight(row_count, verdict):
    rows = ROWS.assign(champion=ROWS["prediction"].where(ROWS.index < row_count))
    result = judge_rows(rows, baseline="champion")
    assert get_outcome(result) == (verdict, set() if verdict == "pass" else {"not_checked"})


def test_an_empty_baseline_passes_only_without_a_champion(gate, store):
    rows, options = ROWS.assign(champion=np.nan), {"baseline": "champion", "model": "spam"}
    early = measure_and_store(rows, store=store, **options)
    first = gate(rows, model_version="1", **options)
    assert first.verdict == "pass"
    promote(first.id, store=store)
    second = gate(rows, model_version="2", **options)
    assert get_outcome(second) == ("inconclusive", {"not_checked"})
    assert check_measurement(early.id, store=store).verdict == "inconclusive"
    assert show(second.id, store=store).has_champion
    assert recheck("spam", store=store)["new_verdict"].tolist().count("pass") == 1


def test_confidence_gives_one_baseline_verdict_everywhere(gate, store):
    rows = ROWS.assign(champion=ROWS["prediction"])
    noise = np.random.default_rng(3).normal(0, 0.05, len(rows))
    rows["prediction"] = (rows["prediction"] + noise).clip(0, 1)
    options = {"baseline": "champion", "store": store}
    measurement = measure_and_store(rows, **options)
    errors = [(rows[name] - rows["label"]) ** 2 for name in ("prediction", "champion")]
    test = stats.ttest_rel(*errors)
    lows = [test.confidence_interval(level).low for level in (0.8, 0.99)]
    limits = LIMITS_OFF | {"baseline_margin": np.mean(lows) / errors[1].mean()}
    for confidence, low, verdict in zip((0.8, 0.99), lows, ("fail", "pass"), strict=True):
        direct = gate(rows, confidence=confidence, **options, **limits)
        stored = check_measurement(measurement.id, store=store, confidence=confidence, **limits)
        assert (direct.verdict, stored.verdict) == (verdict, verdict)
        for result in (stored, show(stored.id, store=store)):
            assert result.measurement.comparison.squared_error.low == approx(low)


def test_a_run_needs_a_limit_or_a_blocking_expectation():
    kwargs = {"column": "rows", "min_value": 1}
    expectation = {"type": "expect_column_values_to_be_between", "kwargs": kwargs}
    for options in ({}, {"expectations": [expectation | {"severity": "warning"}]}):
        result = judge_rows(ROWS, **LIMITS_OFF, **options)
        assert get_outcome(result) == ("inconclusive", {"not_checked"})
    for options in ({"expectations": [expectation]}, {"metric_limits": {"auc": {"min": 0.6}}}):
        assert judge_rows(ROWS, **LIMITS_OFF, **options).verdict == "pass"


@pytest.mark.parametrize(
    "task, copy",
    [
        ("binary", lambda labels: labels.astype(float)),
        ("binary", lambda labels: labels.astype(float).clip(1e-6, 1 - 1e-6)),
        ("regression", lambda labels: labels.astype("float32")),
    ],
)
def test_predictions_that_equal_the_labels_are_invalid(task, copy):
    rows = generate_scored_rows(5000, task=task)
    result = judge_rows(rows.assign(prediction=copy(rows["label"])), task=task)
    assert (result.verdict, result.reasons[0].code) == ("invalid", "predictions_equal_labels")


@pytest.mark.parametrize(
    "task, mean, deviation, expected",
    [
        ("binary", 0.3, 1e-12, True),
        ("binary", 0.3, 3e-8, True),
        ("binary", 0.3, 1e-3, False),
        ("binary", 1e-6, 1e-7, False),
        ("regression", 0, 1e-12, True),
        ("regression", 100, 1e-6, True),
        ("regression", 1.7e9, 1, False),
    ],
)
def test_predictions_are_constant_up_to_rounding(task, mean, deviation, expected):
    rows = generate_scored_rows(2000, task=task)
    rows["prediction"] = np.random.default_rng(0).normal(mean, deviation, len(rows))
    assert ("constant_predictions" in get_outcome(judge_rows(rows, task=task))[1]) == expected


def test_a_pass_states_its_coverage():
    blocks = (10_000, 0.2, 0.2), (9_920, 0.4, 0.4), (60, 0.3, 0.4), (20, 0.3, 0.3)
    rows = build_exact_rows(*blocks, country=["DE", "FR", "<LU>", "MT"])
    rows["time"] = pd.Timestamp("2027-01-03", tz="UTC") + pd.to_timedelta(rows.index, "s")
    rows = pd.concat([rows, rows[:7].assign(time=pd.Timestamp("2026-01-01", tz="UTC"))])
    window = {"time_column": "time", "since": "2027-01-01", "now": "2027-01-05"}
    result = judge_rows(rows, slices="country", max_relative_bias="off", **window)
    coverage = json.loads(json.dumps(result.to_dict(), allow_nan=False))["coverage"]
    assert result.verdict == "pass"
    assert coverage["slicings"] == [
        {
            "slicing": "country",
            "count": 4,
            "judged_count": 3,
            "judged_weight_share": approx(0.999),
            "verified_count": 2,
            "verified_weight_share": approx(0.996),
            "single_unit_count": 0,
        }
    ]
    assert [group["slice"] for group in coverage["watch_slices"]] == [{"country": "<LU>"}]
    assert coverage["limits_off"] == ["max_relative_bias"]
    assert coverage["rows_left_out"] == {"outside_window": 7}
    assert coverage["time_range"] == {
        "first": "2027-01-03T00:00:00+00:00",
        "last": "2027-01-03T05:33:19+00:00",
    }
    page = render_report(result)
    for text in (format_verdict_summary(result), page):
        for expected in ("2 of 4 slices verified, 99.6%", "watch: country=", "05:33:19", "7 (outs"):
            assert expected in text
    assert "<LU>" not in page


def test_label_rows_that_match_no_prediction_are_shown():
    rows = ROWS.assign(id=ROWS.index)
    result = judge_rows(
        rows[120:].drop(columns="label"), label_source=rows[["id", "label"]], on="id"
    )
    measurement = result.measurement
    pages = render_report(result), measurement._repr_html_()
    for text in (format_verdict_summary(result), format_measurement(measurement), *pages):
        assert "120 of 20,000 rows of label_source" in text


@pytest.mark.parametrize("missing_count, is_verified", [(100, True), (101, False), (430, False)])
def test_a_slice_over_max_missing_labels_is_not_verified(missing_count, is_verified):
    rows = drop_values(add_slice(ROWS, 2000), ROWS.index < missing_count)
    result = judge_rows(rows, slices="country")
    expected = [{"slice": {"country": "LU"}, "missing_share": missing_count / 2000}]
    assert result.verdict == "pass"
    assert result.coverage["slicings"][0]["verified_count"] == 3 + is_verified
    assert result.coverage["unlabelled_slices"] == ([] if is_verified else expected)
    limited = judge_rows(rows, slices="country", slice_limits=[{"slice": "country=LU"}])
    assert get_codes(limited) == (set() if is_verified else {"missing_labels"})


def test_the_coverage_counts_rows_of_zero_weight():
    rows = add_slice(ROWS, 2000).assign(weight=np.where(ROWS.index < 2000, 0, 1))
    result = judge_rows(rows, slices="country", weight_column="weight")
    assert result.coverage["zero_weight_row_share"] == approx(0.1)
