"""Stored runs as text: the output of `history`, `recheck` and `diff`."""

from collections.abc import Sequence
from typing import Any

from metrics_core.formatting import (
    UNDEFINED,
    format_count,
    format_slice_name,
    format_timestamp,
    sanitize_text,
    shorten_name,
)
from metrics_core.records.diff import BiasChange, Diff, SlicingAttribution
from metrics_core.records.metrics import get_summary_means
from metrics_core.report.text_table import format_csv_row, format_table
from metrics_core.tasks import get_task
from metrics_core.tasks.families import BINOMIAL, Family

Run = dict[str, Any]
MAX_DIFF_CLASSES = 5
MAX_DIFF_SLICES = 8
_WITHIN_NOISE = "within noise"


def format_history(runs: Sequence[Run]) -> str:
    rows: list[Sequence[str]] = [
        ("as of", "version", "verdict", "id", "rows", "predicted", "observed", "bias")
    ]
    notes = set()
    for run in runs:
        task = get_task(run["task"])
        family, means, bias = task.family, get_summary_means(run), run[task.summary_bias_metric]
        if task.has_classes:
            notes.add("For multiclass runs, the figures are those of the most probable class.")
        numbers = *map(family.format_value, means), family.format_difference(bias)
        rows.append((*_format_run_prefix(run), run["id"], f"{run['rows']:,}", *numbers))
    return "\n".join([*format_table(rows, text_column_count=4), *notes])


def format_recheck(runs: Sequence[Run]) -> str:
    rows = [("as of", "version", "was", "would be", "why")]
    rows += [
        (*_format_run_prefix(run), run["new_verdict"], sanitize_text(run["reason"] or "", 200))
        for run in runs
    ]
    old_count, new_count = (
        sum(run[key] != "pass" for run in runs) for key in ("verdict", "new_verdict")
    )
    total = (
        f"These limits would have blocked {new_count:,} of {format_count(len(runs), 'run')}; "
        f"their own blocked {old_count:,}."
    )
    return "\n".join([*format_table(rows, text_column_count=5), "", total])


def format_diff(diff: Diff) -> str:
    family = get_task(diff.task).family
    blocks = [f"before: {diff.before}\nafter:  {diff.after}"]
    for change in diff.changes[:MAX_DIFF_CLASSES]:
        blocks.append(_format_change(change, family))
        blocks += (_format_attribution(attribution, family) for attribution in change.splits)
    if (hidden_count := len(diff.changes) - MAX_DIFF_CLASSES) > 0:
        blocks.append(f"and {format_count(hidden_count, 'more class')}: see --json")
    if not diff.changes[0].splits:
        blocks.append("The runs share no slicing. To split the change, give both the same --slice.")
    return "\n\n".join(blocks)


def format_csv(runs: Sequence[Run], columns: Sequence[str]) -> str:
    rows = [columns, *([run[column] for column in columns] for run in runs)]
    return "".join(map(format_csv_row, rows))


def _format_run_prefix(run: Run) -> tuple[str, str, str]:
    version = sanitize_text(run["model_version"] or UNDEFINED, 40)
    return format_timestamp(run["as_of"]), version, run["verdict"]


def _format_change(change: BiasChange, family: Family) -> str:
    subject = "" if change.class_name is None else f" of class {shorten_name(change.class_name)}"
    before, after, difference = map(
        family.format_difference, (change.bias_before, change.bias_after, change.change)
    )
    suffix = f" ({_WITHIN_NOISE})" if change.within_noise else ""
    return f"bias{subject} went from {before} to {after}, a change of {difference}{suffix}"


def _format_attribution(attribution: SlicingAttribution, family: Family) -> str:
    title = (
        f"by {sanitize_text(','.join(attribution.columns))}: "
        f"{family.format_difference(attribution.mix)} from traffic mix, "
        f"{family.format_difference(attribution.within)} from change within slices"
    )
    rows: list[Sequence[str]] = [
        ("", "share before", "after", "bias before", "after", "mix", "within", "")
    ]
    for change in attribution.slices[:MAX_DIFF_SLICES]:
        differences = change.bias_before, change.bias_after, change.mix, change.within
        rows.append(
            (
                shorten_name(format_slice_name(change.slice)),
                *map(BINOMIAL.format_value, (change.share_before, change.share_after)),
                *map(family.format_difference, differences),
                f"({_WITHIN_NOISE})" if change.within_noise else "",
            )
        )
    lines = [title, *format_table(rows)]
    if (hidden_count := len(attribution.slices) - MAX_DIFF_SLICES) > 0:
        lines.append(f"and {format_count(hidden_count, 'more slice')}")
    return "\n  ".join(lines)
