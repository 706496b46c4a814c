import json
import pickle
from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import softmax

from metrics_core import ConfigError, evaluate
from metrics_core.records.batch import DictionaryColumn, RowBatch
from metrics_core.report.text import format_verdict_summary
from metrics_core.segments.aggregator import WEIGHT, SearchPlan, SegmentAggregator
from metrics_core.segments.levels import MAX_PAIR_LEVELS, DiscreteColumn
from metrics_core.segments.profile import ColumnParser, ProfileAggregator
from metrics_core.tasks.binary import TASK as BINARY_TASK
from metrics_core.validation.numbers import NumberFormat
from tests.support.diagnosis_cases import (
    generate_calibrated_rows,
    generate_regression_rows,
    get_cause_codes,
    run_gate,
    shift_log_odds,
)

RNG = np.random.default_rng(1)
ROWS = generate_calibrated_rows(60_000).assign(
    age=RNG.uniform(0, 100, 60_000).round(2),
    day=pd.Timestamp("2026-03-01") + pd.to_timedelta(RNG.integers(20 * 86_400, size=60_000), "s"),
)
COLUMNS = ["country", "device", "age", "day"]
PAIR = (ROWS.country == "DE") & (ROWS.device == "ios")


def scan_segments(frame, scan=COLUMNS, **options):
    return evaluate(frame, scan=scan, **options).findings["scan"]


def scan_selectors(frame, **options):
    return [segment["slice"] for segment in scan_segments(frame, **options)]


def test_biased_pair_is_listed_once_with_weighted_means():
    frame = shift_log_odds(ROWS, 0.8 * PAIR).assign(w=0.5 + ROWS.uniform)
    (segment,) = scan_segments(frame, weight_column="w")
    segment_rows = frame[PAIR]
    prediction, label = np.average(
        segment_rows[["prediction", "label"]], axis=0, weights=segment_rows.w
    )
    assert segment["slice"] == {"country": "DE", "device": "ios"}
    assert segment["rows"] == len(segment_rows)
    assert segment["mean_prediction"] == pytest.approx(prediction)
    assert segment["mean_label"] == pytest.approx(label)
    assert segment["bias"] == pytest.approx(prediction - label)
    json.dumps(segment, allow_nan=False)


def test_biased_value_is_not_repeated_by_subsets_or_correlated_columns():
    is_german = ROWS.country == "DE"
    frame = shift_log_odds(ROWS, 1.0 * is_german).assign(euro=ROWS.country.isin(["DE", "FR"]))
    assert scan_selectors(frame, scan=[*COLUMNS, "euro"]) == [{"country": "DE"}]


def test_disjoint_segments_are_ordered_by_significance():
    frame = shift_log_odds(ROWS, 1.5 * PAIR - 0.6 * (ROWS.age < 20))
    assert scan_selectors(frame) == [{"country": "DE", "device": "ios"}, {"age": "below 20"}]


def test_opposite_biases_are_both_listed():
    frame = shift_log_odds(ROWS, np.where(ROWS.device == "ios", 0.5, -0.5))
    assert sorted(segment["device"] for segment in scan_selectors(frame)) == ["android", "ios"]


def test_common_bias_yields_no_segment():
    assert scan_selectors(shift_log_odds(ROWS, 1.5), scan=[*COLUMNS, "log_odds"]) == []
    assert scan_selectors(shift_log_odds(ROWS, 0.5 + PAIR)) == [{"country": "DE", "device": "ios"}]


@pytest.mark.parametrize("as_text", [False, True])
def test_numbers_dates_and_nulls(as_text, tmp_path):
    is_missing = ROWS.uniform < 0.05
    is_late, is_old = ROWS.day >= "2026-03-17", ROWS.age >= 70
    frame = shift_log_odds(ROWS, 1.2 * is_late - 1.0 * (is_old & ~is_late & ~is_missing))
    frame = frame.assign(
        prediction=frame.prediction.mask(is_missing, 0.5), age=frame.age.mask(is_missing)
    )
    if as_text:
        frame.to_csv(path := tmp_path / "rows.csv", index=False)
    selectors = scan_selectors(path if as_text else frame)
    assert {"day": "from 2026-03-17"} in selectors
    assert {"age": None} in selectors
    assert {"age": "from 70", "day": "before 2026-03-17"} in selectors or {
        "age": "from 70"
    } in selectors


def test_small_integers_codes_and_tied_values():
    frame = ROWS.assign(
        stars=(ROWS.uniform * 5).astype(int) + 1,
        postcode=[f"{code:03}" for code in (ROWS.age * 2).astype(int)],
        spend=np.where(ROWS.uniform < 0.85, 0, ROWS.age + 1),
    )
    assert scan_selectors(shift_log_odds(frame, frame.stars >= 4), scan=["stars"]) == [
        {"stars": "4 to 5"}
    ]
    code = shift_log_odds(frame, 2 * (frame.postcode == "007"))
    assert scan_selectors(code, scan=["postcode"]) == [{"postcode": "007"}]
    (segment,) = scan_segments(shift_log_odds(frame, frame.spend > 0), scan=["spend"])
    assert segment["rows"] == (frame.spend > 0).sum()


def test_unsuitable_columns_are_skipped_with_a_reason():
    frame = ROWS.drop(columns="log_odds").assign(
        token=[f"t{k}" for k in range(len(ROWS))],
        user_id=RNG.integers(10**9, size=len(ROWS)),
        line=np.arange(len(ROWS)),
        same=1,
        empty=None,
    )
    findings = evaluate(frame, scan=True).findings
    assert findings["scan"] == []
    assert findings["scan_columns"] == sorted([*COLUMNS, "uniform"])
    assert set(findings["scan_skipped"]) == {"token", "user_id", "line", "same", "empty"}


def test_sliced_columns_are_searched_in_pairs_only():
    options = {"scan": ["device", "age"], "slices": ["country"]}
    assert scan_selectors(shift_log_odds(ROWS, PAIR), **options) == [
        {"device": "ios", "country": "DE"}
    ]
    assert scan_selectors(shift_log_odds(ROWS, ROWS.country == "DE"), **options) == []


@pytest.mark.parametrize("scan", [["age"], ["country", "device"]])
def test_pair_of_sliced_columns_is_listed_unless_it_is_a_slicing(scan):
    frame = shift_log_odds(ROWS, PAIR)
    pair = {"country": "DE", "device": "ios"}
    assert scan_selectors(frame, scan=scan, slices=["country", "device"]) == [pair]
    assert scan_selectors(frame, scan=scan, slices=["country,device"]) == []


def test_cause_names_the_biased_subset_of_a_slice():
    gate_result = run_gate(
        shift_log_odds(ROWS, 1.5 * PAIR), scan=["age"], slices=["country", "device"]
    )
    assert "country=DE, device=ios" in gate_result.causes[0].evidence


def test_pair_is_found_in_a_wide_table():
    frame = shift_log_odds(ROWS, 1.5 * PAIR)[:15_000]
    noise = pd.DataFrame(RNG.integers(3, size=(len(frame), 60))).add_prefix("a")
    frame = frame[["prediction", "label", *COLUMNS]].join(noise)
    assert scan_selectors(frame, scan=True) == [{"country": "DE", "device": "ios"}]


def test_result_is_invariant_to_row_order_row_groups_and_threads(tmp_path):
    frame = shift_log_odds(ROWS, 1.2 * PAIR - 0.8 * ROWS.age.between(33, 58))
    table = pa.Table.from_pandas(frame.sort_values(["country", "age"]), preserve_index=False)
    pq.write_table(table, path := tmp_path / "rows.parquet", row_group_size=7000)
    expected, parts = scan_segments(frame, threads=1), scan_segments(path, threads=3)
    assert len(expected) >= 2
    assert [s["slice"] for s in expected] == [s["slice"] for s in parts]
    assert [s["bias"] for s in expected] == pytest.approx([s["bias"] for s in parts], rel=1e-9)


def test_merging_pickled_profiles_equals_profiling_the_union():
    def merge_profiles(*parts):
        profiles = ProfileAggregator(ColumnParser(NumberFormat()))
        for part in parts:
            other = ProfileAggregator(profiles.parser)
            other.add(RowBatch([np.zeros(len(part))], extras={"x": pa.array(part, pa.string())}))
            profiles.merge(pickle.loads(pickle.dumps(other)))
        return profiles.scanned["x"]

    assert merge_profiles([None], ["1.5"], ["NA", "2"]).data_type == "number"
    parts = [None, None], ["1", "2", "1"], ["two", "1"]
    for profile in (
        merge_profiles(*parts),
        merge_profiles([value for part in parts for value in part]),
    ):
        assert profile.data_type == "text"
        assert profile.value_counts == Counter({None: 2, "1": 3, "2": 1, "two": 1})


def test_regression_with_a_large_offset():
    frame = generate_regression_rows()
    frame["prediction"] += 1e9 + 8 * ((frame.country == "DE") & (frame.device == "ios"))
    frame["label"] += 1e9
    (segment,) = scan_segments(frame, scan=["country", "device", "uniform"], task="regression")
    assert segment["slice"] == {"country": "DE", "device": "ios"}
    assert segment["bias"] == pytest.approx(8, abs=1.5)


def test_multiclass_names_the_class():
    logits = RNG.normal(size=(len(ROWS), 3))
    label = np.array(list("abc"))[np.argmax(logits + RNG.gumbel(size=logits.shape), axis=1)]
    logits[PAIR, 1] += 1
    frame = pd.DataFrame(softmax(logits, axis=1), columns=list("abc")).join(ROWS[COLUMNS])
    (segment,) = scan_segments(
        frame.assign(label=label), task="multiclass", prediction_column=list("abc")
    )
    assert segment["slice"] == {"country": "DE", "device": "ios"}
    assert segment["class"] == "b"


def test_repeated_rows_of_one_unit_count_once():
    frame = generate_calibrated_rows(1500).rename_axis("user").reset_index()
    repeated, columns = pd.concat([frame] * 40), ["country", "device", "uniform"]
    assert scan_segments(repeated, scan=columns)
    assert not scan_segments(repeated, scan=columns, unit="user")
    biased = shift_log_odds(repeated, 3 * (repeated.country == "US"))
    assert scan_selectors(biased, scan=columns, unit="user") == [{"country": "US"}]


def test_findings_do_not_gate_but_explain_a_failure():
    frame = shift_log_odds(ROWS, 0.8 * PAIR)
    passed = run_gate(frame, scan=COLUMNS)
    assert passed.verdict == "pass"
    assert passed.causes == ()
    assert f"led by country=DE, device=ios ({PAIR.sum():,} rows)" in format_verdict_summary(passed)

    is_late = run_gate(shift_log_odds(ROWS, 1.5 * (ROWS.day >= "2026-03-17")), scan=COLUMNS)
    assert get_cause_codes(is_late) == ["buggy_pipeline"]
    assert "day=from 2026-03-17" in is_late.causes[0].evidence

    is_old = ROWS.age >= 80
    rare = run_gate(shift_log_odds(ROWS, 1.5 * is_old), scan=COLUMNS, reference=ROWS[~is_old])
    assert get_cause_codes(rare) == ["under_represented"]


def test_outcome_column_does_not_mask_the_cause():
    frame = shift_log_odds(ROWS, 0.5).assign(refunded=(ROWS.label == 1) & (ROWS.uniform < 0.8))
    gate_result = run_gate(frame, scan=["refunded"])
    assert gate_result.measurement.findings["scan"]
    assert get_cause_codes(gate_result)[0] == "biased_sample"


def test_reference_counts_match_across_formats_and_spellings(tmp_path):
    frame = ROWS.assign(tier=(ROWS.uniform * 3).astype(int))
    training = frame[(frame.tier != 2) | (frame.age < 5)]
    training.rename(columns={"tier": "TIER"}).to_csv(path := tmp_path / "train.csv", index=False)
    reference = evaluate(frame, slices=["tier", "tier,device"], reference=path).findings[
        "reference"
    ]
    assert reference["rows"] == len(training)
    counts = {tuple(e["slice"].values()): e["reference_rows"] for e in reference["rare"]}
    by_device = training[training.tier == 2].device.value_counts()
    assert counts == {("2",): by_device.sum()} | {("2", d): n for d, n in by_device.items()}


def test_column_without_common_values_is_not_compared():
    training = ROWS.assign(country=ROWS.country.str.lower())
    reference = evaluate(ROWS, slices=["country", "device"], reference=training).findings[
        "reference"
    ]
    assert reference["columns"] == ["device"]
    assert reference["rare"] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": ROWS}, "set `slices` or `scan`"),
        ({"reference": ROWS[["age"]], "slices": ["country"]}, "none of the slice columns"),
        ({"reference": ROWS[:0], "slices": ["country"]}, "no rows"),
        ({"reference": "absent.parquet", "slices": ["country"]}, "`reference` cannot be read"),
    ],
)
def test_invalid_reference_is_rejected(options, message):
    with pytest.raises(ConfigError, match=message):
        evaluate(ROWS, **options)


def test_joint_tables_give_the_sums_of_every_column_and_pair():
    rng = np.random.default_rng(0)
    sizes = [2, 3, 5, 9, 30, 80]
    codes = [rng.integers(size, size=3000) for size in sizes]
    values = [list(map(str, range(size))) for size in sizes]
    columns = [DiscreteColumn(f"c{index}", each) for index, each in enumerate(values)]
    column_sets = [*combinations(range(6), 1), *combinations(range(6), 2)]
    plan = SearchPlan(BINARY_TASK, ColumnParser(NumberFormat()), columns, column_sets, [])
    slices = {f"c{i}": DictionaryColumn(codes[i], values[i]) for i in range(6)}
    weights = rng.random(3000)
    aggregator = SegmentAggregator(plan)
    aggregator.add(RowBatch([weights], [weights], weights, slices))

    assert len(plan.joint_sets) < len(column_sets) / 2
    tables = aggregator.build_tables()
    for column_set in column_sets:
        expected = np.zeros(plan.get_shape(column_set))
        max_level = MAX_PAIR_LEVELS if len(column_set) > 1 else None
        np.add.at(expected, tuple((codes[i] + 1).clip(0, max_level) for i in column_set), weights)
        np.testing.assert_allclose(tables[column_set][..., WEIGHT], expected)
