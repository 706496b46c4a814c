"""The job in DuckDB."""

from collections.abc import Iterable, Sequence
from typing import Any

import duckdb
import numpy as np

from benchmarks.baselines import (
    LINEAR_BUCKET_COUNT,
    MAX_JOINT_SLICE_COLUMNS,
    MIN_PROBABILITY,
    Edges,
    Job,
    Results,
    compute_all_edges,
    compute_biases,
    compute_metrics,
    compute_unit_variances,
    find_worst_segment,
    merge_class_results,
)
from benchmarks.baselines.readers import list_parquet_files, read_arrow_table

NUMERIC_TYPES = {"prediction": "DOUBLE", "label": "TINYINT", "weight": "DOUBLE"}

type Connection = duckdb.DuckDBPyConnection


def quote_literal(text: object) -> str:
    # Binding a parameter would add an import of pandas to DuckDB's time.
    return "'" + str(text).replace("'", "''") + "'"


def quote_names(names: Iterable[str], separator: str = ", ") -> str:
    return separator.join(f'"{name}"' for name in names)


def build_bucket_sql(column: str, edges: Sequence[float], offset: int = 0) -> str:
    """Return a binary search over `edges`, which DuckDB runs faster than a join or a list."""
    if not edges:
        return f"{offset}::UTINYINT"
    middle = len(edges) // 2
    lower_half = build_bucket_sql(column, edges[:middle], offset)
    upper_half = build_bucket_sql(column, edges[middle + 1 :], offset + middle + 1)
    return f"if({column} <= '{edges[middle]!r}'::DOUBLE, {lower_half}, {upper_half})"


def open_source(connection: Connection, job: Job) -> str:
    """Return a table expression for `job.source`."""
    if job.frame_dtype or job.file_format in ("arrow", "orc"):
        connection.register("source", job.source if job.frame_dtype else read_arrow_table(job))
        return "source"
    if job.file_format in ("csv", "jsonl"):
        types = {name: NUMERIC_TYPES.get(name, "TEXT") for name in job.column_paths}
        arguments = f"{quote_literal(job.get_file_pattern())}, columns = {types}"
        if job.file_format == "csv":
            return f"read_csv({arguments}, header = true, auto_detect = false)"
        return f"read_json({arguments}, format = 'newline_delimited')"
    if "storage_options" in job.options:
        import s3fs

        connection.register_filesystem(s3fs.S3FileSystem(**job.options["storage_options"]))
    return f"read_parquet([{', '.join(map(quote_literal, list_parquet_files(job)))}])"


def create_scores(connection: Connection, job: Job) -> None:
    """Create the relation `scores`, with the selected rows and the columns of `job`."""
    options, source = job.options, open_source(connection, job)
    columns = {name: quote_names(path, ".") for name, path in job.column_paths.items()}
    if "label_source" in options:
        labels, key = quote_literal(options["label_source"]), options["on"]
        if "absent_label" in options:
            source += f" LEFT JOIN (SELECT {key}, 1::TINYINT AS label FROM {labels}) USING ({key})"
            columns["label"] = "coalesce(label, 0)"
        else:
            source += f" JOIN {labels} USING ({key})"
    conditions = [f"{name} = {quote_literal(v)}" for name, v in options.get("include", {}).items()]
    if job.has_null_labels:
        conditions.append("label IS NOT NULL")
    if column := options.get("time_column"):
        conditions.append(f"{column} >= TIMESTAMP '{options['since']}'")
        conditions.append(f"{column} < TIMESTAMP '{options['until']}'")
    connection.execute(f"""
        CREATE {"TABLE" if job.should_materialize else "VIEW"} scores AS
        SELECT {", ".join(f'{sql} AS "{name}"' for name, sql in columns.items())}
        FROM {source} WHERE {" AND ".join(conditions) or "true"}""")


def build_terms(job: Job) -> dict[str, str]:
    """Return the weighted terms of a row with the prediction p, the label y and the error e."""
    terms = {"weight": "1", "error": "e", "squared_error": "e * e"}
    if job.classes:
        terms["log_likelihood"] = f"if(y = 1, ln(greatest(p, {MIN_PROBABILITY})), 0)"
    else:
        terms |= {"absolute_error": "abs(e)", "label": "y"}
        if job.options["task"] == "binary":
            terms["log_likelihood"] = f"ln(greatest(1 - abs(e), {MIN_PROBABILITY}))"
        else:
            terms["squared_label"] = "y * y"
    if job.options["weight_column"]:
        terms = {name: f"weight * {term}" for name, term in terms.items()} | {"weight": "weight"}
    return terms


def build_rows_sql(job: Job, column: str, edges: Edges, band_edges: dict[str, list[float]]) -> str:
    """Return a query for each row's keys and terms, for the prediction column `column`."""
    quantile_edges, linear_edges = edges
    keys = {name: f'"{name}"' for name in job.column_paths.keys() - NUMERIC_TYPES.keys()}
    keys |= {name: build_bucket_sql(name, each) for name, each in band_edges.items()}
    keys["quantile"] = build_bucket_sql("p", quantile_edges)
    if job.options["task"] == "regression":
        keys["linear"] = build_bucket_sql("p", linear_edges)
    else:
        keys["linear"] = f"greatest(ceil(p * {LINEAR_BUCKET_COUNT}) - 1, 0)::UTINYINT"
    label = f"(label = {job.classes.index(column)})::TINYINT" if job.classes else "label"
    return f"""
        SELECT {", ".join(f'{sql} AS "{name}"' for name, sql in (keys | build_terms(job)).items())}
        FROM (SELECT *, "{column}"::DOUBLE AS p, {label} AS y, p - y AS e FROM scores)"""


def aggregate_groups(connection: Connection, job: Job, rows_sql: str) -> Results:
    keys, terms = ["linear", *job.options["slices"]], build_terms(job)
    sums = ", ".join(f"sum({name}) AS {name}" for name in terms)
    if len(job.options["slices"]) <= MAX_JOINT_SLICE_COLUMNS:
        rows_sql = f"SELECT {quote_names(keys)}, quantile, {sums} FROM ({rows_sql}) GROUP BY ALL"
    key_name = " ".join(f"""WHEN grouping("{key}") = 0 THEN '{key}'""" for key in keys)
    rows = connection.execute(f"""
        SELECT CASE {key_name} END, coalesce({", ".join(f'"{key}"::TEXT' for key in keys)}),
            quantile, {sums}
        FROM ({rows_sql})
        GROUP BY GROUPING SETS ({", ".join(f'("{key}", quantile)' for key in keys)})
    """).fetchall()
    totals = np.sum([row[3:] for row in rows if row[0] == "linear"], axis=0, dtype=float)
    metrics = compute_metrics(dict(zip(terms, totals.tolist(), strict=True)))
    return metrics | compute_biases(row[:5] for row in rows)


def aggregate_units(connection: Connection, job: Job, rows_sql: str) -> Results:
    # One query for each grouping, because GROUPING SETS keeps all the large hash tables at once.
    columns = quote_names(["unit", "linear", "quantile", "weight", "error", *job.options["slices"]])
    connection.execute(f"CREATE TABLE unit_rows AS SELECT {columns} FROM ({rows_sql})")
    results = {}
    for keys in job.groupings:
        key_list = "".join(f'"{key}", ' for key in keys)
        query = connection.execute(f"""
            SELECT {key_list} sum(w), sum(e), sum(w * w), sum(w * e), sum(e * e)
            FROM (
                SELECT {key_list} unit, sum(weight) AS w, sum(error) AS e
                FROM unit_rows GROUP BY ALL
            ) GROUP BY ALL""")
        results |= compute_unit_variances(keys, query.fetchall())
    return results


def aggregate_segments(connection: Connection, job: Job, rows_sql: str) -> Results:
    cells: dict[tuple[str, str], list[Any]] = {pair: [] for pair in job.scanned_pairs}
    columns = sorted({name for pair in cells for name in pair})
    query = connection.execute(f"""
        SELECT {quote_names(columns)}, sum(weight), sum(error) FROM ({rows_sql})
        GROUP BY GROUPING SETS ({", ".join(f"({quote_names(pair)})" for pair in cells)})""")
    for *values, weight, error in query.fetchall():
        segment = {name: v for name, v in zip(columns, values, strict=True) if v is not None}
        cells[*segment].append((*segment.values(), weight, error))
    return find_worst_segment(cells)


def run_job(job: Job) -> Results:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false; SET preserve_insertion_order = false")
    create_scores(connection, job)
    names = [*job.prediction_columns, *job.options.get("slice_buckets", ())]
    casts = ", ".join(f'"{name}"::DOUBLE AS "{name}"' for name in names)
    edges, band_edges = compute_all_edges(
        job, connection.execute(f"SELECT {casts} FROM scores").fetchnumpy()
    )
    queries = {name: build_rows_sql(job, name, each, band_edges) for name, each in edges.items()}
    results = {name: aggregate_groups(connection, job, sql) for name, sql in queries.items()}
    if job.classes:
        return merge_class_results(results)
    if "unit" in job.options:
        return results["prediction"] | aggregate_units(connection, job, queries["prediction"])
    if "scan" in job.options:
        return results["prediction"] | aggregate_segments(connection, job, queries["prediction"])
    return results["prediction"]
