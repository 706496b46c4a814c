"""A model's runs in the order of their `as_of`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from metrics_core.errors import ConfigError
from metrics_core.records.earlier_run import EarlierRun
from metrics_core.records.gate_result import HistoryEntry
from metrics_core.records.group_table import GroupTable
from metrics_core.records.measurement import Measurement
from metrics_core.store.format_v1 import CorruptRecordError
from metrics_core.store.ids import VERDICT, RecordId, get_model_key

if TYPE_CHECKING:
    from metrics_core.store.repository import Store

log = logging.getLogger(__name__)


def list_entries(
    store: Store, model: str, before: datetime | None, last: int | None, version_tag: str | None
) -> list[HistoryEntry]:
    """Implement `Store.history`. With `last`, older months are not listed."""
    if before and not before.tzinfo:
        before = before.replace(tzinfo=UTC)
    runs: dict[Any, HistoryEntry] = {}
    for records in store.iter_months(get_model_key(model), VERDICT, before):
        pending = [record for record in records if version_tag in (None, record.version_tag)]
        while pending and (last is None or len(runs) < last):
            # The verdicts of one run share their `as_of`, so a batch must not split them.
            oldest = pending[-min(len(pending), last - len(runs)) if last else 0].as_of
            batch = [record for record in pending if record.as_of >= oldest]
            del pending[-len(batch) :]
            entries = store.files.map_concurrently(partial(_try_load_entry, store), batch)
            for entry in sorted(filter(None, entries), key=lambda entry: entry.created_at):
                if before is None or entry.as_of <= before:
                    run = entry.run_id or entry.measurement_id
                    runs[run, entry.as_of, entry.model_version] = entry
        if last is not None and len(runs) >= last:
            break
    ordered = sorted(runs.values(), key=lambda entry: (entry.as_of, entry.created_at))
    return ordered[-last:] if last else ordered


def attach_loaders(store: Store, entry: HistoryEntry) -> EarlierRun:
    def load_measurement() -> Measurement | None:
        with _skip_unreadable_record():
            return store.load_measurement(entry.measurement_id, with_tables=False)
        return None

    def load_table() -> GroupTable:
        with _skip_unreadable_record():
            return store.load_tracked_groups(entry.measurement_id)
        return GroupTable()

    return EarlierRun(**vars(entry), load_measurement=load_measurement, load_table=load_table)


def _try_load_entry(store: Store, record: RecordId) -> HistoryEntry | None:
    if record not in store.history_entries:
        with _skip_unreadable_record():
            if entry := store.load_entry(record):
                store.history_entries[record] = entry
    return store.history_entries.get(record)


@contextmanager
def _skip_unreadable_record() -> Iterator[None]:
    try:
        yield
    except (CorruptRecordError, ConfigError) as error:
        log.warning("excluded from the history: %s", error)
