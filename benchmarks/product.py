"""The job of the baselines, run by biasgate."""

import re
from typing import Any

import metrics_core
from benchmarks.baselines import LINEAR_BUCKET_COUNT, Job, Results, format_group

QUANTILE_BUCKETS, LINEAR_BUCKETS = BUCKETS = ["quantile:20", f"linear:{LINEAR_BUCKET_COUNT}"]


def run_job(job: Job) -> Any:
    return metrics_core.evaluate(job.source, buckets=BUCKETS, **job.options)


def list_group_keys(document: dict[str, Any]) -> list[str]:
    """Return the baselines' key for each group in the output of `to_dict()`.

    Quantile buckets are numbered in order, so their keys match only if no two edges are equal.
    """
    buckets = [group for group in document["groups"] if group["kind"] == "bucket"]
    quantile_edges: dict[str | None, list[float]] = {}
    for group in buckets:
        if group["bucketing"] == QUANTILE_BUCKETS:
            quantile_edges.setdefault(group.get("class"), []).append(group["upper"])
    minimum, maximum = 0, 1
    if document["task"] == "regression":
        minimum = min(group["lower"] for group in buckets)
        maximum = max(group["upper"] for group in buckets)

    keys = []
    for group in document["groups"]:
        items = {column: parse_band_index(value) for column, value in group["slice"].items()}
        if group["bucketing"] == QUANTILE_BUCKETS:
            items["quantile"] = quantile_edges[group.get("class")].index(group["upper"])
        elif group["bucketing"] == LINEAR_BUCKETS:
            fraction = (group["lower"] - minimum) / (maximum - minimum)
            items["linear"] = round(LINEAR_BUCKET_COUNT * fraction)
        prefix = f"class={group['class']}:" if "class" in group else ""
        keys.append(prefix + format_group(items.items()))
    return keys


def parse_band_index(value: str | None) -> int | str | None:
    """Return the index of a quantile band such as "Q1/5", and any other `value` unchanged."""
    return int(match[1]) - 1 if (match := re.fullmatch(r"Q(\d+)/\d+", value or "")) else value


def extract_document_results(document: dict[str, Any]) -> Results:
    """Convert the output of `to_dict()` to the results that the baselines return."""
    results = {name: value for name, value in document["metrics"].items() if value is not None}
    for key, group in zip(list_group_keys(document), document["groups"], strict=True):
        results[key] = group["bias"]
    for segment in document["findings"].get("scan", ()):
        results[f"scan:{format_group(sorted(segment['slice'].items()))}"] = segment["bias"]
    return results


def extract_results(measurement: Any) -> Results:
    """Like `extract_document_results`, plus the variances of `unit`, which are not in the JSON."""
    document, table = measurement.to_dict(), measurement.table
    results = extract_document_results(document)
    if measurement.config.unit:
        # biasgate's residual is the negated error.
        bias = table["bias"]
        variances = table["unit_rr"] + 2 * bias * table["unit_wr"] + bias**2 * table["unit_ww"]
        for key, variance in zip(list_group_keys(document), variances, strict=True):
            results[f"variance:{key}"] = variance
    return results
