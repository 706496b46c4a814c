"""Limits, statuses and verdicts."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pytest import approx

from metrics_core import ConfigError, GateFailed, check
from metrics_core.api.gating import check_measurement
from metrics_core.api.measuring import measure_and_store
from metrics_core.gate.statuses import compute_allowed_range
from metrics_core.tasks.families import BINOMIAL, GAUSSIAN
from tests.support.gate import get_codes
from tests.support.samples import build_exact_rows, generate_scored_rows, select_groups

FRACTIONS = st.floats(0.001, 0.999)


@given(
    p=FRACTIONS,
    y=FRACTIONS,
    absolute=FRACTIONS,
    relative=FRACTIONS,
    negligible=st.floats(0, 0.01),
    sign=st.sampled_from([1, -1, 0]),
)
def test_the_allowed_range_is_where_both_limits_hold(p, y, absolute, relative, negligible, sign):
    family = BINOMIAL if sign == 0 else GAUSSIAN
    p, y = (p, y) if family.is_probability else (sign * p, sign * y)
    relative_limit = relative * (min(y, 1 - y) if family.is_probability else abs(y))
    limit = min(absolute, max(relative_limit, negligible))
    assume(abs(abs(p - y) - limit) > 1e-9)
    low, high = compute_allowed_range(*np.array([[p], [absolute], [relative]]), negligible, family)
    assert (low[0] <= y <= high[0]) == (abs(p - y) <= limit)


def test_each_status_and_strict(gate):
    rows = build_exact_rows(
        (20_000, 0.3, 0.3),
        (100, 0.31, 0.4),
        (400, 0.32, 0.6),
        (29, 0.33, 1),
        part=["a", "b", "c", "d"],
    )
    assert select_groups(gate(rows, slices="part"), "slice")["status"].tolist() == [
        "ok",
        "watch",
        "fail",
        "too_few",
    ]
    strict = gate(rows, slices="part", strict=True)
    assert select_groups(strict, "slice")["status"].tolist() == ["ok", "fail", "fail", "too_few"]


def test_check_raises_unless_it_passes(store):
    assert check(generate_scored_rows(20_000), store=store).verdict == "pass"
    with pytest.raises(GateFailed, match="FAIL") as raised:
        check(generate_scored_rows(20_000).assign(label=0), store=store)
    assert raised.value.result.verdict == "fail"
    assert raised.value.exit_code == 1


def test_a_watched_all_rows_group_is_inconclusive(gate):
    result = gate(build_exact_rows((2000, 0.225, 0.2), (2000, 0.625, 0.6)))
    assert result.verdict == "inconclusive"
    assert select_groups(result, "all")["status"].item() == "watch"


def test_missing_labels(gate):
    rows = generate_scored_rows(20_000)
    rows["label"] = rows["label"].mask(rows.index % 10 == 0)
    assert get_codes(gate(rows)) == {"missing_labels"}
    assert gate(rows, max_missing_labels=0.1).verdict == "pass"


def test_a_constant_model_is_inconclusive(gate):
    assert get_codes(gate(build_exact_rows((20_000, 0.3, 0.3)))) == {"constant_predictions"}


def test_a_slice_with_its_own_limit(gate):
    rows = build_exact_rows((50_000, 0.3, 0.3), (50_000, 0.5, 0.47), country=["NO", "DE"])

    def check_slice_limit(selector, **limits):
        return gate(rows, slices="country", slice_limits=[{"slice": selector, **limits}])

    assert check_slice_limit("country=NO", max_bias=0.01).verdict == "pass"
    assert get_codes(check_slice_limit({"country": "DE"}, max_bias=0.01)) == {"slice_bias"}
    assert get_codes(check_slice_limit("country=XX", max_bias=0.01)) == {"slice_not_checked"}
    with pytest.raises(ConfigError, match="not among `slices`"):
        check_slice_limit("device=ios")


def test_limits_switch_off_only_explicitly(gate):
    rows = build_exact_rows((50_000, 0.24, 0.2), (50_000, 0.64, 0.6))
    assert gate(rows, max_bias=None, max_relative_bias=None).verdict == "fail"
    assert gate(rows, max_bias="off", max_relative_bias="off").verdict == "pass"


def test_a_negligible_bias_breaks_no_relative_limit(gate):
    rows = build_exact_rows((200_000, 0.003, 0.001), (800_000, 0.4, 0.4))
    assert (gate(rows).verdict, gate(rows, negligible_bias=0).verdict) == ("pass", "fail")


def test_regression_defaults(gate):
    rows = generate_scored_rows(20_000, task="regression")
    limits = gate(rows, task="regression").limits
    assert limits["max_group_bias"] == approx(0.15 * rows["label"].std(ddof=0))
    assert limits["max_relative_bias"] is None
    positive = rows.assign(label=rows["label"] + 100, prediction=rows["prediction"] + 100)
    assert gate(positive, task="regression").limits["max_relative_bias"] == 0.1


def test_one_outlier_cannot_widen_the_default_limits(gate):
    rows = generate_scored_rows(20_000, task="regression")
    rows.loc[7, ["label", "prediction"]] = 1e6
    rows["prediction"] += 2
    assert get_codes(gate(rows, task="regression", weight_column="weight")) == {"dominant_row"}
    assert gate(rows, task="regression", max_bias=0.3, max_group_bias=1).verdict == "fail"


@pytest.mark.parametrize("sentinel", [-9999, 1e6])
def test_nor_can_a_code_for_unkncheck_slice_limit(gate, small_batches, sentinel):
    rows = generate_scored_rows(20_000, task="regression")
    rows.loc[[7, 9000, 19_000], "label"] = sentinel
    result = gate(rows, task="regression")
    assert "dominant_row" in get_codes(result)
    assert result.measurement.statistics.rare_label == sentinel
    squares = (rows["label"] - rows["label"].mean()) ** 2
    share = squares[rows["label"] == sentinel].sum() / squares.sum()
    assert result.measurement.statistics.rare_label_variance_share == approx(share)


def test_a_rare_event_or_a_capped_claim_is_not_an_outlier(gate):
    rng = np.random.default_rng(3)
    probability = rng.uniform(0, 0.01, 200_000)
    event = rng.random(len(probability)) < probability
    capped = np.minimum(rng.lognormal(0, 1.2, len(probability)), 5)
    for size in (np.full(len(probability), 50), capped):
        result = gate(predictions=probability * size.mean(), labels=event * size, task="regression")
        assert result.verdict == "pass"


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"max_bias": 2}, "use '2%'"),
        ({"slices": "a", "slice_limits": [{"slice": "a=b", "max_bias": "5"}]}, "use '5%'"),
        ({"task": "regression", "max_group_bias": "5%"}, "max_group_relative_bias"),
    ],
)
def test_a_limit_in_the_wrong_unit_is_refused(gate, options, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        gate(generate_scored_rows(), **options)


def test_a_run_that_no_default_limit_applies_to_does_not_pass(gate):
    assert get_codes(
        gate(generate_scored_rows(task="regression").assign(label=-5), task="regression")
    ) == {"not_checked"}


def test_a_stored_measurement_is_judged_by_the_limits_of_the_second_call(store):
    rows = build_exact_rows((50_000, 0.24, 0.2), (50_000, 0.64, 0.6))
    loose = {"max_bias": 0.1, "max_relative_bias": "off"}
    measurement = measure_and_store(rows, store=store, **loose)
    assert check_measurement(measurement.id, store=store).verdict == "fail"
    assert check_measurement(measurement.id, store=store, **loose).verdict == "pass"
