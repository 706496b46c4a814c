"""Renders the pages that list models and runs. `api.dashboard` loads their content."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from metrics_core.records.gate_result import HistoryEntry
from metrics_core.records.metrics import get_summary_means
from metrics_core.records.overview import RunSummary
from metrics_core.report.charts.runs import build_means_chart
from metrics_core.report.charts.svg import render_chart
from metrics_core.report.html import get_template_environment
from metrics_core.tasks import get_task

type UrlBuilder = Callable[..., str]
"""Takes a page's path and its query parameters."""


def render_page(name: str, build_url: UrlBuilder, **context: Any) -> str:
    return _get_environment().get_template(f"dashboard/{name}.html").render(context, url=build_url)


@cache
def _get_environment() -> jinja2.Environment:
    environment = get_template_environment().overlay()
    environment.globals = environment.globals | {
        "get_task": get_task,
        "get_summary_means": get_summary_means,
        "scale_sparkline": scale_sparkline,
    }
    return environment


def render_means_chart(runs: Sequence[HistoryEntry], starts: Mapping[str, datetime]) -> Markup:
    predicted, observed = zip(*(get_summary_means(run.metrics) for run in runs), strict=True)
    timestamps, versions = [starts[run.id] for run in runs], [run.model_version for run in runs]
    family = get_task(runs[-1].task).family
    chart = build_means_chart(timestamps, versions, predicted, observed, family)
    return render_chart(chart, "Predicted and observed")


def scale_sparkline(runs: Sequence[RunSummary]) -> list[tuple[str, int, float, float]]:
    """Return each run's verdict and the x, y and height of its bar in a 120 × 22 box."""
    max_bias = max(abs(run.bias or 0) for run in runs) or 1
    bars = []
    for age, run in enumerate(reversed(runs)):
        height = 10 * (run.bias or 0) / max_bias
        bars.append((run.verdict, 116 - 4 * age, 10 - max(height, 0), abs(height) + 2))
    return bars
