"""A verdict among the earlier runs of its model: since when it holds, and each run's means."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from metrics_core.formatting import format_count, format_timestamp, sanitize_text
from metrics_core.records.earlier_run import EarlierRun, compute_group_keys
from metrics_core.records.gate_result import GateResult
from metrics_core.records.period import Period, get_period, get_start
from metrics_core.records.reason_code import ReasonCode

MAX_EARLIER_RUNS = 60


class TrendRun(NamedTuple):
    as_of: datetime
    period: Period | None
    verdict: str
    model_version: str | None

    @property
    def start(self) -> datetime:
        return get_start(self.period, self.as_of)


@dataclass(frozen=True)
class Trend:
    result: GateResult
    earlier_runs: list[EarlierRun]
    runs: list[TrendRun]
    """`earlier_runs`, followed by `result`."""

    def get_metric(self, name: str) -> list[float | None]:
        return [*(run.metrics[name] for run in self.earlier_runs), self.result.metrics[name]]

    def load_group_means(self, index: int) -> tuple[list[Any], list[Any]]:
        """Return each run's mean prediction and mean label for row `index` of `result.table`."""
        measurement, table = self.result.measurement, self.result.table
        if table["kind"][index] == "all" and not measurement.task_type.has_classes:
            return self.get_metric("mean_prediction"), self.get_metric("mean_label")
        # A bucket's key depends on its rank among the buckets. Other groups need no context.
        indices = np.union1d(table.find_kinds("bucket"), [index])
        keys = compute_group_keys(replace(measurement, table=table.select(indices)))
        groups = [run.align_groups(keys[indices == index]) for run in self.earlier_runs]
        groups.append(table.select([index]))
        return [g["mean_prediction"][0] for g in groups], [g["mean_label"][0] for g in groups]

    def format_since_when(self) -> str:
        """Give the start of a persistent bias if it precedes the streak, else the streak's."""
        starts = [
            datetime.fromisoformat(reason.group["since"])
            for reason in self.result.reasons
            if reason.code == ReasonCode.PERSISTENT_BIAS and reason.group
        ]
        streak = _find_streak(self.runs)
        if not (starts and streak) or (start := min(starts).astimezone(UTC)) >= streak[-1].start:
            return format_since_when(self.runs)
        day = start.date() if start.time() == time.min else format_timestamp(start)
        return (
            f"The bias has accumulated since {day}. "
            f"The first run without a pass: {_format_run_time(streak[-1])}."
        )

    def find_last_pass_id(self) -> str | None:
        return next((run.id for run in self.earlier_runs[::-1] if run.verdict == "pass"), None)


def build_trend(result: GateResult, history: Sequence[EarlierRun]) -> Trend:
    """Select the runs in `history` of the same task, except attempts that `result` replaces."""
    measurement, period = result.measurement, get_period(result.measurement)

    def is_replaced(run: EarlierRun) -> bool:
        is_retry = (run.run_id, run.as_of) == (measurement.config.run_id, measurement.as_of)
        return (is_retry and bool(run.run_id)) or run.measurement_id == measurement.id

    earlier_runs = [run for run in history if run.task == result.task and not is_replaced(run)]
    earlier_runs = earlier_runs[-MAX_EARLIER_RUNS:]
    # Reading a period loads the run's measurement, which only periodic models need.
    runs = [
        TrendRun(r.as_of, period and r.period, r.verdict, r.model_version) for r in earlier_runs
    ]
    runs.append(TrendRun(measurement.as_of, period, result.verdict, result.model_version))
    return Trend(result, earlier_runs, runs)


def format_period(period: Period) -> str:
    """Name whole UTC days by their dates, such as `2027-01-03`, and other periods by their ends."""
    since, until = (bound.astimezone(UTC) for bound in period)
    if not since.time() == until.time() == time.min:
        return f"{format_timestamp(since)} to {format_timestamp(until)}"
    first_day, last_day = since.date(), (until - timedelta(days=1)).date()
    return f"{first_day}" if first_day == last_day else f"{first_day} to {last_day}"


def format_since_when(runs: Sequence[TrendRun]) -> str:
    """Say since when the version of the last run has not passed. Other versions do not count."""
    if len(runs) == 1:
        return "No earlier run of this model is stored."
    version = runs[-1].model_version
    version_runs = [run for run in runs if run.model_version == version]
    subject = "this model" if version is None else "this version"
    streak = _find_streak(runs)
    if len(version_runs) == 1:
        sentence = f"This is the first run of {subject} among the last {len(runs)}."
    elif not streak:
        pass_count = sum(run.verdict == "pass" for run in version_runs)
        sentence = f"{pass_count} of the last {len(version_runs)} runs of {subject} passed."
    elif len(streak) == 1:
        sentence = f"New with this run ({_format_run_time(runs[-1])})."
    else:
        extent = "Since" if len(streak) < len(version_runs) else "At least since"
        sentence = (
            f"{extent} {_format_run_time(streak[-1])}: "
            f"no pass in {format_count(len(streak), 'run')} of {subject}."
        )
    passes = [run for run in runs if run.verdict == "pass"]
    if not (streak and passes):
        return sentence
    if version_passes := [run for run in passes if run.model_version == version]:
        return f"{sentence} Its last pass: {_format_run_time(version_passes[-1])}."
    other_version = sanitize_text(passes[-1].model_version or "(none)")
    return (
        f"{sentence} The last pass was of version {other_version}: {_format_run_time(passes[-1])}."
    )


def _find_streak(runs: Sequence[TrendRun]) -> list[TrendRun]:
    """Return the runs of the last run's version since its last pass, newest first."""
    version_runs = (run for run in reversed(runs) if run.model_version == runs[-1].model_version)
    return list(takewhile(lambda run: run.verdict != "pass", version_runs))


def _format_run_time(run: TrendRun) -> str:
    return format_period(run.period) if run.period else format_timestamp(run.as_of)
