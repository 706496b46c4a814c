"""Threads, progress, and tables in memory."""

import json
import os
import subprocess
import sys

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from metrics_core import evaluate
from metrics_core.sources import progress
from metrics_core.sources.parallelism import get_cpu_count
from tests.support.samples import assert_results_equal, generate_scored_rows

OPTIONS = {"slices": "country,device", "weight_column": "weight"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_the_cpu_count_respects_the_cgroup_quota(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert get_cpu_count(tmp_path) == expected


def test_the_cli_prints_progress_lines_to_redirected_stderr(tmp_path):
    rows = generate_scored_rows(5000).assign(id=range(5000))
    rows.to_parquet(path := tmp_path / "scores.parquet")
    program = (
        "from metrics_core.sources import progress; progress.LOG_EVERY_SECONDS = 0;"
        "from metrics_core.cli import main; main()"
    )
    arguments = ["evaluate", path, "--label-source", path, "--on", "id", "--json"]
    process = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=True
    )
    lines = process.stderr.splitlines()
    assert lines.count("reading label_source: 5,000 rows") == 1
    assert lines.count("aggregating: 5,000 of 5,000 rows") == 1
    assert json.loads(process.stdout)["rows"]["used"] == 5000


def test_a_terminal_shows_a_progress_bar(small_batches, monkeypatch, capsys):
    monkeypatch.setattr(progress, "BAR_AFTER_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    evaluate(generate_scored_rows(5000))
    output = capsys.readouterr()
    assert output.out == ""
    assert "aggregating" in output.err


CONTAINERS = {
    "object": lambda rows: rows.astype(object),
    "category": lambda rows: rows.astype({"country": "category", "label": "category"}),
    "nullable": pd.DataFrame.convert_dtypes,
    "polars": pl.from_pandas,
    "lazy polars": lambda rows: pl.from_pandas(rows).lazy(),
    "arrow": pa.table,
    "stream": lambda rows: pa.table(rows).to_reader(700),
    "lists": lambda rows: rows.to_dict("list"),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_the_result_does_not_depend_on_the_container(small_batches, container):
    rows = generate_scored_rows(5000)
    assert_results_equal(
        evaluate(CONTAINERS[container](rows), threads=3, **OPTIONS), evaluate(rows, **OPTIONS)
    )
