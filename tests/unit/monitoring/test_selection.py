"""Which runs are accumulated, and which of their units recur."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest

from metrics_core.api.measuring import measure_and_store
from metrics_core.config import GateOptions
from metrics_core.gate.limits import resolve_limits
from metrics_core.monitoring import selection
from metrics_core.records.unit_sketch import add_units_to_sketch, estimate_shared_fractions
from metrics_core.store import Store
from tests.support.nightly_runs import get_daily_options, get_day, make_daily_rows, store_daily_run

ROWS = make_daily_rows(0, row_count=100, slice_rows=50).assign(weight=1, time=get_day(0))


def select_run_ids(store, day_index, **options):
    measurement = measure_and_store(ROWS, store=store, **get_daily_options(day_index, **options))
    limits = resolve_limits(measurement, GateOptions())
    return [run.id for run in selection.select_earlier_runs(Store(store), measurement, limits)]


def test_retries_and_later_runs_are_excluded(store):
    run_ids = [store_daily_run(store, ROWS, index) for index in (0, 1, 1, 2, 3)]
    assert select_run_ids(store, 2) == [run_ids[0], run_ids[2]]


def test_overlapping_windows_are_thinned_to_disjoint_ones(store, monkeypatch):
    monkeypatch.setattr(selection, "_PAGE_SIZES", (4, 20))
    run_ids = [store_daily_run(store, ROWS, index, period="3d") for index in range(9)]
    assert select_run_ids(store, 9, period="3d") == run_ids[::3]


def test_the_number_of_runs_is_bounded(store, monkeypatch):
    monkeypatch.setattr(selection, "MAX_EARLIER_RUNS", 2)
    run_ids = [store_daily_run(store, ROWS, index) for index in range(4)]
    assert select_run_ids(store, 4) == run_ids[2:]


@pytest.mark.parametrize(
    "options",
    [
        {"model_version": "2"},
        {"model": "other"},
        {"task": "regression"},
        {"weight_column": "weight"},
        {"include": {"country": "DE"}},
        {"period": None},
        {"label_column": "absent"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_run_of_another_series_is_excluded(store, options):
    run_id = store_daily_run(store, ROWS, 0)
    store_daily_run(store, ROWS, 1, **options)
    assert select_run_ids(store, 2) == [run_id]


def test_a_run_with_a_broken_feed_is_excluded(store):
    store_daily_run(store, ROWS.assign(label=ROWS["label"].where(ROWS.index < 80)), 0)
    store_daily_run(store, ROWS.assign(prediction=0.3), 1)
    assert select_run_ids(store, 2) == []


def test_the_times_of_the_rows_take_precedence_over_a_declared_period(store):
    store_daily_run(store, ROWS, 0, time_column="time")
    assert select_run_ids(store, 1, time_column="time") == []


@pytest.mark.parametrize(("hours", "run_count"), [(23.9, 1), (12, 0)])
def test_runs_dated_by_the_clock_may_start_slightly_early(store, hours, run_count):
    store_daily_run(store, ROWS, 0, as_of=None)
    measurement = measure_and_store(ROWS, store=store, period="1d")
    later = replace(measurement, created_at=measurement.created_at + timedelta(hours=hours))
    limits = resolve_limits(later, GateOptions())
    assert len(selection.select_earlier_runs(Store(store), later, limits)) == run_count


def test_sketches_estimate_the_fraction_of_shared_units():
    first = add_units_to_sketch([], pa.array(range(6000)))
    first = add_units_to_sketch(first, pa.array(range(4000, 10_000)))
    second = add_units_to_sketch([], pa.array(map(str, range(5000, 25_000))))
    disjoint = add_units_to_sketch([], pa.array(range(-5000, 0)))
    expected = [[1, 0.5, 0], [0.25, 1, 0], [0, 0, 1]]
    np.testing.assert_allclose(
        estimate_shared_fractions([first, second, disjoint]), expected, atol=0.1
    )
