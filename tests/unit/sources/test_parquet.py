"""Parquet as Spark, pandas and warehouses write it."""

from datetime import datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from metrics_core import InvalidData, evaluate
from tests.support.samples import assert_results_equal, generate_scored_rows

OPTIONS = {"slices": "country", "weight_column": "weight"}
ROWS = generate_scored_rows(3000)


def write_table(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), path)


@pytest.mark.parametrize("part_count", [3, 40])
def test_a_directory_with_markers_checksums_and_an_empty_part(tmp_path, part_count):
    for index in range(part_count):
        write_table(tmp_path / f"part-{index + 1}.snappy.parquet", ROWS[index::part_count])
    write_table(tmp_path / "part-0.snappy.parquet", ROWS[:0])
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".part-1.snappy.parquet.crc").write_bytes(b"crc")
    assert_results_equal(evaluate(tmp_path, **OPTIONS), evaluate(ROWS, **OPTIONS))
    assert_results_equal(
        evaluate(f"{tmp_path}/part-*.parquet", **OPTIONS), evaluate(ROWS, **OPTIONS)
    )


def test_hive_partitions_are_columns_spelled_as_typed(tmp_path):
    rows = ROWS.assign(country=ROWS["country"].map({"DE": "007", "FR": "a/b c"}))
    rows.to_parquet(tmp_path, partition_cols=["country"], index=False)
    assert_results_equal(evaluate(tmp_path, **OPTIONS), evaluate(rows, **OPTIONS))


def test_parts_whose_types_differ(tmp_path):
    write_table(
        tmp_path / "0000_part_00",
        {"prediction": [Decimal("0.25")], "label": [True], "site": pa.array([7], pa.int8())},
    )
    write_table(
        tmp_path / "0001_part_00",
        {"Site": pa.array(["7"]).dictionary_encode(), "label": ["0"], "prediction": [0.5]},
    )
    write_table(tmp_path / "0002_part_00", {"prediction": [1], "label": [None], "site": [7.0]})
    result = evaluate(tmp_path, slices="site")
    assert result.rows.used == 2
    assert result.rows.missing_label == 1
    assert result.metrics.bias == -0.125
    assert list(result.groups.query("kind == 'slice'")["rows"]) == [2]


def test_a_part_without_the_column_is_named(tmp_path):
    write_table(tmp_path / "a.parquet", ROWS)
    write_table(tmp_path / "b.parquet", ROWS.drop(columns="label"))
    with pytest.raises(InvalidData, match=r"'label' is not in .*b\.parquet"):
        evaluate(tmp_path)


def test_spark_ml_vectors_dense_and_sparse(tmp_path):
    vectors = [
        {"type": 1, "size": None, "indices": None, "values": [0.75, 0.25]},
        {"type": 0, "size": 2, "indices": [1], "values": [1.0]},
        {"type": 0, "size": 2, "indices": [0], "values": [1.0]},
    ]
    write_table(tmp_path / "a.parquet", {"probability": vectors, "label": [0.0, 1.0, 0.0]})
    result = evaluate(tmp_path, prediction_column="probability")
    assert result.metrics.mean_prediction == pytest.approx(1.25 / 3)


@pytest.mark.parametrize("part_count", [2, 40])
@pytest.mark.parametrize("fraction", [0.001, 0.5])
def test_a_truncated_part_is_named(tmp_path, part_count, fraction):
    for index in range(part_count):
        write_table(tmp_path / f"part-{index}.parquet", ROWS)
    content = (path := tmp_path / "part-1.parquet").read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(InvalidData, match=r"part-1\.parquet: it is truncated"):
        evaluate(tmp_path)


@pytest.mark.parametrize(
    ("marker", "format_name"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
@pytest.mark.parametrize("source", ["*", "data", "data/day=1", "data/*/*.parquet"])
def test_a_table_format_is_never_read_as_bare_parquet(tmp_path, marker, format_name, source):
    write_table(tmp_path / "data" / "day=1" / "part.parquet", ROWS)
    (tmp_path / marker).parent.mkdir()
    (tmp_path / marker).write_text("{}")
    with pytest.raises(InvalidData, match=format_name):
        evaluate(f"{tmp_path}/{source}")


def test_an_unfinished_job_and_an_absent_path_are_invalid(tmp_path):
    with pytest.raises(InvalidData, match="no data file"):
        evaluate(tmp_path / "absent")
    write_table(tmp_path / "part-0.parquet", ROWS)
    write_table(tmp_path / "_temporary" / "0" / "part-1.parquet", ROWS)
    with pytest.raises(InvalidData, match="has not finished"):
        evaluate(tmp_path)


def test_only_the_needed_columns_are_decoded(tmp_path):
    write_table(path := tmp_path / "a.parquet", ROWS)
    device = pq.read_metadata(path).row_group(0).column(4)
    with path.open("r+b") as file:
        file.seek(device.dictionary_page_offset)
        file.write(b"\xff" * device.total_compressed_size)
    assert_results_equal(evaluate(path, **OPTIONS), evaluate(ROWS, **OPTIONS))
    with pytest.raises(InvalidData, match="damaged"):
        evaluate(path, slices="device")


def test_a_pandas_index_is_a_column(tmp_path):
    ROWS.set_index(pd.Index(ROWS["country"], name="site")).to_parquet(tmp_path / "a.parquet")
    assert len(evaluate(tmp_path, slices="site").groups.query("kind == 'slice'")) == 3


@pytest.mark.parametrize("name", ["part-0.parquet", "000000_0"])
def test_zero_byte_part_is_skipped_unless_it_is_the_only_file(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(InvalidData, match=name):
        evaluate(tmp_path)
    write_table(tmp_path / "part-1.parquet", ROWS)
    assert evaluate(tmp_path).rows.used == len(ROWS)


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
@pytest.mark.parametrize("part_count", [2, 20])
def test_delta_encoded_text(tmp_path, encoding, part_count):
    delta = {"use_dictionary": False, "column_encoding": {"country": encoding}}
    for index in range(part_count):
        table, options = pa.table(ROWS[index::part_count]), {} if index % 2 else delta
        pq.write_table(table, tmp_path / f"{index}.parquet", **options)
    assert_results_equal(evaluate(tmp_path, **OPTIONS), evaluate(ROWS, **OPTIONS))


@pytest.mark.parametrize(
    "convert",
    [
        lambda part: part.rename(columns={"country": "Country"}),
        lambda part: part.astype({"country": "category"}),
        lambda part: part.astype({"country": "int64"}),
        lambda part: part.assign(country=part["country"].map(str.encode)),
    ],
    ids=["letter case", "categorical", "integer", "binary"],
)
def test_small_files_that_store_a_slice_column_differently(tmp_path, convert):
    # Together, the files have more values than the int8 codes of one categorical file can index.
    rows = ROWS.assign(country=(ROWS.index // 5).astype(str))
    for index in range(40):
        part = rows[75 * index : 75 * (index + 1)]
        write_table(tmp_path / f"{index:02}.parquet", convert(part) if index >= 5 else part)
    assert_results_equal(evaluate(tmp_path, **OPTIONS), evaluate(rows, **OPTIONS))


@pytest.mark.parametrize("part_count", [1, 20])
def test_int96_times_beyond_the_nanosecond_range(tmp_path, part_count):
    times = [datetime(2027, 1, 2), datetime(2027, 1, 3), datetime(9999, 12, 31), datetime(1, 1, 2)]
    table = pa.table({"prediction": [0.25, 0.5, 0.9, 0.9], "label": [0, 1, 0, 0], "time": times})
    for index in range(part_count):
        pq.write_table(table, tmp_path / f"{index}.parquet", use_deprecated_int96_timestamps=True)
    result = evaluate(tmp_path, time_column="time", since="1700-01-01", until="2200-01-01")
    assert result.rows.used == 2 * part_count
    assert result.metrics.bias == pytest.approx(-0.125)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize(("part_count", "index"), [(3, 0), (3, 2), (20, 0), (20, 19)])
def test_each_part_is_read_by_the_configured_spelling(tmp_path, suffix, part_count, index):
    for number in range(part_count):
        part = ROWS[number::part_count]
        if number == index:
            part = part.rename(columns={"prediction": "Prediction"})
        else:
            part = part.assign(Prediction=0.5)
        getattr(part, f"to_{suffix}")(tmp_path / f"{number:02}.{suffix}", index=False)
    assert_results_equal(evaluate(tmp_path, **OPTIONS), evaluate(ROWS, **OPTIONS))


@pytest.mark.parametrize(
    "options", [{"slices": "key"}, {"include": {"key": "a"}}, {"label_column": "key"}]
)
def test_invalid_utf8_names_its_column(tmp_path, options):
    key = pa.array([b"a", b"caf\xe9"]).view(pa.string())
    write_table(tmp_path / "a.parquet", {"prediction": [0.2, 0.8], "label": [0, 1], "key": key})
    with pytest.raises(InvalidData, match="'key' has text that is not valid Unicode"):
        evaluate(tmp_path, **options)
