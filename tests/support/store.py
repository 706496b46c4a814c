"""Stored runs with a chosen verdict, created without the gate for speed."""

import multiprocessing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from metrics_core import evaluate
from metrics_core.api import promotion
from metrics_core.cli import app
from metrics_core.config import GateOptions, load_config
from metrics_core.promotion import save_reviewed_verdict
from metrics_core.records.gate_result import GateResult
from metrics_core.store import Store
from metrics_core.store.champion_log import ChampionLog


def get_day_start(number):
    return datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=number)


def make_scored_rows(rows=4000, shift=0.0):
    random = np.random.default_rng(0)
    probability = random.uniform(0.1, 0.7, rows)
    return {
        "prediction": probability + shift,
        "label": (random.random(rows) < probability).astype(int),
        "country": random.choice(["DE", "NA", "<b>é", None], rows),
    }


@cache
def get_small_measurement():
    return evaluate(predictions=[0.2, 0.6, 0.7], labels=[0, 1, 0], buckets=["linear:1"])


@dataclass
class StoreFixture:
    """A store's location, with shortcuts for the model `spam`."""

    location: object
    options: dict = field(default_factory=dict)

    @property
    def store(self):
        return Store(self.location, self.options)

    @property
    def keywords(self):
        return {"store": self.location, "store_options": self.options}

    def save_measurement(self, version="1", on=0, created=None, model="spam", **options):
        as_of = None if on is None else get_day_start(on)
        config = load_config(model=model, model_version=version, as_of=as_of, **options)
        created = created or datetime.now(UTC)
        measurement = replace(get_small_measurement(), config=config, created_at=created)
        return self.store.save_measurement(measurement)

    def save_verdict(self, measurement, verdict="pass", created=None):
        gate_result = GateResult(measurement, verdict, (), {}, GateOptions(), measurement.table)
        gate_result = self.store.assign_id(
            replace(gate_result, created_at=created or gate_result.created_at)
        )
        save_reviewed_verdict(self.store, gate_result, f"<p>{verdict}</p>")
        return gate_result

    def run(self, version="1", on=0, verdict="pass", created=None, **options):
        """Store a measurement as of day `on` and a verdict on it, and return the verdict's id."""
        return self.save_verdict(
            self.save_measurement(version, on, created, **options), verdict, created
        ).id

    def run_cli(self, *arguments):
        return CliRunner().invoke(app, [*arguments, "--store", self.location])

    def promote(self, verdict_id, **options):
        return promotion.promote(verdict_id, **self.keywords, **options)

    def rollback(self, **options):
        return promotion.rollback("spam", **self.keywords, **options)

    def override(self, verdict_id, by="Ada", reason="known drift"):
        return promotion.override(verdict_id, by=by, reason=reason, **self.keywords)

    def prune(self, **options):
        return promotion.prune(**self.keywords, **options)

    def get_champion_version(self, **options):
        champion = promotion.champion("spam", **self.keywords, missing_ok=True, **options)
        return champion and champion.model_version

    def read_log(self):
        log = ChampionLog(self.store.files, "spam")
        return [log.read(number) for number in log.list_numbers()]

    def list_verdict_ids(self, model="spam", **options):
        return [entry.id for entry in self.store.history(model, **options)]

    def get_directory(self, record_id):
        [directory] = Path(self.location).glob(f"*/*/*/{record_id}")
        return directory

    def read_files(self):
        return {
            path: path.read_bytes() for path in Path(self.location).rglob("*") if path.is_file()
        }


def get_process_context():
    """Return a context that starts quickly and does not inherit the test process's threads."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.support.fault_injection"])
    return context


@pytest.fixture
def disk(store):
    return StoreFixture(store)


@pytest.fixture
def bucket(s3):
    return StoreFixture(s3.create_uri(), s3.options)


@pytest.fixture(params=["disk", "bucket"])
def backend(request):
    """A store on each backend in turn."""
    return request.getfixturevalue(request.param)
