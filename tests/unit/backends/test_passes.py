"""How often the local backend reads a partition, and that caching does not change the result."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from metrics_core import StorageError, evaluate
from metrics_core.backends import batch_cache
from metrics_core.sources.dataframe import MemoryTable
from tests.support.samples import assert_results_equal, generate_scored_rows

OPTIONS = {"weight_column": "weight", "slices": "country", "threads": 2}


def intercept_reads(monkeypatch, transform):
    """Pass each batch of an in-memory table through `transform(partition_index, table)`."""
    list_partitions = MemoryTable.list_partitions

    def read_partition(index, partition, *arguments):
        return (transform(index, table) for table in partition.read(*arguments))

    def list_intercepted(table):
        partitions = enumerate(list_partitions(table))
        return [replace(each, read=partial(read_partition, i, each)) for i, each in partitions]

    monkeypatch.setattr(MemoryTable, "list_partitions", list_intercepted)


@pytest.mark.parametrize(
    ("excluded", "cache_size", "expected_full_reads"),
    [
        (slice(0), 170_000, 1),
        (slice(None, None, 30), 170_000, 1),
        (slice(None, None, 30), 10**7, 1),
        (slice(-5, None), 170_000, 2),
    ],
    ids=["none", "throughout", "all cached", "only in the last partition"],
)
@pytest.mark.parametrize(("column", "value"), [("weight", 0), ("label", np.nan)])
def test_excluded_rows(
    request, monkeypatch, column, value, excluded, cache_size, expected_full_reads
):
    rows = generate_scored_rows(10_000).astype({"label": float})
    rows.loc[rows.index[excluded], column] = value
    expected = evaluate(rows, **OPTIONS)
    request.getfixturevalue("small_batches")
    monkeypatch.setattr(batch_cache, "MAX_CACHE_BYTES", cache_size)
    full_reads = Counter()

    def count_read(index, table):
        full_reads[index] += "country" in table.column_names
        return table

    intercept_reads(monkeypatch, count_read)
    assert_results_equal(evaluate(rows, **OPTIONS), expected)
    assert max(full_reads.values()) == expected_full_reads


def test_a_source_that_changes_between_passes_is_a_storage_error(small_batches, monkeypatch):
    intercept_reads(monkeypatch, lambda _, table: table[int("country" in table.column_names) :])
    with pytest.raises(StorageError, match="two passes"):
        evaluate(generate_scored_rows(10_000), **OPTIONS)


@pytest.mark.parametrize(("cache_size", "expected_reads"), [(10**7, 1), (0, 2)])
def test_predictions_are_decoded_once_if_they_fit(
    small_batches, monkeypatch, cache_size, expected_reads
):
    monkeypatch.setattr(batch_cache, "MAX_CACHE_BYTES", cache_size)
    reads = Counter()

    def count_read(index, table):
        reads[index] += "prediction" in table.column_names
        return table

    intercept_reads(monkeypatch, count_read)
    evaluate(generate_scored_rows(10_000), **OPTIONS)
    assert set(reads.values()) == {expected_reads}


def test_labels_in_partition_directories_are_paired_with_cached_predictions(
    small_batches, tmp_path
):
    rows = generate_scored_rows(10_000)[["prediction", "label"]]
    rows.to_parquet(tmp_path, partition_cols=["label"], row_group_size=1500)
    assert_results_equal(evaluate(tmp_path), evaluate(rows))


def test_quantile_bands_ignore_rows_that_only_the_last_partition_excludes(small_batches):
    rows = generate_scored_rows(10_000).assign(age=np.arange(10_000.0))
    rows.loc[9000:, "weight"] = 0
    result = evaluate(
        rows, weight_column="weight", slices="age", slice_buckets={"age": "quantile:2"}
    )
    assert result.statistics.quantile_band_edges == {"age": [4499]}
