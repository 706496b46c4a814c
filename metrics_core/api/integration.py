"""What a scheduler integration needs beyond the functions that `metrics_core` exports.

The names that are imported here are cheap enough for a DAG parse. The names in `_LAZY_EXPORTS`
load NumPy, Arrow or GX, so access them as attributes of this module when a task runs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from metrics_core.config import GateOptions as GateOptions
from metrics_core.config import MeasureOptions as MeasureOptions
from metrics_core.config import load_options as load_options
from metrics_core.config import read_yaml as read_yaml
from metrics_core.config.keywords import ConfigLike as ConfigLike
from metrics_core.config.keywords import GateKeywords as GateKeywords
from metrics_core.config.keywords import MeasureKeywords as MeasureKeywords
from metrics_core.config.keywords import RunKeywords as RunKeywords
from metrics_core.config.keywords import SourceKeywords as SourceKeywords
from metrics_core.config.keywords import StoreKeywords as StoreKeywords
from metrics_core.errors import format_suggestions as format_suggestions
from metrics_core.locations import format_location as format_location
from metrics_core.locations import is_location as is_location
from metrics_core.locations import redact_secrets as redact_secrets
from metrics_core.locations import translate_io_errors as translate_io_errors
from metrics_core.monitoring.schedule import Window as Window
from metrics_core.monitoring.schedule import apply_window as apply_window
from metrics_core.monitoring.schedule import compute_window as compute_window
from metrics_core.monitoring.schedule import is_partitioned_by_day as is_partitioned_by_day
from metrics_core.records.reason_code import VERDICTS_BY_SEVERITY as VERDICTS_BY_SEVERITY

_LAZY_EXPORTS = {
    "api.gating": ["check_measurement"],
    "api.measuring": ["measure_and_store"],
    "api.options": ["open_store"],
    "api.scheduled_runs": ["find_serving_version", "validate_partitions_have_rows"],
    "promotion.override_request": ["validate_override_request"],
    "promotion.transitions": ["Superseded"],
    "records.gate_result": ["GateResult"],
    "records.group_table": ["to_json_value"],
    "records.measurement": ["Measurement"],
    "report.decomposition": ["format_decomposition"],
    "report.summary": ["build_verdict_summary"],
    "report.text": ["format_measurement", "format_verdict_summary"],
    "sources.cancellation": ["exit_if_reading"],
    "store": ["Store"],
}

if TYPE_CHECKING:
    from metrics_core.api.gating import check_measurement as check_measurement
    from metrics_core.api.measuring import measure_and_store as measure_and_store
    from metrics_core.api.options import open_store as open_store
    from metrics_core.api.scheduled_runs import find_serving_version as find_serving_version
    from metrics_core.api.scheduled_runs import (
        validate_partitions_have_rows as validate_partitions_have_rows,
    )
    from metrics_core.promotion.override_request import (
        validate_override_request as validate_override_request,
    )
    from metrics_core.promotion.transitions import Superseded as Superseded
    from metrics_core.records.gate_result import GateResult as GateResult
    from metrics_core.records.group_table import to_json_value as to_json_value
    from metrics_core.records.measurement import Measurement as Measurement
    from metrics_core.report.decomposition import format_decomposition as format_decomposition
    from metrics_core.report.summary import build_verdict_summary as build_verdict_summary
    from metrics_core.report.text import format_measurement as format_measurement
    from metrics_core.report.text import format_verdict_summary as format_verdict_summary
    from metrics_core.sources.cancellation import exit_if_reading as exit_if_reading
    from metrics_core.store import Store as Store
else:

    def __getattr__(name: str) -> Any:
        for module, names in _LAZY_EXPORTS.items():
            if name in names:
                return getattr(import_module(f"metrics_core.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
