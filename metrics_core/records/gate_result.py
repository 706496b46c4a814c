"""The result of the gate: a measurement, its verdict and the reasons."""

from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from metrics_core.config import GateOptions
from metrics_core.records.accumulation import RunCoverage
from metrics_core.records.cause import Cause
from metrics_core.records.coverage import compute_coverage
from metrics_core.records.display import NotebookDisplay
from metrics_core.records.group_table import GroupTable, to_json_value
from metrics_core.records.groups_frame import build_groups_frame
from metrics_core.records.measurement import Measurement, Reason, RowCounts
from metrics_core.records.metrics import Metrics
from metrics_core.records.reason_code import SAMPLE_SIZE_CODES, ReasonCode

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class HistoryEntry:
    """The summary of a stored verdict."""

    id: str
    measurement_id: str
    model: str
    model_version: str | None
    verdict: str
    task: str
    as_of: datetime
    created_at: datetime
    rows: RowCounts
    metrics: Metrics
    run_id: str | None = None
    report: str | None = None


@dataclass(frozen=True, eq=False)
class GateResult(NotebookDisplay):
    """The result of `check`: a measurement, its verdict, and the reasons and likely causes."""

    measurement: Measurement = field(repr=False)
    verdict: str
    """pass, fail, inconclusive or invalid."""
    reasons: tuple[Reason, ...]
    """Ordered by severity. Within a check, the worst group is first."""
    limits: dict[str, Any]
    """The gate's options as JSON, defaults resolved. A limit that is off is None."""
    options: GateOptions = field(repr=False)
    """The gate's unresolved options, with `expectations` and `suite` merged as plain JSON."""
    table: GroupTable = field(default_factory=GroupTable, repr=False)
    """The measurement's groups with their allowed range, `status`, `verified` and `waived`."""
    detectable_bias: float | None = None
    """The half-width of the interval of all rows: the smallest distinguishable bias."""
    causes: tuple[Cause, ...] = ()
    suite: dict[str, Any] = field(default_factory=dict, repr=False)
    validation: dict[str, Any] = field(default_factory=dict, repr=False)
    """GX's validation result. Empty, like `suite`, for invalid input."""
    created_at: datetime = field(default_factory=lambda: datetime.now(UTC), repr=False)
    id: str | None = None
    report: str | None = None
    """The location of the HTML report. Like `id`, it is set when the verdict is stored."""
    has_champion: bool = field(default=False, repr=False)
    """Whether the model had a champion. Looked up only when the `baseline` column is empty."""
    store: str | None = field(default=None, repr=False)
    """The store's location without credentials, for printed commands. Not serialized."""
    accumulated_run_ids: tuple[str, ...] = field(default=(), repr=False)
    """The earlier runs that the verdict uses."""
    pooled_run_ids: tuple[str, ...] = field(default=(), repr=False)
    """Of those, the runs whose rows were pooled with this one's."""
    is_pass_overdue: bool = field(default=False, repr=False)
    """Whether `only_lacks_rows` holds, and the model has gone without a pass for too long."""
    run_coverage: RunCoverage | None = field(default=None, repr=False)
    """For the review of persistent failures when the verdict is stored. Not serialized."""

    @property
    def model(self) -> str:
        return self.measurement.config.model

    @property
    def model_version(self) -> str | None:
        return self.measurement.config.model_version

    @property
    def task(self) -> str:
        return self.measurement.task

    @property
    def rows(self) -> RowCounts:
        return self.measurement.rows

    @property
    def metrics(self) -> Metrics:
        return self.measurement.metrics

    @property
    def only_lacks_rows(self) -> bool:
        """Whether the verdict is `inconclusive` only for reasons that more rows would resolve."""
        # A `slice_not_checked` reason has a group only if its cause is a small slice.
        return self.verdict == "inconclusive" and all(
            reason.code in SAMPLE_SIZE_CODES
            or (reason.code == ReasonCode.SLICE_NOT_CHECKED and reason.group is not None)
            for reason in self.reasons
            if reason.verdict != "pass"
        )

    @property
    def waivers(self) -> list[dict[str, Any]]:
        """The waivers that suppressed a blocking reason: slice, expires_at, owner and reason."""
        waived = (reason for reason in self.reasons if reason.code == ReasonCode.WAIVED)
        return [reason.group["waiver"] for reason in waived if reason.group]

    @cached_property
    def coverage(self) -> dict[str, Any] | None:
        """What was checked and what was not, as JSON. None if no group was judged."""
        if "status" not in self.table:
            return None
        return compute_coverage(self.measurement, self.table, self.limits)

    @cached_property
    def groups(self) -> pd.DataFrame:
        return build_groups_frame(self.measurement, self.table, self.options)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON that `check --json` prints."""
        return self.to_summary_dict() | {"groups": self.table.to_json_records()}

    def to_summary_dict(self) -> dict[str, Any]:
        """Return `to_dict` without the groups."""
        return self.measurement.to_summary_dict() | {
            "id": self.id,
            "measurement_id": self.measurement.id,
            "model": self.model,
            "model_version": self.model_version,
            "as_of": self.measurement.as_of.isoformat(),
            "verdict": self.verdict,
            "limits": self.limits,
            "reasons": [asdict(reason) for reason in self.reasons],
            "causes": [to_json_value(asdict(cause)) for cause in self.causes],
            "detectable_bias": self.detectable_bias,
            "coverage": self.coverage,
            "has_champion": self.has_champion,
            "waivers": self.waivers,
            "accumulated_run_ids": list(self.accumulated_run_ids),
            "pooled_run_ids": list(self.pooled_run_ids),
            "is_pass_overdue": self.is_pass_overdue,
            "report": self.report,
        }
