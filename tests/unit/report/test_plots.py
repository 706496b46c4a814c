import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from metrics_core import ConfigError, check, evaluate, history
from metrics_core.report import plots
from metrics_core.report.charts.model import Axis, Chart, Series, build_axis, compute_axis_limits
from metrics_core.report.charts.results import compute_calibration_points
from metrics_core.report.charts.svg import render_chart
from tests.support.report_examples import (
    judge_rows,
    make_binary_rows,
    make_counted_rows,
    make_regression_rows,
)


def get_points(figure, label):
    [line] = [line for line in figure.axes[0].lines if line.get_label().startswith(label)]
    return line.get_xydata()


def test_calibration_has_log_axes_and_shows_points_without_positives():
    rows = make_counted_rows(("", 0.03, 1000, 0), ("", 0.05, 1000, 20), ("", 0.2, 1000, 100))
    figure = plots.calibration_plot(evaluate(rows))
    [axes] = figure.axes
    assert axes.get_xscale() == axes.get_yscale() == "log"
    assert get_points(figure, "rows") == pytest.approx(np.array([[0.05, 0.02], [0.2, 0.1]]))
    [(x, y)] = get_points(figure, "zero")
    assert x == pytest.approx(0.03)
    assert axes.get_ylim()[0] < y < 0.02
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_points_are_merged_only_where_they_expect_few_positives():
    # These 1,000-row blocks expect 8, 9, 10, 100, 200 and 300 positives.
    blocks = zip((0.008, 0.009, 0.01, 0.1, 0.2, 0.3), (0, 6, 12, 90, 190, 290), strict=True)
    rows = make_counted_rows(*(("", prediction, 1000, count) for prediction, count in blocks))
    x, y = compute_calibration_points(evaluate(rows))
    assert x == pytest.approx([0.009, 0.1, 0.2, 0.3])
    assert y == pytest.approx([0.006, 0.09, 0.19, 0.29])


@pytest.mark.parametrize(("factor", "low", "high"), [(1, 0.35, 0.65), (2, 0.95, 1)])
def test_rare_event_bias_puts_the_points_on_one_side(factor, low, high):
    rows = make_binary_rows(500_000, shift=np.log(factor), intercept=-7.6)
    x, y = compute_calibration_points(evaluate(rows))
    assert (y > 0).all()
    assert low <= (y < x).mean() <= high


def test_small_high_bucket_does_not_hide_failing_rare_buckets():
    blocks = ("", 0.001, 100_000, 50), ("", 0.002, 100_000, 100), ("", 0.12, 42, 5)
    figure = plots.bias_plot(judge_rows(make_counted_rows(*blocks), buckets=["edges:0.0015,0.1"]))
    [axes] = figure.axes
    assert axes.get_xscale() == "log"
    failing = get_points(figure, "fail")
    assert failing == pytest.approx(np.array([[0.001, 2], [0.002, 2]]))
    # The limit is 25%. On the axes, the markers are a quarter of their height above it.
    heights = np.log([1.25, 2]) / np.ptp(np.log(axes.get_ylim()))
    assert heights[1] - heights[0] > 0.25


def test_regression_has_linear_axes_and_residuals_of_the_opposite_sign():
    result = evaluate(make_regression_rows(shift=5), task="regression")
    assert plots.calibration_plot(result).axes[0].get_yscale() == "linear"
    residuals = get_points(plots.residual_plot(result), "rows")[:, 1]
    assert residuals.mean() == pytest.approx(-5, abs=0.5)
    assert get_points(plots.bias_plot(result), "measured")[:, 1].max() > 5


def test_drawn_interval_is_the_one_that_decides(results):
    figure, groups = plots.interval_plot(results["fail"]), results["fail"].groups
    buckets = groups[groups.kind == "bucket"]
    bounds = figure.axes[0].lines[0].get_ydata()
    assert set(bounds[~np.isnan(bounds)]) == {*buckets.label_low, *buckets.label_high}
    band = figure.axes[0].patches[0].get_xy()[:, 1]
    assert set(band) == {*buckets.allowed_low, *buckets.allowed_high}
    assert set(get_points(figure, "fail")[:, 0].round(9)) == {0.2, 0.4}


def test_distribution_is_close_to_a_histogram_of_the_rows():
    rows = make_regression_rows(100_000)
    figure = plots.distribution_plot(evaluate(rows, task="regression"))
    x, y = figure.axes[0].patches[0].get_xy()[:-1].T
    edges, shares = x[::2], y[1:-1:2]
    assert shares.sum() == pytest.approx(1)
    assert shares == pytest.approx(np.histogram(rows.prediction, edges)[0] / len(rows), abs=0.004)


def test_class_is_selected_by_name(results):
    result = results["multiclass"]
    x, y = get_points(plots.calibration_plot(result, "eel"), "rows").T
    assert (x > y).all()
    assert plots.calibration_plot(result).axes[0].get_ylabel() == "share correct"
    for name, suggestion in (("eal", "'eel'"), (None, "'cat'")):
        with pytest.raises(ConfigError, match=f"class_name.*{suggestion}"):
            plots.interval_plot(result, name)


@pytest.mark.parametrize("plot", [plots.calibration_plot, plots.bias_plot])
def test_invalid_input_cannot_be_plotted(results, plot):
    with pytest.raises(ConfigError, match="no groups to plot"):
        plot(results["invalid"])


def test_trend_plot_takes_a_history_and_axes(store):
    options = {"store": store, "raise_on_failure": False}
    runs = [check(make_binary_rows(shift=shift), **options) for shift in (0, 1)]
    axes = Figure().add_subplot()
    assert plots.trend_plot(history(store=store), ax=axes) is axes.figure
    assert get_points(axes.figure, "fail").tolist() == [[1, runs[1].metrics.bias]]


def test_svg_positions_follow_the_axes():
    series = [
        Series("square", "red", [2.5, 11], [10, 10]),
        Series("line", "blue", [0, 5, np.nan, 10], [1, 100, np.nan, 1]),
    ]
    chart = Chart(Axis("x", (0, 10), {}), Axis("y", (1, 100), {}, is_log=True), series)
    svg = render_chart(chart, "title")
    assert re.findall(r'<svg x="(.*?)" y="(.*?)"', svg) == [("25.0%", "50.0%")]
    assert 'd="M0 1000L500 0M1000 1000"' in svg


@given(st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=3), st.booleans())
def test_axis_has_a_few_distinct_ticks_within_its_limits(values, is_log):
    axis = build_axis("", compute_axis_limits(values, is_log=is_log), is_log=is_log)
    assert 1 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 7
    assert (np.abs(axis.normalize(list(axis.ticks)) - 0.5) < 0.501).all()


def test_page_needs_no_matplotlib_and_plots_need_no_pyplot():
    code = """if True:
        import sys, metrics_core
        result = metrics_core.evaluate(predictions=[0.2, 0.7], labels=[0, 1])
        result._repr_html_()
        assert "matplotlib" not in sys.modules
        from metrics_core.report import plots
        plots.calibration_plot(result)._repr_png_()
        assert "matplotlib.pyplot" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)
