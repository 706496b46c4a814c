import base64
import csv
import io
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from metrics_core import evaluate
from metrics_core.records.cause import Cause
from metrics_core.report.html import render_report
from metrics_core.report.text import format_verdict_summary
from tests.support.report_examples import (
    EXAMPLES,
    judge_multiclass_rows,
    judge_rows,
    make_binary_rows,
    make_counted_rows,
    make_earlier_run,
    make_regression_rows,
)

MARKUP = ['<img src="x">', "</td><script>a</script>", "$a_{$ & $b$", "{{ 7*7 }}", "東京 Ελλάδα"]
CAUSES = (Cause("overfitting", "Some evidence. " * 12, "Take a `step`. " * 12),)


def load_text(page, html):
    page.set_content(html)
    return page.inner_text("body")


def get_bottom(locator):
    box = locator.bounding_box()
    return box["y"] + box["height"]


def read_download(html):
    [content] = re.findall(r'href="data:text/csv;base64,([^"]*)"', html)
    return list(csv.DictReader(io.StringIO(base64.b64decode(content).decode("utf-8-sig"))))


def make_slice_result(slice_count, failure_count, prefix=""):
    """The slices numbered below `failure_count` are 40 points too high."""
    blocks = [
        (f"{prefix}{index}", 0.5 + index % 2 / 50, 100, 10 if index < failure_count else 51)
        for index in range(slice_count)
    ]
    return judge_rows(make_counted_rows(*blocks), slices=["device"], buckets=["linear:2"])


@pytest.mark.parametrize("name", EXAMPLES)
def test_page_has_the_terminal_headline_and_loads_nothing(page, results, name):
    html = render_report(results[name])
    page.set_content(html)
    headline = format_verdict_summary(results[name]).splitlines()[0]
    assert page.inner_text("h1").split() == headline.split()
    assert ("Next step" in page.inner_text("header")) == (name != "pass")
    assert page.requests == []
    assert not re.search(r"<script|https?:|\bnan\b|\bNone\b[^ ]|\de-\d", html)
    assert (page.locator(".chart").count() > 0) == (name != "invalid")


def test_binary_report_has_groups_and_metrics(page, results):
    text = load_text(page, render_report(results["fail"]))
    assert page.locator("h2").first.inner_text() == "Worst groups"
    row = r"device=ios\s+fail\s+10,000\s+40%\s+30%.*\+10 pp\s+4,000 / 3,000"
    assert re.search(row, page.inner_text("#worst-groups"))
    assert re.search(r"could have detected is ±0\.8\d* pp", text)
    assert "quantile:10: up to 10 ranges" in text
    metrics = dict(line.split("\t")[:2] for line in page.inner_text(".metrics table").splitlines())
    assert {"auc", "calibration_slope", "mcb", "dsc", "unc"} <= metrics.keys()
    assert metrics["brier"] == "0.22"
    assert metrics["mean_prediction"] == "30%"


def test_slices_come_first_when_only_they_fail(page):
    blocks = [
        (device, prediction, 5_000, int(5_000 * (prediction + difference)))
        for prediction in (0.3, 0.5)
        for device, difference in (("ios", 0.1), ("web", -0.1))
    ]
    page.set_content(render_report(judge_rows(make_counted_rows(*blocks), slices=["device"])))
    headings = page.locator("h2").all_inner_texts()
    assert headings[:3] == ["Worst groups", "Slices, worst first", "All rows"]
    assert headings.count("Slices, worst first") == 1


@pytest.mark.parametrize(("device", "order"), [("ios", "ui"), ("web", "iu")])
def test_bar_shows_the_interval_on_the_biased_side_of_the_band(page, results, device, order):
    page.set_content(render_report(results["fail"]))
    row = page.locator("#slices tr", has=page.get_by_text(f"device={device}", exact=True))
    left, right = (row.locator(tag).bounding_box() for tag in order)
    assert left["x"] + left["width"] < right["x"]


def test_regression_errors_are_compared_with_the_label_scale(page):
    frame = pd.DataFrame({"label": [0.0, 20.0] * 50, "prediction": [5.0, 15.0] * 50})
    text = load_text(page, render_report(judge_rows(frame, task="regression")))
    assert "label's sd\t10\t" in text
    assert re.search(r"rmse\t5\t.*0\.5 × the label's sd", text)
    assert "r2\t0.75\t" in text
    assert "A high R² does not say" in text
    assert "Residuals against prediction" in text


def test_many_classes_get_few_charts_with_the_worst_first(page):
    page.set_content(
        render_report(judge_multiclass_rows([f"c{n}" for n in range(40)], last_class_factor=3))
    )
    titles = page.locator("figure h3").all_inner_texts()
    assert titles[:2] == ["Calibration of class c39", "Bias per bucket of class c39"]
    assert len(titles) == 7
    assert page.locator("#overall tbody tr, #overall li").count() == 40


def test_user_text_is_escaped(page):
    frame = make_counted_rows(*((value, 0.5 + n / 100, 200, 10) for n, value in enumerate(MARKUP)))
    sliced = judge_rows(
        frame.rename(columns={"device": "<b>"}), slices=["<b>"], model="</title><p>"
    )
    sliced = replace(sliced, causes=(Cause("overfitting", f"`{MARKUP[0]}`", MARKUP[1]),))
    for result, prefix in ((sliced, "<b>="), (judge_multiclass_rows(MARKUP, 500), "class ")):
        history = [make_earlier_run(result.measurement, "pass")]
        text = load_text(page, render_report(replace(result, store=MARKUP[0]), history))
        assert all(prefix + value in text for value in MARKUP)
        assert page.locator("img, script").count() == 0
        assert result.model in page.title()


def test_baseline_and_scan_are_shown(page):
    frame = make_binary_rows().assign(champion=lambda rows: rows.prediction)
    frame.loc[frame.device == "web", "prediction"] = 0.6
    text = load_text(page, render_report(judge_rows(frame, baseline="champion", scan=["device"])))
    assert "Against the baseline (champion) on the same 20,000 rows" in text
    errors = [((frame[name] - frame.label) ** 2).mean() for name in ("prediction", "champion")]
    assert "brier\t{:.4g}\t{:.4g}\t".format(*errors) in text
    assert f"device=web\t{(frame.device == 'web').sum():,}\t60%" in text


def test_every_failing_slice_is_a_full_row_and_the_others_are_compact(page):
    page.set_content(render_report(make_slice_result(200, 30)))
    failing = page.locator("#slices table").first.locator("tr.is-fail bdi").all_text_contents()
    assert sorted(failing) == sorted(f"device={index}" for index in range(30))
    compact = page.locator("#slices .compact bdi").all_text_contents()
    assert sorted(compact) == sorted(f"device={index}" for index in range(30, 200))


def test_slices_beyond_the_page_are_in_the_download():
    html = render_report(make_slice_result(600, 30))
    downloaded = {row["group"]: row for row in read_download(html)}
    shown = set(re.findall(r"<bdi>(device=\d+)</bdi>", html))
    assert sorted([*shown, *downloaded]) == sorted(f"device={index}" for index in range(600))
    assert {(row["rows"], row["mean_label"]) for row in downloaded.values()} == {("100", "0.51")}


@pytest.mark.parametrize("padding", [70, 400])
def test_long_names_that_differ_in_the_middle_are_distinct_and_complete(page, padding):
    names = [f"{'a' * padding}{index}{'z' * padding}" for index in range(3)]
    blocks = [(name, 0.5 + index / 100, 200, 10) for index, name in enumerate(names)]
    result = judge_rows(make_counted_rows(*blocks), slices=["device"])
    page.set_content(render_report(result))
    cells = page.locator("#slices table").first.locator("td:first-child")
    assert len(set(cells.all_inner_texts())) == 3
    assert all(name in "".join(cells.all_text_contents()) for name in names)
    lines = format_verdict_summary(result).splitlines()
    printed = [line.split(" (")[0] for line in lines if line.startswith("  device=")]
    assert len(set(printed)) == len(printed) > 1


def test_half_a_million_groups_with_long_escaped_names_fit_into_500_kb():
    # Regression has two charts of points, and a quotation mark takes five bytes in HTML.
    frame = make_regression_rows(shift=9)
    frame["device"] = '"' * 900 + (frame.index % 50).astype(str)
    buckets = ["quantile:100", "linear:200"]
    result = judge_rows(
        frame, task="regression", slices=["device"], buckets=buckets, model='"' * 999
    )
    repeated = np.resize(result.table.find_kinds("slice", "slice_bucket"), 500_000)
    table = result.table.select(np.r_[result.table.find_kinds("all", "bucket"), repeated])
    points = result.measurement.calibration_points.select(np.arange(1_000) // 100)
    measurement = replace(result.measurement, calibration_points=points)
    html = render_report(replace(result, table=table, measurement=measurement))
    assert 400_000 < len(html.encode()) < 500_000


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize(
    ("predictions", "labels", "options"),
    [
        ([0.5], [1], {}),
        ([0.0] * 40, [0] * 40, {"max_bias": 0, "max_group_bias": 0}),
        ([0.0, 1.0, 1e-300] * 40, [1, 0, 0] * 40, {"max_group_bias": "off"}),
        ([0.0, 0.001, 0.002, 0.9] * 40, [0] * 160, {}),
        ([1.0] * 40, [1] * 39 + [0], {}),
        ([1e9 + 0.5, 1e9 + 1] * 40, [1e9, 1e9 + 1] * 40, {"task": "regression"}),
        ([-1e30, 1e30] * 40, [0, 0] * 40, {"task": "regression"}),
    ],
)
def test_degenerate_data_gives_a_report(predictions, labels, options):
    result = judge_rows(pd.DataFrame({"prediction": predictions, "label": labels}), **options)
    html = render_report(result)
    assert html.count('class="chart"') == 4
    assert not re.search(r"(?<![a-z])(nan|inf)(?![a-z])", html)


def test_notebook_fragment_styles_only_itself(page, results):
    for result, expected in (
        (evaluate(make_binary_rows()), "not judged"),
        (results["fail"], "FAIL"),
    ):
        html = result._repr_html_()
        assert expected in load_text(page, html)
        assert "<html" not in html
        assert page.locator(".chart").count() == 4
        [style] = re.findall("<style>(.*?)</style>", html, re.DOTALL)
        selectors = re.findall(r"([^{}]+)\{", re.sub(r"/\*.*?\*/", "", style))
        assert all(selector.strip().startswith((".biasgate", "@")) for selector in selectors)


@pytest.mark.parametrize("name", ["fail", "regression", "multiclass"])
def test_phone_shows_the_next_step_first_and_nothing_overflows(page, results, name):
    page.set_viewport_size({"width": 390, "height": 700})
    page.set_content(render_report(replace(results[name], causes=CAUSES)))
    assert page.locator("header dt").all_inner_texts() == [
        "Likely cause",
        "Next step",
        "Since when",
    ]
    assert get_bottom(page.locator("header dd").last) < 700
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    status = page.locator("#worst-groups .status").first.bounding_box()
    assert status["x"] + status["width"] <= 390
    assert page.locator(".chart text").first.bounding_box()["height"] >= 12


def test_the_group_tables_fit_at_every_width(page, results):
    page.set_content(render_report(results["fail"]))
    for width in (700, 770, 900, 1030):
        page.set_viewport_size({"width": width, "height": 700})
        overflows = page.locator(".scroll:has(.groups)").evaluate_all(
            "nodes => nodes.map(node => node.scrollWidth - node.clientWidth)"
        )
        assert set(overflows) == {0}, width


@pytest.mark.parametrize("color_scheme", ["light", "dark"])
def test_text_contrasts_with_the_background(page, results, color_scheme):
    page.emulate_media(color_scheme=color_scheme)
    page.set_content(render_report(results["fail"]))

    def get_brightness(selector, style):
        color = page.locator(selector).first.evaluate(f"node => getComputedStyle(node).{style}")
        return np.mean([int(channel) for channel in re.findall(r"\d+", color)[:3]])

    background = get_brightness(".biasgate", "backgroundColor")
    assert (background < 50) == (color_scheme == "dark")
    assert get_brightness("body", "backgroundColor") == background
    assert abs(get_brightness("td", "color") - background) > 180
    assert abs(get_brightness(".chart text", "fill") - background) > 130


def test_runbook_opens_from_the_header(page, results):
    page.set_content(render_report(replace(results["fail"], causes=CAUSES)))
    target = page.get_by_text("Open the runbook").get_attribute("href")
    assert target == "#runbook-overfitting"
    assert page.locator(f"{target} pre").first.is_visible()
    links = page.locator("a").evaluate_all("links => links.map(link => link.getAttribute('href'))")
    assert all(page.locator(link).count() == 1 for link in set(links))


def test_nothing_is_cut_off_in_print(page, results):
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})
    page.set_content(render_report(results["pass"]))
    boxes = [element.bounding_box() for element in page.locator("table, .chart").all()]
    assert max(box["x"] + box["width"] for box in boxes) <= 701
