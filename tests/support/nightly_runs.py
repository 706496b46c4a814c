"""Random rows for one day, and a fast way to store many daily runs."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd

from metrics_core.api.measuring import measure_and_store
from metrics_core.config import GateOptions
from metrics_core.records.gate_result import GateResult
from metrics_core.store import Store


def get_day(index):
    return datetime(2026, 3, 1, tzinfo=UTC) + timedelta(days=index)


def make_daily_rows(seed, slice_bias=0.0, row_count=6000, slice_rows=300):
    """About 30% positives. The first `slice_rows` rows are DE, with labels `slice_bias` higher."""
    random = np.random.default_rng(seed)
    prediction = random.uniform(0.1, 0.5, row_count)
    is_german = np.arange(row_count) < slice_rows
    return pd.DataFrame(
        {
            "prediction": prediction,
            "label": (random.random(row_count) < prediction + slice_bias * is_german).astype(int),
            "country": np.where(is_german, "DE", "US"),
        }
    )


def get_daily_options(day_index, **options):
    """Options for the run whose period is the day that starts at `get_day(day_index)`."""
    return {"as_of": get_day(day_index + 1), "period": "1d", "slices": "country"} | options


def store_daily_run(location, rows, day_index, verdict="pass", **options):
    """Measure `rows` and store them with `verdict`, without running the gate."""
    measurement = measure_and_store(rows, store=location, **get_daily_options(day_index, **options))
    store = Store(location)
    result = store.assign_id(GateResult(measurement, verdict, (), {}, GateOptions()))
    store.save_verdict(result, "")
    return result.id
