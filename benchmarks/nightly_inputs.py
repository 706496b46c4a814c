"""The inputs of typical nightly jobs, written by DuckDB.

The rows have no weight, and two slice columns with 30 and 3 values. Each `prepare_*` function
writes its files unless they are cached, and returns the options that read them.
"""

from functools import partial
from pathlib import Path

import duckdb

from benchmarks.baselines import Options
from benchmarks.baselines.with_duckdb import quote_literal
from benchmarks.datasets import write_once

DAY_COUNT = 30
COLUMNS = "prediction, label, country, device"
# `uniform(i, stream)` is a deterministic pseudorandom number in (0, 1). The model is calibrated.
GENERATOR_SQL = f"""
    SET enable_progress_bar = false;
    CREATE MACRO uniform(i, stream) AS
        ((hash(xor(hash(i), hash(stream))) >> 12) + 0.5::DOUBLE) / 2 ** 52;
    CREATE MACRO generate_rows(start, stop) AS TABLE
        SELECT i,
            md5(i::TEXT)::UUID::TEXT AS id,
            1 / (1 + 30 * (1 / uniform(i, 1) - 1) ** 0.7::DOUBLE) AS prediction,
            (uniform(i, 2) < prediction)::TINYINT AS label,
            'c' || floor(30 * uniform(i, 3))::INTEGER AS country,
            'device' || floor(3 * uniform(i, 4))::INTEGER AS device,
            TIMESTAMP '2027-01-01'
                + to_seconds(floor({DAY_COUNT} * 86400 * uniform(i, 5))) AS served_at
        FROM range(start, stop) AS indices(i);
"""


def copy_query(query: str, path: Path) -> None:
    config = {
        "autoinstall_known_extensions": False,
        "memory_limit": "4GB",
        "temp_directory": f"{path}.spill",
    }
    with duckdb.connect(config=config) as connection:
        connection.execute(f"{GENERATOR_SQL} COPY ({query}) TO {quote_literal(path)}")


def write_rows(name: str, row_count: int, columns: str = COLUMNS, clauses: str = "") -> str:
    """Write a file in the format of the suffix of `name` unless it is cached; return its path."""
    query = f"SELECT {columns} FROM generate_rows(0, {row_count}) {clauses}"
    return str(write_once(f"nightly-{row_count}-{name}", partial(copy_query, query)))


def build_options(source: str, **options: object) -> Options:
    return {"source": source, "weight_column": None, **options}


def prepare_daily_files(row_count: int) -> Options:
    def write_files(directory: Path) -> None:
        directory.mkdir()
        rows_per_day = row_count // DAY_COUNT
        for index in range(DAY_COUNT):
            day = f"2027-01-{index + 1:02}"
            query = f"""
                SELECT {COLUMNS}, DATE '{day}' + served_at::TIME AS served_at
                FROM generate_rows({index * rows_per_day}, {(index + 1) * rows_per_day})"""
            copy_query(query, directory / f"{day}.parquet")

    source = str(write_once(f"nightly-{row_count}-daily", write_files))
    return build_options(source, time_column="served_at", since="2027-01-15", until="2027-01-16")


def prepare_time_window(row_count: int) -> Options:
    source = write_rows("timestamps.parquet", row_count, f"{COLUMNS}, served_at")
    return build_options(source, time_column="served_at", since="2027-01-08", until="2027-01-22")


def write_served_rows(row_count: int) -> str:
    return write_rows("served.parquet", row_count, "id, prediction, country, device")


def prepare_late_labels(row_count: int) -> Options:
    labels = write_rows("labels.parquet", row_count, "id, label", "ORDER BY uniform(i, 6)")
    return build_options(write_served_rows(row_count), label_source=labels, on="id")


def prepare_integer_join(row_count: int) -> Options:
    source = write_rows("integer_served.parquet", row_count, "i, prediction, country, device")
    labels = write_rows("integer_labels.parquet", row_count, "i, label", "ORDER BY uniform(i, 6)")
    return build_options(source, label_source=labels, on="i")


def prepare_clicks(row_count: int) -> Options:
    clicks = write_rows("clicks.parquet", row_count, "id", "WHERE label = 1 ORDER BY uniform(i, 6)")
    return build_options(write_served_rows(row_count), label_source=clicks, on="id", absent_label=0)


def prepare_json_lines(row_count: int) -> Options:
    return build_options(write_rows("scores.jsonl", row_count))


def prepare_gzip_csv(row_count: int) -> Options:
    return build_options(write_rows("scores.csv.gz", row_count))


def prepare_regression(row_count: int) -> Options:
    mean = "20 + 15 * ln(1 / uniform(i, 1) - 1)"
    noise = "8 * ln(1 / uniform(i, 2) - 1)"
    columns = f"{mean} AS prediction, {mean} + {noise} AS label, country, device"
    return build_options(write_rows("amounts.parquet", row_count, columns), task="regression")


def prepare_missing_labels(row_count: int) -> Options:
    columns = "prediction, if(uniform(i, 6) < 0.03, NULL, label) AS label, country, device"
    return build_options(write_rows("missing_labels.parquet", row_count, columns))
