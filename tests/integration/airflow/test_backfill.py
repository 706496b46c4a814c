from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from metrics_core import check, history

DAY = timedelta(days=1)
GATE = "model.bias_gate.gate[0]"
# The bias of the slice `small` on each night. Its limit is 0.05. The last night fails only if the
# night before it was judged first.
SLICE_BIASES = (0.04, 0.10, 0.11, 0.12, 0.12)
OPTIONS = {"slices": "site", "max_group_bias": 0.05, "max_group_relative_bias": "off"}


def write_drifting_logs(directory, first_run_time):
    rng = np.random.default_rng(1)
    for index, bias in enumerate(SLICE_BIASES):
        site = np.repeat(["small", "large"], [300, 5700])
        prediction = rng.uniform(0.3, 0.7, len(site))
        label = rng.random(len(site)) < prediction - bias * (site == "small")
        path = directory / f"{(first_run_time + (index - 1) * DAY).date()}.parquet"
        pd.DataFrame({"prediction": prediction, "label": label, "site": site}).to_parquet(path)
        yield path


@pytest.fixture
def backfill(airflow, tmp_path):
    def run(first_run_time, run_count, **options):
        entry = {"model": "m", "source": "{day}.parquet"} | OPTIONS
        (tmp_path / "models.yaml").write_text(str([entry]))
        env = {"BIASGATE_MODELS": str(tmp_path / "models.yaml"), "BIASGATE_EXAMPLES": str(tmp_path)}
        last_run_time = first_run_time + (run_count - 1) * DAY
        function = "tests.integration.airflow.dags.backfill:run_backfill"
        return airflow.call(function, env, first_run_time, last_run_time, **options)

    return run


def test_a_concurrent_backfill_fails_a_slow_drift_on_the_same_night_as_in_order(backfill, tmp_path):
    first_run_time = datetime(2026, 2, 1, 3, tzinfo=UTC)
    options = OPTIONS | {"store": tmp_path / "in_order", "period": "1d", "raise_on_failure": False}
    expected = [
        check(path, as_of=first_run_time.date() + index * DAY, **options)
        for index, path in enumerate(write_drifting_logs(tmp_path, first_run_time))
    ]
    failure_index = [result.verdict for result in expected].index("fail")
    # No single night shows the drift: it needs at least three nights over the limit.
    assert 4 <= failure_index < len(SLICE_BIASES)
    failures = {item.code for item in expected[failure_index].reasons if item.verdict == "fail"}
    assert failures == {"persistent_bias"}

    runs = backfill(first_run_time, len(SLICE_BIASES), max_active_runs=3)
    assert [run.outputs[GATE]["verdict"] for run in runs] == [item.verdict for item in expected]
    assert [run.state for run in runs].index("failed") == failure_index


def test_a_backfill_in_reverse_judges_no_night_out_of_order(backfill, tmp_path, store):
    first_run_time = datetime(2026, 1, 1, 3, tzinfo=UTC)
    list(write_drifting_logs(tmp_path, first_run_time))
    older, newer = backfill(first_run_time, 2, max_active_runs=1, reverse=True)
    assert newer.states["wait_for_earlier_runs"] == "failed"
    assert older.state == "success"
    assert len(history("m", store=store)) == 1
