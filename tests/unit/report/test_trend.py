from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from metrics_core import check, evaluate
from metrics_core.records.period import Period
from metrics_core.report.charts.runs import build_means_chart
from metrics_core.report.html import render_report
from metrics_core.report.trend import TrendRun, build_trend, format_period, format_since_when
from metrics_core.tasks.families import BINOMIAL
from tests.support.report_examples import (
    get_day_options,
    judge_multiclass_rows,
    judge_rows,
    make_binary_rows,
    make_counted_rows,
    make_earlier_run,
)

NEW_YEAR = datetime(2027, 1, 1, tzinfo=UTC)


def make_runs(*descriptions):
    """Each description is `version:verdict`, for consecutive days from January 1."""
    runs = []
    for index, description in enumerate(descriptions):
        version, verdict = description.split(":")
        period = Period(NEW_YEAR + timedelta(index), NEW_YEAR + timedelta(index + 1))
        runs.append(TrendRun(period.until, period, verdict, version or None))
    return runs


@pytest.mark.parametrize(
    ("descriptions", "expected"),
    [
        (["7:pass", "7:fail"], "New with this run (2027-01-02). Its last pass: 2027-01-01."),
        (["7:pass", "7:pass", "7:invalid", "7:fail"], "Since 2027-01-03: no pass in 2 runs"),
        (["7:pass", "7:fail", "7:fail", "8:pass", "7:fail"], "Since 2027-01-02: no pass in 3 runs"),
        ([":fail", ":fail"], "At least since 2027-01-01: no pass in 2 runs of this model."),
        (["7:pass", "7:fail", "8:fail"], "This is the first run of this version"),
        (["7:pass", "8:fail", "8:fail"], "The last pass was of version 7: 2027-01-01."),
        (["7:fail", "8:fail", "7:pass", "7:pass"], "2 of the last 3 runs of this version passed."),
    ],
)
def test_since_when_names_the_judged_days_of_this_version(descriptions, expected):
    assert expected in format_since_when(make_runs(*descriptions))


@pytest.mark.parametrize(
    ("hours", "expected"),
    [
        (24, "2027-01-01"),
        (72, "2027-01-01 to 2027-01-03"),
        (6, "2027-01-01 00:00 UTC to 2027-01-01 06:00 UTC"),
    ],
)
def test_period_excludes_the_day_on_which_it_ends(hours, expected):
    assert format_period(Period(NEW_YEAR, NEW_YEAR + timedelta(hours=hours))) == expected


@pytest.mark.parametrize(
    ("prediction", "positive_count", "expected"),
    [(0.1, 600, ([0.3, 0.3, 0.1], [0.3] * 3)), (0.3, 1000, ([0.3] * 3, [0.3, 0.3, 0.5]))],
)
def test_both_means_of_the_failing_slice_show_which_moved(prediction, positive_count, expected):
    healthy = make_counted_rows(("ios", 0.3, 2000, 600), ("web", 0.2, 2000, 400))
    history = [
        make_earlier_run(evaluate(healthy, slices=["device"], **get_day_options(day)), "pass")
        for day in (1, 2)
    ]
    frame = make_counted_rows(("ios", prediction, 2000, positive_count), ("web", 0.2, 2000, 400))
    result = judge_rows(frame, slices=["device"], **get_day_options(3))
    index = list(result.table["slice_name"]).index("device=ios")
    predicted, observed = build_trend(result, history).load_group_means(index)
    assert predicted == pytest.approx(expected[0])
    assert observed == pytest.approx(expected[1])
    html = render_report(result, history)
    assert 'aria-label="Predicted and observed: device=ios"' in html
    assert "Rows of 2027-01-03" in html


def test_trend_follows_the_failing_class(results):
    earlier = make_earlier_run(judge_multiclass_rows(["cat", "dog", "eel"]).measurement, "pass")
    html = render_report(results["multiclass"], [earlier])
    assert 'aria-label="Predicted and observed: class eel"' in html


def test_invalid_runs_leave_a_gap(results):
    history = [make_earlier_run(results[name].measurement, name) for name in ("pass", "invalid")]
    for name, chart_count in (("fail", 7), ("invalid", 1)):
        html = render_report(results[name], history)
        assert html.count('class="chart"') == chart_count
        assert "nan" not in html.split("</style>")[-1].split('id="runbooks"')[0]


def test_version_change_is_marked_between_its_runs():
    timestamps = [NEW_YEAR + timedelta(day) for day in range(4)]
    chart = build_means_chart(timestamps, ["1", "1", "2", "2"], [0.1] * 4, [0.2] * 4, BINOMIAL)
    [series] = [series for series in chart.series if series.label == "version change"]
    assert list(series.x[:2]) == [1.5, 1.5]


def test_other_tasks_are_not_in_the_trend(results):
    earlier = make_earlier_run(results["pass"].measurement, "pass")
    trend = build_trend(results["fail"], [replace(earlier, task="regression"), earlier])
    assert [run.task for run in trend.earlier_runs] == ["binary"]


def test_retry_is_not_its_own_history(store):
    options = {"store": store, "run_id": "r", "as_of": "2026-03-01", "raise_on_failure": False}
    check(make_binary_rows(100), **options)
    path = Path(check(make_binary_rows(100), **options).report.removeprefix("file://"))
    assert "No earlier run" in path.read_text("utf-8")
