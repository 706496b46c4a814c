"""Saving and loading measurements and verdicts."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from metrics_core.config import GateOptions
from metrics_core.errors import ConfigError, StorageError
from metrics_core.records.earlier_run import EarlierRun, select_tracked_groups
from metrics_core.records.gate_result import GateResult, HistoryEntry
from metrics_core.records.group_table import INTERVAL_COLUMNS, GroupTable
from metrics_core.records.measurement import Comparison, Measurement
from metrics_core.records.promotion import FailedChecks, Review, VerdictHeader
from metrics_core.store import format_v1
from metrics_core.store.client import Content, StorageClient
from metrics_core.store.format_v1 import translate_decode_errors
from metrics_core.store.history import attach_loaders, list_entries
from metrics_core.store.ids import (
    MEASUREMENT,
    MODEL_KEY,
    VERDICT,
    RecordId,
    format_timestamp,
    get_month,
)
from metrics_core.store.manifests import (
    Manifest,
    read_file,
    read_manifest,
    read_table,
    verify_files,
    write_record,
)


class RecordNotFoundError(ConfigError):
    """The store has no complete record with this id."""


class Store:
    """The records under a local directory or an fsspec URI."""

    def __init__(self, location: Any, options: Mapping[str, Any] | None = None) -> None:
        self.files = StorageClient(location, options)
        # Records are immutable, and one `check` lists the same runs for its report, its pooling
        # and the overview. Only the history uses this cache.
        self.history_entries: dict[RecordId, HistoryEntry] = {}

    def save_measurement(self, measurement: Measurement) -> Measurement:
        """Save `measurement`, and return it with its id."""
        record = _create_id(MEASUREMENT, measurement, measurement.created_at)
        measurement = replace(measurement, id=str(record))
        tables = {
            file_name: getattr(measurement, name)
            for name, file_name in format_v1.MEASUREMENT_TABLE_FILES.items()
        }
        tables[format_v1.TRACKED_GROUPS_FILE] = select_tracked_groups(measurement)
        files = {name: format_v1.encode_table(table) for name, table in tables.items() if table}
        write_record(self.files, record, format_v1.encode_measurement(measurement), files)
        return measurement

    def load_measurement(self, measurement_id: str, *, with_tables: bool = True) -> Measurement:
        record = RecordId.parse(measurement_id, MEASUREMENT)
        with translate_decode_errors(f"measurement {record}"):
            manifest = self._load_manifest(record)
            tables = {
                name: read_table(self.files, record, manifest, file_name)
                for name, file_name in format_v1.MEASUREMENT_TABLE_FILES.items()
                if with_tables
            }
            return format_v1.decode_measurement(manifest, tables)

    def load_tracked_groups(self, measurement_id: str) -> GroupTable:
        """Return `select_tracked_groups` of a measurement, without its full table if possible."""
        record = RecordId.parse(measurement_id, MEASUREMENT)
        with translate_decode_errors(f"measurement {record}"):
            manifest = self._load_manifest(record)
            table = read_table(self.files, record, manifest, format_v1.TRACKED_GROUPS_FILE)
            return table or select_tracked_groups(self.load_measurement(measurement_id))

    def assign_id(self, result: GateResult) -> GateResult:
        """Return `result` with the id and the locations that it will have once it is saved."""
        record = _create_id(VERDICT, result.measurement, result.created_at)
        return replace(result, **self._get_location_fields(record))

    def save_verdict(
        self,
        result: GateResult,
        html: str,
        extra_files: Mapping[str, bytes] | None = None,
        *,
        review: Review | None = None,
        failed_checks: FailedChecks | None = None,
    ) -> None:
        """Save a result of `assign_id`. Its measurement must already be saved."""
        record = RecordId.parse(result.id, VERDICT)
        measurement = result.measurement
        entry = HistoryEntry(
            id=str(record),
            measurement_id=str(RecordId.parse(measurement.id, MEASUREMENT)),
            model=result.model,
            model_version=result.model_version,
            verdict=result.verdict,
            task=result.task,
            as_of=measurement.as_of,
            created_at=result.created_at,
            rows=result.rows,
            metrics=result.metrics,
            run_id=measurement.config.run_id,
            report=result.report,
        )
        files: dict[str, Content] = {**(extra_files or {}), format_v1.REPORT_FILE: html.encode()}
        if result.table:
            files[format_v1.GROUPS_FILE] = format_v1.encode_table(result.table)
        options = result.options.model_dump(include=set(GateOptions.model_fields))
        files["options.json"] = format_v1.encode_json(options)
        files["suite.json"] = format_v1.encode_json(result.suite)
        files["validation.json"] = format_v1.encode_json(result.validation)
        files["result.json"] = format_v1.encode_result(result)
        if failed_checks:
            stored_checks = format_v1.FAILED_CHECKS.to_stored(failed_checks)
            files[format_v1.FAILED_CHECKS_FILE] = format_v1.encode_record(stored_checks)
        write_record(self.files, record, format_v1.encode_verdict(entry, review), files)

    def load_verdict(self, verdict_id: str) -> GateResult:
        record = RecordId.parse(verdict_id, VERDICT)
        with translate_decode_errors(f"verdict {record}"):
            manifest = self._load_manifest(record)
            entry = self._decode_entry(record, manifest)
            summary = self._load_result_summary(record, manifest)
            with _require_measurement():
                measurement = self.load_measurement(entry.measurement_id)
            _check_same_version(measurement, entry)
            options, suite, validation = self._load_gate_files(record, manifest)
            table = read_table(self.files, record, manifest, format_v1.GROUPS_FILE)
            # The intervals depend on the verdict's `confidence`, not on the measurement's.
            intervals = {name: table[name] for name in INTERVAL_COLUMNS if name in table}
            if measurement.comparison:
                stored_comparison = format_v1.COMPARISON.to_stored(measurement.comparison)
                comparison = format_v1.COMPARISON.decode(
                    Comparison, stored_comparison | summary["comparison"]
                )
                measurement = replace(measurement, comparison=comparison)
            return GateResult(
                measurement=replace(measurement, table=measurement.table | intervals),
                verdict=entry.verdict,
                options=format_v1.decode_options(GateOptions, options),
                table=table,
                suite=suite,
                validation=validation,
                created_at=entry.created_at,
                **format_v1.decode_result_fields(summary),
                **self._get_location_fields(record),
            )

    def load_header(self, verdict_id: str) -> VerdictHeader:
        """Verify every file of a verdict and its measurement, without decoding any table."""
        record = RecordId.parse(verdict_id, VERDICT)
        with translate_decode_errors(f"verdict {record}"):
            manifest = self._load_manifest(record)
            entry = self._decode_entry(record, manifest)
            summary = self._load_result_summary(record, manifest)
            verify_files(self.files, record, manifest)
            self._load_gate_files(record, manifest)
            with _require_measurement():
                measurement_record = RecordId.parse(entry.measurement_id, MEASUREMENT)
                measurement_manifest = self._load_manifest(measurement_record)
            verify_files(self.files, measurement_record, measurement_manifest)
            measurement = format_v1.decode_measurement(measurement_manifest, {})
            _check_same_version(measurement, entry)
            return VerdictHeader(
                entry,
                format_v1.decode_review(manifest),
                measurement.config.model_uri,
                measurement.created_at,
                format_v1.decode_waivers(summary),
            )

    def load_entry(self, record: RecordId) -> HistoryEntry | None:
        """Return None if the verdict is absent or was never completed."""
        with translate_decode_errors(f"verdict {record}"):
            manifest = read_manifest(self.files, record)
            return None if manifest is None else self._decode_entry(record, manifest)

    def load_summary(self, verdict_id: str) -> dict[str, Any]:
        """Return a verdict's result.json without its groups."""
        record = RecordId.parse(verdict_id, VERDICT)
        with translate_decode_errors(f"verdict {record}"):
            return self._load_result_summary(record, self._load_manifest(record))

    def load_accumulated_run_ids(self, verdict_id: str) -> tuple[str, ...]:
        with translate_decode_errors(f"verdict {verdict_id}"):
            fields = format_v1.decode_result_fields(self.load_summary(verdict_id))
            return fields.get("accumulated_run_ids", ())

    def load_failure(self, record: RecordId) -> HistoryEntry | None:
        """Return the verdict's entry if it has a failing reason, and otherwise None."""
        with translate_decode_errors(f"verdict {record}"):
            if (manifest := read_manifest(self.files, record)) is None:
                return None
            entry = self._decode_entry(record, manifest)
            if review := format_v1.decode_review(manifest):
                is_failure = review.is_failure
            elif entry.verdict == "invalid":
                reasons = self._load_result_summary(record, manifest)["reasons"]
                is_failure = any(reason["verdict"] == "fail" for reason in reasons)
            else:
                is_failure = entry.verdict == "fail"
            return entry if is_failure else None

    def load_failed_checks(self, verdict_id: str) -> FailedChecks | None:
        record = RecordId.parse(verdict_id, VERDICT)
        with translate_decode_errors(name := f"verdict {record}"):
            content = self.files.read(f"{record.directory}/{format_v1.FAILED_CHECKS_FILE}")
            if content is None:
                return None
            stored = format_v1.decode_record(content, name)
            return format_v1.FAILED_CHECKS.decode(FailedChecks, stored)

    def read_report(self, verdict_id: str) -> str:
        record = RecordId.parse(verdict_id, VERDICT)
        with translate_decode_errors(f"verdict {record}"):
            manifest = self._load_manifest(record)
            return read_file(self.files, record, manifest, format_v1.REPORT_FILE).decode()

    def history(
        self, model: str, before: datetime | None = None, last: int | None = None
    ) -> list[HistoryEntry]:
        """Return the newest verdict of each run with `as_of` up to `before`, oldest run first.

        Corrupt verdicts are logged and skipped. `last` limits the number of runs.
        """
        return list_entries(self, model, before, last, None)

    def list_earlier_runs(
        self,
        model: str,
        before: datetime | None = None,
        last: int | None = None,
        version_tag: str | None = None,
    ) -> list[EarlierRun]:
        """Return the entries of `history`, with lazy access to their configuration and groups."""
        entries = list_entries(self, model, before, last, version_tag)
        return [attach_loaders(self, entry) for entry in entries]

    def list_ids(self, model_key: str, kind: str) -> list[RecordId]:
        """Return the ids of a model's records, including incomplete ones."""
        return sorted(record for month in self.iter_months(model_key, kind) for record in month)

    def list_other_verdicts(self, record: RecordId) -> list[RecordId]:
        """Return the other verdicts with the model and the version tag of `record`."""
        return [
            other
            for other in self.list_ids(record.model_key, VERDICT)
            if other.version_tag == record.version_tag and other != record
        ]

    def list_model_keys(self) -> list[str]:
        return list(filter(MODEL_KEY.fullmatch, self.files.list_model_directories()))

    def iter_months(
        self, model_key: str, kind: str, before: datetime | None = None
    ) -> Iterator[list[RecordId]]:
        """Yield each month's ids in ascending order, newest month first."""
        max_as_of = format_timestamp(before or datetime.max.replace(tzinfo=UTC))
        for month in reversed(self.files.list_directory(f"{model_key}/{kind}s")):
            if re.fullmatch(r"\d{4}-\d\d", month) and month <= get_month(max_as_of):
                names = self.files.list_directory(f"{model_key}/{kind}s/{month}")
                records = filter(None, map(RecordId.match, names))
                yield [record for record in records if record.as_of <= max_as_of]

    def require_records(self) -> None:
        """Raise StorageError if the store holds no record, so that a wrong `store` is noticed."""
        for model_key in self.list_model_keys():
            if any(any(self.iter_months(model_key, kind)) for kind in (VERDICT, MEASUREMENT)):
                return
        raise StorageError(
            f"the store {self.files.name} is empty or absent: check `store`, and that its "
            "disk is mounted or its bucket exists"
        )

    def _load_manifest(self, record: RecordId) -> Manifest:
        if manifest := read_manifest(self.files, record):
            return manifest
        self.require_records()
        raise RecordNotFoundError(f"the store {self.files.name} has no {record.kind} {record}")

    def _load_gate_files(self, record: RecordId, manifest: Manifest) -> list[Any]:
        return [
            json.loads(read_file(self.files, record, manifest, name))
            for name in ("options.json", "suite.json", "validation.json")
        ]

    def _load_result_summary(self, record: RecordId, manifest: Manifest) -> dict[str, Any]:
        blocks = self.files.read_blocks(f"{record.directory}/result.json")
        summary = format_v1.decode_record(_strip_groups(blocks), str(record))
        for key in ("id", "measurement_id", "model", "model_version", "verdict"):
            if summary[key] != manifest[key]:
                raise ValueError(f"result.json and verdict.json differ in `{key}`")
        return summary

    def _decode_entry(self, record: RecordId, manifest: Manifest) -> HistoryEntry:
        report = self._get_report_uri(record)
        return format_v1.VERDICT.decode(HistoryEntry, manifest | {"report": report})

    def _get_location_fields(self, record: RecordId) -> dict[str, Any]:
        """Derive the locations from this store, because a store can be moved."""
        return {
            "id": str(record),
            "report": self._get_report_uri(record),
            "store": self.files.get_uri("").rstrip("/"),
        }

    def _get_report_uri(self, record: RecordId) -> str:
        return self.files.get_uri(f"{record.directory}/{format_v1.REPORT_FILE}")


@contextmanager
def _require_measurement() -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise ValueError("its measurement does not exist") from None


def _check_same_version(measurement: Measurement, entry: HistoryEntry) -> None:
    config = measurement.config
    if (config.model, config.model_version) != (entry.model, entry.model_version):
        raise ValueError("its measurement has a different `model` or `model_version`")


def _strip_groups(blocks: Iterable[bytes]) -> bytes:
    """Return result.json without its last key, `groups`, which can take hundreds of megabytes."""
    blocks = iter(blocks)
    content = b""
    for block in blocks:
        content += block
        for match in re.finditer(rb',"groups":\[', content):
            summary = content[: match.start()] + b"}"
            # The prefix is valid JSON only if the key is at the top level.
            with suppress(json.JSONDecodeError):
                json.loads(summary)
                for remaining_block in blocks:
                    content = content[-1:] + remaining_block
                return summary if content.endswith(b"}\n") else b""
    return content


def _create_id(kind: str, measurement: Measurement, created_at: datetime) -> RecordId:
    config = measurement.config
    return RecordId.new(kind, config.model, config.model_version, measurement.as_of, created_at)
