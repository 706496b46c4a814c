"""The steps of the nightly DAG: from a YAML list of models to each model's options for one run."""

import logging
from datetime import datetime
from pathlib import Path
from typing import Any

from airflow.sdk.exceptions import AirflowFailException

from biasgate_airflow.connections import resolve_connections
from biasgate_airflow.exceptions import translate_permanent_errors
from biasgate_airflow.model_list import (
    SOURCE_KEYS,
    build_parameter_reference,
    load_entry,
    read_entries,
)
from biasgate_airflow.options import CONNECTION_OPTIONS, PARAMETER_OPTIONS
from biasgate_airflow.settings import get_store
from metrics_core.api import integration
from metrics_core.api.integration import apply_window, compute_window, is_partitioned_by_day

log = logging.getLogger(__name__)


def model_names(path: Any) -> list[str]:
    """Return the names of the entries in the model list at `path`.

    An empty list fails the task, because Airflow would map over nothing and report success.
    """
    with translate_permanent_errors():
        return list(dict.fromkeys(name for name, _ in read_entries(path)))


def plan_night(
    path: Any, name: str, run_time: datetime, base_directory: Any = None, **defaults: Any
) -> dict[str, Any]:
    """Return the `config` and connection ids with which `bias_gate` judges one entry.

    :param path: The model list.
    :param name: One of `model_names(path)`.
    :param run_time: The window is the last `window_days` whole UTC days whose labels had matured
        by this time.
    :param base_directory: Where relative sources start. Default: the model list's directory.
    :param defaults: Options for an entry that does not set them.
    """
    with translate_permanent_errors():
        path = Path(path).absolute()
        entry = load_entry(path, name)
        options = defaults | entry
        # For Spark, a bare name is a table, and this worker may have no access to its storage.
        is_local_engine = options.get("engine") != "spark"
        if is_local_engine:
            for key in options.keys() & SOURCE_KEYS:
                options[key] = _resolve_relative_path(base_directory or path.parent, options[key])
        conn_ids = {key: options.pop(key, None) for key in CONNECTION_OPTIONS}
        window = compute_window(
            run_time, options.pop("label_delay", None), options.pop("window_days", 1)
        )
        log.info("Judging %s from %s until %s", name, window.since, window.until)
        has_daily_partitions = is_partitioned_by_day(options.get("source"))
        options = apply_window(options, window)
        resolved = resolve_connections(options | {"store": get_store(options)}, **conn_ids)
        if has_daily_partitions and is_local_engine:
            integration.validate_partitions_have_rows(resolved)
        if options.get("model_version") is None:
            options["model_version"] = integration.find_serving_version(
                options["model"], resolved["store"], window
            )
        for key in PARAMETER_OPTIONS:
            if entry.get(key):
                options[key] = build_parameter_reference(path, name, window)
        return {"config": options, **conn_ids}


def has_earlier_active_run(ti: Any, dag_run: Any) -> bool:
    """Return whether a run of this DAG with an earlier logical date is still running.

    A verdict accumulates the earlier runs in the store, so runs must be judged in order.
    `depends_on_past` would stop at the first failed gate, and a backfill ignores the DAG's
    `max_active_runs`.
    """
    if dag_run.run_type == "backfill":
        queued_run = ti.get_previous_dagrun(state="queued")
        if queued_run is not None and queued_run.run_type == "backfill":
            # Waiting would deadlock: this run occupies the slot that the earlier run needs.
            raise AirflowFailException(
                f"the earlier run {queued_run.run_id} is queued behind this one, but runs must be "
                "judged in order. Backfill oldest first, or clear this run after that one."
            )
    return ti.get_previous_dagrun(state="running") is not None


def _resolve_relative_path(base_directory: Any, source: Any) -> Any:
    if isinstance(source, list):
        return [_resolve_relative_path(base_directory, item) for item in source]
    is_path = isinstance(source, str) and "://" not in source
    return str(Path(base_directory, source)) if is_path else source
