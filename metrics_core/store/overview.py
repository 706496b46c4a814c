"""MODEL/overview.json: a cache of the records, so that listing models takes one read per model.

It is the only file that is rewritten. No verdict or promotion reads it, and if it is absent or
unreadable, the records give the same content.
"""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from metrics_core.errors import BiasgateError, ConfigError
from metrics_core.formatting import format_slice_name
from metrics_core.records.earlier_run import EarlierRun
from metrics_core.records.overview import ChampionSummary, ModelOverview, RunSummary
from metrics_core.store import format_v1
from metrics_core.store.champion_log import ChampionLog
from metrics_core.store.format_v1 import CorruptRecordError
from metrics_core.store.ids import VERDICT, get_model_key
from metrics_core.store.repository import Store
from metrics_core.tasks import get_task

log = logging.getLogger(__name__)
OVERVIEW_FILE = "overview.json"
RUN_COUNT = 30


@contextmanager
def update_overview(store: Store, model_key: str) -> Iterator[None]:
    """Wrap a change to a model's records. A crash leaves no cache rather than an outdated one."""
    cached = _read_cache(store, model_key)
    store.files.remove(f"{model_key}/{OVERVIEW_FILE}")
    yield
    # Of concurrent writers, the last one to write the cache sees the others' records afterwards.
    state = None
    while state != (state := _list_newest_records(store, model_key)):
        if overview := _build_overview(store, model_key, cached):
            store.files.write(f"{model_key}/{OVERVIEW_FILE}", format_v1.encode_json(overview))


def load_overview(store: Store, model_key: str) -> ModelOverview | None:
    return _read_cache(store, model_key) or _build_overview(store, model_key, None)


def load_overviews(store: Store) -> tuple[list[ModelOverview], dict[str, BiasgateError]]:
    """Return the overview of each model with a verdict, and the error of each unreadable model."""
    errors: dict[str, BiasgateError] = {}

    def try_load_overview(model_key: str) -> ModelOverview | None:
        try:
            return load_overview(store, model_key)
        except BiasgateError as error:
            errors[model_key] = error
            return None

    overviews = store.files.map_concurrently(try_load_overview, store.list_model_keys())
    return list(filter(None, overviews)), errors


def _read_cache(store: Store, model_key: str) -> ModelOverview | None:
    content = store.files.read(f"{model_key}/{OVERVIEW_FILE}")
    with suppress(ValueError):
        overview = format_v1.validate_as(ModelOverview, json.loads(content or b"null"))
        if overview.runs and get_model_key(overview.model) == model_key:
            return overview
    return None


def _list_newest_records(store: Store, model_key: str) -> tuple[Any, ...]:
    verdict_ids = next(store.iter_months(model_key, VERDICT), [])
    return verdict_ids, ChampionLog(store.files, model_key).list_numbers()


def _build_overview(
    store: Store, model_key: str, cached: ModelOverview | None
) -> ModelOverview | None:
    if (model := cached.model if cached else _find_model_name(store, model_key)) is None:
        return None
    known = {run.id: run for run in cached.runs} if cached else {}
    summarize = partial(_summarize_run, store, known)
    runs = store.files.map_concurrently(summarize, store.list_earlier_runs(model, last=RUN_COUNT))
    champion = None
    try:
        if entry := ChampionLog(store.files, model_key).get_latest():
            champion = ChampionSummary(entry.model_version, entry.run_id)
    except CorruptRecordError as error:
        log.warning("the champion of %s is unknown: %s", model, error)
    return ModelOverview(model, tuple(_assign_streak_starts(runs)), champion) if runs else None


def _find_model_name(store: Store, model_key: str) -> str | None:
    for records in store.iter_months(model_key, VERDICT):
        for record in reversed(records):
            with suppress(CorruptRecordError):
                if entry := store.load_entry(record):
                    return entry.model
    return None


def _summarize_run(store: Store, known: dict[str, RunSummary], run: EarlierRun) -> RunSummary:
    if run.id in known:
        return known[run.id]
    waivers: tuple[dict[str, Any], ...] = ()
    with suppress(CorruptRecordError, ConfigError):
        waivers = format_v1.decode_waivers(store.load_summary(run.id))
    return RunSummary(
        id=run.id,
        verdict=run.verdict,
        model_version=run.model_version,
        run_id=run.run_id,
        task=run.task,
        as_of=run.as_of,
        created_at=run.created_at,
        bias=run.metrics[get_task(run.task).summary_bias_metric],
        period=run.period.until - run.period.since if run.period else None,
        waiver_expiries={
            format_slice_name(waiver["slice"]): format_v1.validate_as(
                datetime, waiver["expires_at"]
            )
            for waiver in waivers
        },
        start=run.start,
        since=run.start,
    )


def _assign_streak_starts(runs: list[RunSummary]) -> Iterator[RunSummary]:
    """The first run of a version keeps its `since`, which may come from runs no longer listed."""
    streaks: dict[tuple[str | None, bool], tuple[str, datetime]] = {}
    for run in runs:
        series = run.model_version, run.period is not None
        verdict, since = streaks.get(series, (run.verdict, run.since))
        since = since if verdict == run.verdict else run.start
        streaks[series] = run.verdict, since
        yield replace(run, since=since)
