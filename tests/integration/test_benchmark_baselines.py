"""The hand-written baselines compute the same results as biasgate."""

from dataclasses import replace

import pandas as pd
import pytest

from benchmarks import cases, datasets, product
from benchmarks.baselines import with_duckdb, with_pandas, with_polars
from benchmarks.cases import CASES
from benchmarks.interfaces import time_cli
from benchmarks.timing import assert_results_match, time_in_subprocess

# The other cases differ from these only in their values or their location.
TESTED_CASES = CASES.keys() - {
    *("s3", "300_columns", "10000_slice_values", "narrow_range", "sorted", "no_weight"),
    *("frame_string", "frame_category", "weighted_regression", "one_row_group"),
}
REQUIRED_KEYS = {
    "multiclass": "class=3:country=c0,quantile=19",
    "unit": "variance:country=c0,quantile=19",
    "scan": "scan:s1=s11,s2=s21",
    "slice_buckets": "age=4,quantile=19",
    "nested": "instance.country=c0,quantile=19",
    "heavy_ties": "country=c0",
    "10_slice_columns": "s9=s90,quantile=19",
}


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "DATA_DIRECTORY", tmp_path)
    monkeypatch.setattr(cases, "CSV_FILE_COUNT", 10)


@pytest.mark.parametrize("name", sorted(TESTED_CASES))
def test_duckdb_and_polars_match_biasgate(name):
    job = CASES[name].prepare_job(6000)
    if job.frame_dtype:
        job = replace(job, source=pd.read_parquet(job.source).astype({"country": job.frame_dtype}))
    actual = product.extract_results(product.run_job(job))
    for baseline in (with_duckdb, with_polars):
        expected = baseline.run_job(job)
        assert REQUIRED_KEYS.get(name, "quantile=19") in expected
        assert_results_match(actual, expected, CASES[name].incomparable_keys)


def test_the_worker_and_the_command_match_pandas():
    job = CASES["main"].prepare_job(6000)
    expected = with_pandas.run_job(job)
    assert_results_match(time_in_subprocess("duckdb", job).results, expected)
    assert_results_match(time_cli(job).results, expected)


@pytest.mark.parametrize("expected", [{"bias": 0.1001}, {"mae": 0.1}, {}, {"linear=1": 0.1}])
def test_a_different_missing_or_empty_result_is_a_mismatch(expected):
    with pytest.raises(AssertionError):
        assert_results_match({"bias": 0.1}, expected, ignored_keys=["linear="])
