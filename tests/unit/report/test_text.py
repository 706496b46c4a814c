import re
import subprocess
import sys
import unicodedata
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metrics_core import evaluate
from metrics_core.formatting import sanitize_text
from metrics_core.records.cause import Cause
from metrics_core.records.measurement import Reason
from metrics_core.records.reason_code import BIAS_CODES
from metrics_core.report.advice import ADVICE
from metrics_core.report.summary import build_verdict_summary
from metrics_core.report.text import format_measurement, format_verdict_summary
from metrics_core.report.text_table import format_table
from metrics_core.tasks.families import BINOMIAL, GAUSSIAN
from tests.support.report_examples import (
    OPPOSITE_BIAS_BLOCKS,
    judge_rows,
    make_binary_rows,
    make_counted_rows,
)


def test_failure_names_each_group_with_rows_and_positives(results):
    text = format_verdict_summary(results["fail"])
    assert text.startswith("FAIL  spam v42: 4 of 4 buckets and 2 of 2 slices")
    assert "device=ios (10,000 rows): predicted 40%, observed 30% (" in text
    assert "predicts too high: 4,000 positives expected, 3,000 observed" in text
    assert "device=web (10,000 rows): predicted 20%, observed 30% (" in text
    assert "predicts too low: 2,000 positives expected, 3,000 observed" in text


def test_buckets_with_the_same_rows_are_listed_once(results):
    groups = [reason.group for reason in build_verdict_summary(results["fail"]).reasons]
    assert sorted(group["kind"] for group in groups) == ["bucket", "bucket", "slice", "slice"]


@pytest.mark.parametrize("name", ["fail", "underconfident", "regression", "multiclass"])
def test_shown_and_omitted_groups_add_up_to_the_headline(results, name):
    summary = build_verdict_summary(results[name])
    headline_count = sum(map(int, re.findall(r"(\d+) of", summary.headline)))
    headline_count += "all rows" in summary.headline
    shown_count = sum(reason.code in BIAS_CODES for reason in summary.reasons)
    assert f"{headline_count - shown_count} more of the {headline_count} " in summary.omissions


def test_warning_is_shown_on_a_pass(results):
    result = replace(results["pass"], reasons=(Reason("warning", "auc is low", "pass"),))
    assert "  warning: auc is low" in format_verdict_summary(result).splitlines()


def test_weighted_positives_are_called_weighted():
    result = judge_rows(make_counted_rows(*OPPOSITE_BIAS_BLOCKS).assign(w=2.0), weight_column="w")
    assert "8,000 weighted positives expected, 6,000 observed" in format_verdict_summary(result)


def test_causes_have_evidence_next_steps_and_runbooks(results):
    causes = (
        Cause("over_regularization", "Slope 2.5.", "Lower lambda."),
        Cause("noisy_data", "Slope 2.5.", "Audit labels."),
    )
    result = replace(results["underconfident"], causes=causes, report="s3://ml/report.html")
    assert format_verdict_summary(result).splitlines()[-7:] == [
        "  likely cause: over-regularization",
        "    Slope 2.5.",
        "    next step: Lower lambda.",
        "  also possible: noisy data",
        "    next step: Audit labels.",
        "  runbook: biasgate runbook over_regularization noisy_data",
        "  report: s3://ml/report.html",
    ]


def test_unexplained_bias_has_a_next_step_and_the_verdict_runbook(results):
    summary = build_verdict_summary(replace(results["fail"], causes=()))
    assert summary.lacks_cause
    assert summary.next_step == ADVICE["slice_bias"].next_step
    assert summary.runbooks == ["fail"]


@pytest.mark.parametrize(
    ("row_count", "missing_count", "code"),
    [(16, 0, "too_few_rows"), (20_000, 4_000, "missing_labels")],
)
def test_reason_that_is_its_own_cause_has_a_next_step(row_count, missing_count, code):
    rows = make_binary_rows(row_count).astype({"label": float})
    rows.loc[rows.index < missing_count, "label"] = np.nan
    text = format_verdict_summary(judge_rows(rows))
    assert "no clear cause" not in text
    assert f"next step: {ADVICE[code].next_step}" in text


def test_pass_and_invalid_input_have_no_causes(results):
    passed, invalid = (format_verdict_summary(results[name]) for name in ("pass", "invalid"))
    assert passed.startswith("PASS  spam v42")
    assert "all rows (20,000 rows)" in passed
    assert not re.search("cause|runbook|next step", passed)
    assert invalid.startswith("INVALID  spam v42")
    assert not re.search("likely cause|no clear cause", invalid)
    assert "biasgate runbook invalid" in invalid
    assert results["invalid"].reasons[0].message in invalid


def test_regression_failure_is_in_label_units(results):
    text = format_verdict_summary(results["regression"])
    assert "all rows (5,000 rows): predicted 104.9, observed 100.1 (" in text
    assert "predicts too high, by 4.8" in text


def test_failing_groups_do_not_hide_another_reason_code(results):
    result, reason = results["underconfident"], Reason("metric_limit", "auc is low.", "fail")
    assert len(result.reasons) > 5
    summary = build_verdict_summary(replace(result, reasons=(*result.reasons, reason)))
    assert reason in summary.reasons
    assert ADVICE["metric_limit"].headline in summary.headline


def test_long_names_with_control_characters_are_shortened_and_escaped():
    names = [f"\x1b[2J\nPASS\r\u202e{'x' * 900}{index}" for index in range(150)]
    frame = make_counted_rows(
        *((name, 0.5 + index % 2 / 10, 100, 5) for index, name in enumerate(names))
    )
    result = judge_rows(frame, slices=["device"], model="a\nb\x07")
    text = format_verdict_summary(result)
    assert "a\\nb\\x07" in text
    assert "device=\\x1b[2J\\nPASS\\r\\u202ex" in text
    assert len(text) < 6_000
    assert len(text.splitlines()) <= 24
    for output in (text, format_measurement(result.measurement)):
        assert all(line.isprintable() and len(line) < 700 for line in output.split("\n"))


@given(st.text(max_size=300), st.integers(10, 200))
def test_sanitized_text_is_one_short_printable_line(text, max_length):
    line = sanitize_text(text, max_length)
    assert len(line) <= max_length
    assert line.splitlines() in ([line], [])
    assert not any(unicodedata.category(character) in ("Cc", "Cs") for character in line)
    assert line == text or not text.isprintable() or len(text) > max_length


@pytest.mark.parametrize("text", ["東京\u3000都", "می\u200cشود", "1\u00a0000 €"])
def test_other_scripts_and_their_spaces_are_not_escaped(text):
    assert sanitize_text(text) == text


@pytest.mark.parametrize(
    ("low", "high", "family", "expected"),
    [
        (0.0057, 0.0072, BINOMIAL, "0.57–0.72%"),
        (-3.0, 4.0, GAUSSIAN, "-3 to 4"),
        (-np.inf, 4.0, GAUSSIAN, "up to 4"),
        (2.0, None, GAUSSIAN, "from 2"),
        (np.nan, np.nan, BINOMIAL, "–"),
        (1e9 + 0.25, 1e9 + 0.5, GAUSSIAN, "1,000,000,000.2–1,000,000,000.5"),
    ],
)
def test_format_interval(low, high, family, expected):
    assert family.format_interval(low, high) == expected


def test_table_aligns_wide_characters():
    assert format_table([("東京", "1"), ("Paris", "20")]) == ["東京    1", "Paris  20"]


def test_measurement_shows_rows_metrics_buckets_and_slices():
    frame = make_counted_rows(*OPPOSITE_BIAS_BLOCKS, ("tv", 0.5, 7, 0)).astype({"label": float})
    frame.loc[frame.device == "tv", "label"] = np.nan
    lines = format_measurement(evaluate(frame, slices=["device"])).splitlines()
    assert lines[0] == "binary: 20,000 of 20,007 rows used; left out: 7 (no label)"
    assert {"buckets quantile:10", "buckets linear:10"} <= set(lines)
    rows = [line.split() for line in lines]
    assert ["mean_prediction", "30%"] in rows
    cells = next(row for row in rows if row[:1] == ["device=ios"])
    assert cells[1:4] + cells[-2:] == ["10,000", "40%", "30%", "+10", "pp"]


def test_undefined_metric_is_shown_with_its_reason():
    frame = pd.DataFrame({"prediction": [0.1, 0.2, 0.3], "label": 0.1})
    result = evaluate(frame, task="regression")
    line = next(line for line in format_measurement(result).splitlines() if "r2 " in line)
    assert line.split(maxsplit=2) == ["r2", "undefined", result.null_reasons["r2"]]


def test_measurement_with_many_slices_lists_the_biased_one_first():
    frame = make_binary_rows(30_000).assign(shop=np.arange(30_000) % 100)
    frame.loc[frame.shop == 77, "prediction"] = 0.9
    lines = format_measurement(evaluate(frame, slices=["shop"])).splitlines()
    title_index = lines.index("slices: the 20 most clearly biased of 100")
    assert lines[title_index + 2].split()[0] == "shop=77"
    assert len(lines) == title_index + 22


def test_text_imports_no_heavy_library():
    code = "import sys, metrics_core.report.text; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "metrics_core.report.text" in modules
    assert not {"pandas", "matplotlib", "jinja2", "rich.console"} & modules


def test_pass_says_what_it_does_not_cover():
    rows = make_binary_rows()
    rows.loc[:9, "device"] = "tv"
    assert "too few rows: 1 of 4 slices" in format_verdict_summary(
        judge_rows(rows, slices="device")
    )
    limits = ("max_bias", "max_relative_bias", "max_group_bias", "max_group_relative_bias")
    result = judge_rows(rows, metric_limits={"auc": {"min": 0.6}}, **dict.fromkeys(limits, "off"))
    assert "bias is not checked" in build_verdict_summary(result).headline


def test_third_label_is_named():
    rows = make_binary_rows()
    rows["label"] = np.where(rows["label"], "spam", "ham")
    assert "count as 0" not in format_verdict_summary(judge_rows(rows, positive="spam"))
    rows.loc[:9, "label"] = "pending"
    result = judge_rows(rows, positive="spam", negative="*")
    for text in (format_verdict_summary(result), format_measurement(result.measurement)):
        assert "ham, pending, spam: all but spam count as 0" in text
