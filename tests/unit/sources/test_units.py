import tempfile
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metrics_core import InvalidData, StorageError, evaluate
from metrics_core.backends import unit_partitions
from metrics_core.backends.opening import open_joined_table
from metrics_core.config import load_config
from metrics_core.sources.base import iter_batches
from metrics_core.sources.unit_sort import split_at_unit_boundaries
from tests.support.hashes import truncate_hashes
from tests.support.samples import assert_results_equal, generate_scored_rows


@pytest.mark.parametrize("row_count", [600, 5000])
@pytest.mark.parametrize("file_name", ["rows.csv", "rows.parquet"])
def test_spellings_of_a_unit_are_one_unit(small_batches, tmp_path, row_count, file_name):
    rows = generate_scored_rows(row_count)
    templates = ["C\u00f4te{}", " C\u00f4te{} ", "Co\u0302te{}"]
    rows["user"] = [templates[index % 3].format(index % 50) for index in range(row_count)]
    path = tmp_path / file_name
    rows.to_csv(path) if path.suffix == ".csv" else rows.to_parquet(path)
    assert evaluate(path, unit="user").table["units"][0] == 50


def test_a_blank_unit_is_missing():
    with pytest.raises(InvalidData) as caught:
        evaluate(generate_scored_rows(4).assign(user=["a", "b", " ", "c"]), unit="user")
    assert caught.value.problems[0][0] == "missing_unit"


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_units_that_span_batches_give_the_result_of_one_batch(request, task):
    rows = generate_scored_rows(12_000, task=task)
    random = np.random.default_rng(0)
    rows["user"] = random.choice(
        40, len(rows), p=[0.3, *[0.2 / 37] * 20, 0.3, 0.2, *[0.2 / 37] * 17]
    )
    rows["champion"] = rows["prediction"] * 0.9
    options = {"unit": "user", "slices": "country", "baseline": "champion", "task": task}
    expected = evaluate(rows, weight_column="weight", **options)
    request.getfixturevalue("small_batches")
    result = evaluate(rows, weight_column="weight", threads=3, **options)
    assert_results_equal(result, expected)
    assert result.comparison.bias.low == pytest.approx(expected.comparison.bias.low)
    residuals = (rows["weight"] * (rows["label"] - rows["prediction"])).groupby(rows["user"]).sum()
    assert result.table["unit_rr"][0] == pytest.approx((residuals**2).sum())


def generate_skewed_rows(seed):
    random = np.random.default_rng(seed)
    rows = generate_scored_rows(8000)
    users = random.zipf(1.2 + seed % 3, len(rows)) % 300
    return rows.assign(user=[f"u{user}" for user in users] if seed % 2 else users)


@pytest.mark.parametrize(
    ("seed", "hash_bit_count", "max_bytes", "threads"),
    [(0, 64, 1 << 30, 1), (1, 64, 0, 3), (2, 1, 50_000, 2), (3, 3, 0, 2), (4, 64, 50_000, 4)],
)
def test_unit_moments_equal_a_pandas_group_by(
    small_batches, monkeypatch, tmp_path, seed, hash_bit_count, max_bytes, threads
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(unit_partitions, "MAX_SPOOL_BYTES", max_bytes)
    truncate_hashes(monkeypatch, hash_bit_count)
    rows = generate_skewed_rows(seed)
    options = {"weight_column": "weight", "slices": "country", "buckets": "quantile:4"}
    table = evaluate(rows, unit="user", threads=threads, **options).table
    assert not list(tmp_path.iterdir())

    rows["r"] = rows["weight"] * (rows["label"] - rows["prediction"])
    rows["bucket"] = pd.qcut(rows["prediction"], 4, labels=False)
    expected = []
    for keys in ([], ["bucket"], ["country"], ["country", "bucket"]):
        units = rows.groupby([*keys, "user"], observed=True)[["weight", "r"]].sum()
        w, r = units["weight"], units["r"]
        terms = pd.concat([w**0, w**2, w**3, w * r, r**2, r**3], axis=1)
        expected += terms.groupby(keys or (lambda _: 0)).sum().to_numpy().tolist()
    names = ("units", "unit_ww", "unit_www", "unit_wr", "unit_rr", "unit_rrr")
    actual = np.column_stack([table[name] for name in names]).tolist()
    np.testing.assert_allclose(sorted(actual), sorted(expected), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("seed", [1, 2])
def test_only_a_unit_that_fills_a_batch_is_split(small_batches, seed):
    rows = generate_skewed_rows(seed)
    config = load_config(source=rows, unit="user")
    table = unit_partitions.UnitGroupedTable(*open_joined_table(config), config)
    batches = list(iter_batches(table, ["user"]))
    assert sum(map(len, batches)) == len(rows)
    assert max(map(len, batches)) <= 2048
    batch_counts = Counter(user for batch in batches for user in batch["user"].unique().to_pylist())
    split_users = [user for user, count in batch_counts.items() if count > 1]
    assert split_users
    assert rows["user"].value_counts()[split_users].min() >= 1024


@pytest.mark.parametrize("data_type", [pa.int16(), pa.float64(), pa.string()])
def test_a_unit_has_one_identity_in_parts_of_different_types(small_batches, tmp_path, data_type):
    rows = pa.table(generate_scored_rows(1500).assign(user=np.arange(1500) % 70))
    pq.write_table(rows, tmp_path / "a.parquet")
    other_rows = rows.drop_columns("user").append_column("user", rows["user"].cast(data_type))
    pq.write_table(other_rows, tmp_path / "b.parquet")
    assert evaluate(tmp_path, unit="user").table["units"][0] == 70


def test_partitions_outside_a_filter_are_counted(tmp_path):
    rows = generate_scored_rows(300).assign(user=np.arange(300) // 3, day=np.arange(300) // 100)
    for day, part in rows.groupby("day"):
        part.to_parquet(tmp_path / f"{day}.parquet")
    result = evaluate(tmp_path, unit="user", include={"day": 1})
    assert (result.rows.used, result.rows.filtered, result.table["units"][0]) == (100, 200, 34)


def test_string_views_are_grouped(small_batches):
    rows = pa.table(generate_scored_rows(3000).drop(columns="country"))
    users = pa.array([f"u{index % 40}" for index in range(3000)], pa.string_view())
    rows = rows.append_column("user", users).append_column("name", users)
    assert evaluate(rows, unit="user", slices="name").table["units"][0] == 40


def test_a_nested_unit_is_refused():
    with pytest.raises(InvalidData) as caught:
        evaluate(pa.table({"prediction": [0.5], "label": [1], "user": [[1]]}), unit="user")
    assert caught.value.problems[0][0] == "unsuitable_unit"


def test_an_unusable_temporary_directory_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    monkeypatch.setattr(unit_partitions, "MAX_SPOOL_BYTES", 0)
    with pytest.raises(StorageError, match="TMPDIR"):
        evaluate(generate_scored_rows(10).assign(user=1), unit="user")


def test_batch_size_does_not_depend_on_unit_size(small_batches):
    @given(st.lists(st.sampled_from([1, 7, 499, 500, 501, 1000, 4000]), min_size=1, max_size=8))
    def check_batches(sizes):
        table = pa.table({"user": np.repeat(np.arange(len(sizes)), sizes)})
        batches = list(split_at_unit_boundaries(map(pa.table, table.to_batches(500)), "user"))
        assert pa.concat_tables(batches).equals(table)
        assert max(map(len, batches)) <= 1500
        # Each unit is either in one batch or in batches that share one identifier.
        unit_locations = set()
        for index, batch in enumerate(batches):
            identifier = (batch.schema.metadata or {}).get(b"partial_unit")
            users = pd.unique(batch["user"].to_numpy())
            assert identifier is None or len(users) <= 1
            unit_locations |= {(user, identifier or index) for user in users}
        assert set(Counter(user for user, _ in unit_locations).values()) == {1}

    check_batches()


def test_both_zeros_are_one_unit():
    rows = generate_scored_rows(99).assign(user=[0.0, -0.0, 1.0] * 33)
    assert evaluate(rows, unit="user").groups["units"][0] == 2
