"""`check`, and its second step for callers that run `measure_and_store` separately."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from metrics_core.api.evaluation import measure, resolve_config
from metrics_core.api.options import open_store, resolve_gate_options
from metrics_core.config import GateOptions, load_config, load_options
from metrics_core.config.keywords import CheckKeywords, ConfigLike
from metrics_core.diagnosis import diagnose
from metrics_core.errors import GateFailed
from metrics_core.gate.gx import build_data_docs, compute_verdict, validate_gate_options
from metrics_core.monitoring.accumulation import accumulate_stored_runs
from metrics_core.promotion import save_reviewed_verdict
from metrics_core.records.earlier_run import EarlierRun
from metrics_core.records.gate_result import GateResult
from metrics_core.records.measurement import Measurement
from metrics_core.report.html import render_report
from metrics_core.report.text import format_verdict_summary
from metrics_core.store import Store
from metrics_core.store.champion_log import ChampionLog
from metrics_core.store.ids import get_model_key
from metrics_core.store.overview import update_overview

TREND_RUNS = 30


def check(
    source: Any = None,
    *,
    config: ConfigLike = None,
    raise_on_failure: bool = True,
    **options: Unpack[CheckKeywords],
) -> GateResult:
    """Measure bias, apply the limits, and store the verdict with its report.

    Parameters
    ----------
    source : str, path, table or database connection, optional
        The rows. Omit it to pass arrays as `predictions`, `labels` and `weights`.
    config : Config, mapping or path of a YAML file, optional
        Options. Keywords take precedence over it.
    raise_on_failure : bool, default=True
        Whether to raise unless the verdict is `pass`.
    **options
        Any option of `Config`.

    Returns
    -------
    GateResult
        The verdict, its reasons and causes, and the groups with their status.

    Raises
    ------
    GateFailed
        If the verdict is not `pass` and `raise_on_failure` is true.

    Examples
    --------
    >>> from metrics_core import check
    >>> rows = {"prediction": [0.25, 0.75] * 8000, "label": [1, 0, 0, 1, 0, 1, 0, 1] * 2000}
    >>> store = "memory://check-example"
    >>> check(rows, store=store).verdict
    'pass'
    """
    settings = validate_gate_options(resolve_config(source, config, dict(options)))
    store = open_store(settings)
    measurement = store.save_measurement(measure(settings))
    gate_result = _evaluate_and_save(store, measurement, settings, settings.data_docs)
    if raise_on_failure and gate_result.verdict != "pass":
        raise GateFailed(format_verdict_summary(gate_result), gate_result)
    return gate_result


def check_measurement(measurement_id: str, *, config: Any = None, **options: Any) -> GateResult:
    """Run the second step of `check`, with these limits instead of those of the measurement."""
    options = load_options(config, options)
    store = open_store(options)
    measurement = store.load_measurement(measurement_id)
    gate_options = GateOptions.model_construct(**resolve_gate_options(options, measurement.config))
    data_docs = load_config(
        data_docs=options.get("data_docs", measurement.config.data_docs)
    ).data_docs
    return _evaluate_and_save(store, measurement, gate_options, data_docs)


def evaluate_gate(
    measurement: Measurement,
    options: GateOptions,
    history: Sequence[EarlierRun] = (),
    *,
    has_champion: bool = False,
) -> GateResult:
    """Return the verdict on this run alone, with its causes. Only the diagnosis reads `history`."""
    return _attach_causes(compute_verdict(measurement, options, has_champion), history)


def compute_stored_verdict(
    store: Store, measurement: Measurement, options: GateOptions, has_champion: bool
) -> GateResult:
    """Return the verdict with the evidence of the earlier runs in `store`. Writes nothing."""
    options = validate_gate_options(options)
    accumulate = partial(accumulate_stored_runs, store, measurement, options)
    return compute_verdict(measurement, options, has_champion, accumulate)


def _attach_causes(gate_result: GateResult, history: Sequence[EarlierRun]) -> GateResult:
    return replace(gate_result, causes=tuple(diagnose(gate_result, history)))


def _evaluate_and_save(
    store: Store, measurement: Measurement, options: GateOptions, data_docs: bool
) -> GateResult:
    history = store.list_earlier_runs(measurement.config.model, measurement.as_of, TREND_RUNS)
    # Only an empty `baseline` column makes the verdict depend on the champion.
    has_champion = (
        measurement.comparison is not None
        and not measurement.comparison.rows
        and ChampionLog(store.files, get_model_key(measurement.config.model)).get_latest()
        is not None
    )
    # Assign the id first, because a cause's `next_step` may contain it.
    gate_result = _attach_causes(
        store.assign_id(compute_stored_verdict(store, measurement, options, has_champion)), history
    )
    extra_files = build_data_docs(gate_result) if data_docs else {}
    html = render_report(gate_result, history)
    with update_overview(store, get_model_key(gate_result.model)):
        save_reviewed_verdict(store, gate_result, html, extra_files)
    return gate_result
