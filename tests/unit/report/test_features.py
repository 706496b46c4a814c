"""How the summary and the page show waivers, accumulated runs, bands, filters and diffs."""

from dataclasses import replace

from metrics_core import check, diff
from metrics_core.records.measurement import Reason
from metrics_core.report.bands import build_band_tables
from metrics_core.report.history import format_diff
from metrics_core.report.html import render_report
from metrics_core.report.summary import build_verdict_summary
from metrics_core.report.text import format_measurement, format_verdict_summary
from tests.support.report_examples import judge_rows, make_counted_rows, make_earlier_run

CALIBRATED_BLOCKS = [("web", 0.2, 50_000, 10_000), ("web", 0.4, 50_000, 20_000)]


def render_both(result):
    return format_verdict_summary(result), render_report(result)


def test_waived_slice_is_stated_and_not_counted_as_failing():
    waiver = {
        "slice": {"device": "tv"},
        "expires_at": "2099-01-01",
        "owner": "ads",
        "reason": "T-7",
    }
    blocks = [*CALIBRATED_BLOCKS, ("tv", 0.2, 500, 250)]
    passed = judge_rows(make_counted_rows(*blocks), slices=["device"], waivers=[waiver])
    failed = judge_rows(
        make_counted_rows(*blocks, ("ios", 0.4, 500, 50)), slices=["device"], waivers=[waiver]
    )
    assert "passes only with 1 waiver" in build_verdict_summary(passed).headline
    assert build_verdict_summary(failed).headline.startswith("1 of 3 slices")
    assert all("T-7" in text for text in (*render_both(passed), *render_both(failed)))
    assert '<tr class="is-waived"><td><bdi>device=tv</bdi>' in render_report(failed)


def test_persistent_bias_gives_its_start_and_charts_its_group(results):
    result = results["pass"]
    slices = result.table.select(result.table.find_kinds("slice")).to_json_records()
    [group] = [group for group in slices if group["slice"] == {"device": "ios"}]
    group["since"] = "2020-01-03T00:00:00+00:00"
    result = replace(
        result, verdict="fail", reasons=(Reason("persistent_bias", "m", "fail", group),)
    )
    html = render_report(result, [make_earlier_run(result.measurement, "pass")])
    assert "accumulated since 2020-01-03." in html
    assert '<tr class="is-persistent"><td><bdi>device=ios</bdi>' in html
    assert "Predicted and observed: device=ios" in html


def test_pooled_pass_says_so(results):
    result = replace(results["pass"], pooled_run_ids=("a", "b"))
    assert all("2 earlier runs" in text for text in render_both(result))


def test_bands_are_in_ascending_order_with_totals():
    rows = make_counted_rows((100, 0.1, 1000, 300), (9, 0.2, 1000, 100), (30, 0.4, 1000, 400))
    result = judge_rows(rows, slices=["device"], slice_buckets={"device": "edges:10,50"})
    [(title, table)] = build_band_tables(result.table, result.measurement.family).items()
    assert [row[3:] for row in table] == [
        ["expected", "actual", "actual / expected", "status"],
        ["200", "100", "0.5", "fail"],
        ["400", "400", "1", "ok"],
        ["100", "300", "3", "fail"],
    ]
    assert all(
        title in text for text in (*render_both(result), format_measurement(result.measurement))
    )


def test_filtered_rows_are_counted():
    result = judge_rows(
        make_counted_rows(*CALIBRATED_BLOCKS, ("tv", 0.2, 500, 250)), exclude={"device": "tv"}
    )
    assert all("500 (not selected" in text for text in render_both(result))


def test_group_that_fails_in_this_run_and_persistently_is_listed_once(results):
    result = results["regression"]
    persistent = replace(result.reasons[0], code="persistent_bias")
    summary = build_verdict_summary(replace(result, reasons=(*result.reasons, persistent)))
    assert summary == build_verdict_summary(result)


def test_diff_marks_only_the_changes_within_noise(store):
    options = {"store": store, "slices": ["device"], "raise_on_failure": False}
    before, after = (
        check(
            make_counted_rows(("ios", 0.2, 2000, ios_count), ("web", 0.4, 2000, web_count)),
            **options,
        )
        for ios_count, web_count in ((400, 800), (900, 805))
    )
    lines = format_diff(diff(before.id, after.id, store=store)).splitlines()
    assert [line.split()[0] for line in lines if "within noise" in line] == ["device=web"]
