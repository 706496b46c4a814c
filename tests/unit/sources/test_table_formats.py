"""Delta and Iceberg tables give the live rows of one snapshot."""

import shutil
import sys
from collections import Counter
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, WriterProperties, write_deltalake
from pyiceberg.types import StringType

from metrics_core import ConfigError, InvalidData, evaluate
from metrics_core.config import load_config
from metrics_core.sources.base import iter_batches
from metrics_core.sources.registry import open_table
from tests.support.samples import assert_results_equal, generate_scored_rows
from tests.support.tables import (
    add_delta_deletion_vector,
    add_iceberg_deletes,
    commit_delta_actions,
    get_catalog_options,
    write_iceberg,
)

ROWS = pa.table(generate_scored_rows(5000).assign(id=np.arange(5000))).replace_schema_metadata()
DELETED_IDS = [0, 7, 699, 700, 1023, 1024, 2047, 2048, 2100, 4999]
OPTIONS = {"slices": "country", "weight_column": "weight"}
DAILY_ROWS = pa.table(
    {
        "prediction": [0.25, 0.5, 0.75, 0.5],
        "label": [0, 1, 1, None],
        "day": [date(2027, 1, day) for day in (1, 1, 2, 3)],
        "time": [datetime(2027, 1, day, 0, 0, 0, 123456, UTC) for day in (1, 1, 2, 3)],
    }
)


@pytest.fixture(params=["delta", "iceberg"])
def write_table(request, tmp_path):
    """Return a function that writes a table, and returns its path and a function to append."""

    def write_rows(rows, partition_column=None):
        if request.param == "iceberg":
            table = write_iceberg(tmp_path, rows, partition_column)
            return tmp_path / "ml/scores", table.append
        write_deltalake(tmp_path, rows, partition_by=partition_column)
        return tmp_path, lambda more: write_deltalake(tmp_path, more, mode="append")

    return write_rows


def read_column(source, name):
    table = open_table(source, load_config(), [name])
    return [value for batch in iter_batches(table, [name]) for value in batch[name].to_pylist()]


def assert_ids_are_deleted(source):
    expected = sorted(set(range(len(ROWS))) - set(DELETED_IDS))
    assert sorted(read_column(source, "id")) == expected
    partitions = open_table(source, load_config()).list_partitions()
    assert sum(partition.rows for partition in partitions) == len(expected)


def get_problem(source, **options):
    with pytest.raises(InvalidData) as raised:
        evaluate(source, **options)
    return raised.value.problems[0]


def test_partition_values_are_columns(write_table):
    countries = pa.array(np.resize(np.array(["a/b %20", "007", None]), 60))
    rows = ROWS[:60].drop_columns("country").append_column("country", countries)
    path, _ = write_table(rows, "country")
    assert_results_equal(evaluate(path, **OPTIONS), evaluate(rows, **OPTIONS))


@pytest.mark.parametrize("name", ["day", "time", "label", "is_late"])
def test_partition_values_keep_their_type(write_table, name):
    rows = DAILY_ROWS.append_column("is_late", [[True, False, True, True]])
    path, _ = write_table(rows, name)
    assert Counter(read_column(path, name)) == Counter(rows[name].to_pylist())


def test_commit_between_passes_is_not_read(write_table):
    path, append_rows = write_table(ROWS[:100])
    table = open_table(path, load_config())
    append_rows(ROWS[:50])
    assert sum(map(len, iter_batches(table, ["label"]))) == 100
    assert open_table(path, load_config()).snapshot != table.snapshot
    assert evaluate(path).rows.used == 150


def test_metadata_gives_bounds_without_opening_a_file(write_table):
    path, _ = write_table(DAILY_ROWS, "day")
    for file in path.rglob("*.parquet"):
        file.unlink()
    first, _, last = open_table(path, load_config()).list_partitions()
    assert first.rows == 2
    assert first.get_bounds("day").to_pylist() == [date(2027, 1, 1)] * 2
    minimum, maximum = first.get_bounds("time").to_pylist()
    assert minimum <= DAILY_ROWS["time"][0].as_py() <= maximum
    assert first.get_bounds("label").to_pylist() == [0, 1]
    assert last.get_bounds("label") is None
    assert last.has_nulls("label")


def test_partitions_outside_the_window_are_counted_but_not_read(write_table):
    path, _ = write_table(DAILY_ROWS, "day")
    for file in path.rglob("day=2027-01-0[23]/*.parquet"):
        file.unlink()
    result = evaluate(path, time_column="time", until="2027-01-02")
    assert result.rows.outside_window == 2
    assert result.metrics.bias == -0.125
    assert evaluate(path, include={"day": "2027-01-01"}).rows.filtered == 2


def test_snapshot_is_stored_with_the_measurement(tmp_path, gate):
    for _ in range(3):
        write_deltalake(tmp_path / "delta", ROWS[:100].drop_columns("label"), mode="overwrite")
    labels = write_iceberg(tmp_path, ROWS[:100].select(["id", "label"]))
    result = gate(tmp_path / "delta", label_source=labels, on="id")
    assert result.measurement.statistics.source_snapshot == "2"
    snapshot_id = str(labels.current_snapshot().snapshot_id)
    assert result.measurement.statistics.label_snapshot == snapshot_id
    (record,) = (tmp_path / "store").rglob("measurement.json")
    assert snapshot_id in record.read_text()


def test_table_without_rows_is_invalid(write_table):
    path, _ = write_table(ROWS[:0])
    assert get_problem(path)[0] == "no_rows"


@pytest.mark.parametrize("name", ["delta", "iceberg"])
def test_directory_without_metadata_is_not_a_table(tmp_path, name):
    assert get_problem(tmp_path, format=name)[0] == "missing_source"


def test_missing_library_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    monkeypatch.delitem(sys.modules, "metrics_core.sources.formats.delta", raising=False)
    with pytest.raises(ConfigError, match="`delta` extra"):
        evaluate(tmp_path, format="delta")


def test_delta_deletion_vector(tmp_path, small_batches):
    write_deltalake(
        path := tmp_path / "a b",
        ROWS,
        configuration={"delta.enableDeletionVectors": "true"},
        writer_properties=WriterProperties(max_row_group_size=700),
    )
    add_delta_deletion_vector(path, DELETED_IDS)
    assert_ids_are_deleted(path)
    assert len(read_column(DeltaTable(path, version=0), "id")) == len(ROWS)


def test_delta_with_an_empty_last_commit_is_invalid(tmp_path):
    write_deltalake(tmp_path, generate_scored_rows(100))
    (tmp_path / "_delta_log" / f"{1:020}.json").touch()
    with pytest.raises(InvalidData) as error:
        evaluate(tmp_path)
    assert [code for code, _ in error.value.problems] == ["unreadable_file"]


def test_delta_rewritten_files_and_added_columns(tmp_path):
    write_deltalake(tmp_path, ROWS[:100].drop_columns("country"))
    write_deltalake(tmp_path, ROWS[100:], mode="append", schema_mode="merge")
    DeltaTable(tmp_path).delete(f"id IN {tuple(DELETED_IDS)}")
    assert_ids_are_deleted(tmp_path)
    assert read_column(tmp_path, "country").count(None) == 98


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_column_mapping(tmp_path, mode):
    instances = [{"label": 0, "age": 5}, {"label": 1, "age": 6}, None]
    scores = [[{"label": "1", "prob": p}, {"label": "0", "prob": 1 - p}] for p in (0.25, 0.5, 1.0)]
    rows = pa.table({"scores": scores, "instance": instances, "site": ["a", "a", "b"]})
    configuration = {"delta.columnMapping.mode": mode}
    write_deltalake(tmp_path, rows, partition_by="site", configuration=configuration)
    assert sorted(read_column(tmp_path, "site")) == ["a", "a", "b"]
    assert sorted(map(str, read_column(tmp_path, "instance.label"))) == ["0", "1", "None"]
    assert sorted(map(str, read_column(tmp_path, "scores"))) == sorted(map(str, scores))


@pytest.mark.parametrize("feature", ["catalogManaged", "rowShuffling"])
def test_unsupported_delta_feature_is_named(tmp_path, feature):
    write_deltalake(tmp_path, ROWS[:10])
    features = {"readerFeatures": [feature], "writerFeatures": [feature, "inCommitTimestamp"]}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, **features}
    commit_delta_actions(tmp_path, {"protocol": protocol})
    code, message = get_problem(tmp_path)
    assert code == "unsupported_table_feature"
    assert feature in message


@pytest.mark.parametrize("kind", ["position", "vector"])
def test_iceberg_delete_files(tmp_path, small_batches, kind):
    table = write_iceberg(tmp_path, ROWS)
    add_iceberg_deletes(table, DELETED_IDS[:6], kind)
    add_iceberg_deletes(table, DELETED_IDS[4:], kind)
    assert_ids_are_deleted(table)


def test_iceberg_equality_deletes_are_named(tmp_path):
    add_iceberg_deletes(table := write_iceberg(tmp_path, ROWS[:10]), [1], "equality")
    code, message = get_problem(table)
    assert code == "unsupported_table_feature"
    assert "equality deletes" in message


def test_iceberg_columns_are_matched_by_id(tmp_path):
    table = write_iceberg(tmp_path, ROWS[:10])
    pq.write_table(ROWS[10:20], tmp_path / "without_ids.parquet")
    table.add_files([f"file://{tmp_path}/without_ids.parquet"])
    with table.update_schema() as update:
        update.rename_column("country", "market")
    assert sorted(read_column(table, "market")) == sorted(ROWS["country"][:20].to_pylist())


def test_iceberg_column_that_is_dropped_and_added_again_is_null(tmp_path):
    table = write_iceberg(tmp_path, ROWS[:10])
    table.update_schema().delete_column("device").commit()
    table.update_schema().add_column("device", StringType()).commit()
    assert read_column(table, "device") == [None] * 10


def test_iceberg_by_catalog_and_by_metadata_file(tmp_path):
    table = write_iceberg(tmp_path, ROWS[:100])
    first_metadata = table.metadata_location
    table.delete("id < 40")
    options = {"catalog_options": get_catalog_options(tmp_path)}
    assert evaluate("iceberg://lake/ml.scores", **options).rows.used == 60
    assert evaluate(first_metadata).rows.used == 100
    assert get_problem("iceberg://lake/ml.absent", **options)[0] == "missing_source"
    with pytest.raises(ConfigError, match="catalog_options"):
        evaluate("iceberg://unconfigured/ml.scores")

    latest = Path(table.metadata_location.removeprefix("file://"))
    shutil.copy(latest, latest.with_name(f"{latest.name[:6]}failed.metadata.json"))
    assert get_problem(tmp_path / "ml/scores")[0] == "table_format"


@pytest.mark.parametrize("source", ["links/latest", "links", "links/*/*.parquet"])
def test_symlink_to_a_partition_is_refused(tmp_path, source):
    write_deltalake(tmp_path / "table", DAILY_ROWS, partition_by="day")
    DeltaTable(tmp_path / "table").delete("label = 0")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/latest").symlink_to(tmp_path / "table/day=2027-01-01")
    with pytest.raises(InvalidData) as raised:
        evaluate(tmp_path / source)
    assert raised.value.problems[0][0] == "table_format"


def test_iceberg_scan_is_a_configuration_error(tmp_path):
    with pytest.raises(ConfigError, match="DataScan"):
        evaluate(write_iceberg(tmp_path, DAILY_ROWS, None).scan())
