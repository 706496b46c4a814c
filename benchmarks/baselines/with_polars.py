"""The job on Polars' streaming engine."""

from datetime import datetime
from functools import reduce

import polars as pl

from benchmarks.baselines import (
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

NUMERIC_TYPES = {"prediction": pl.Float64, "label": pl.Int8, "weight": pl.Float64}


def materialize_frame(frame: pl.LazyFrame) -> pl.LazyFrame:
    return frame.collect(engine="streaming").lazy()


def open_source(job: Job) -> pl.LazyFrame:
    if job.frame_dtype:
        return pl.from_pandas(job.source).lazy()
    if job.file_format == "orc":
        return pl.from_arrow(read_arrow_table(job), rechunk=False).lazy()
    if job.file_format == "arrow":
        return pl.scan_ipc(job.source)
    if job.file_format in ("csv", "jsonl"):
        schema = {name: NUMERIC_TYPES.get(name, pl.String) for name in job.column_paths}
        scan_text = pl.scan_csv if job.file_format == "csv" else pl.scan_ndjson
        return scan_text(job.get_file_pattern(), schema=schema)
    s3_options = job.options.get("storage_options")
    storage_options = s3_options and {
        "aws_access_key_id": s3_options["key"],
        "aws_secret_access_key": s3_options["secret"],
        "aws_endpoint_url": s3_options["endpoint_url"],
        "aws_region": "us-east-1",
    }
    return pl.scan_parquet(list_parquet_files(job), storage_options=storage_options)


def select_scores(job: Job) -> pl.LazyFrame:
    """Return the selected rows, with the columns of `job`."""
    options, scores = job.options, open_source(job)
    if "label_source" in options:
        labels = pl.scan_parquet(options["label_source"])
        if "absent_label" in options:
            labels = labels.with_columns(label=pl.lit(1, pl.Int8))
            scores = scores.join(labels, on=options["on"], how="left")
            scores = scores.with_columns(pl.col("label").fill_null(0))
        else:
            scores = scores.join(labels, on=options["on"])
    if "include" in options:
        scores = scores.filter(**options["include"])
    if job.has_null_labels:
        scores = scores.drop_nulls("label")
    if column := options.get("time_column"):
        since, until = (datetime.fromisoformat(options[name]) for name in ("since", "until"))
        scores = scores.filter(pl.col(column) >= since, pl.col(column) < until)
    scores = scores.select(
        reduce(lambda parent, field: parent.struct.field(field), fields, pl.col(root)).alias(name)
        for name, (root, *fields) in job.column_paths.items()
    )
    is_filtered = "include" in options or "time_column" in options
    return materialize_frame(scores) if job.should_materialize or is_filtered else scores


def find_buckets(values: pl.Expr, edges: list[float]) -> pl.Expr:
    # Several times as fast as a sum of comparisons, and unlike `search_sorted` it streams.
    return values.bin_intervals(sorted(set(edges)), labels=False, right_closed=True).cast(pl.UInt8)


def build_expressions(
    job: Job, column: str, edges: Edges
) -> tuple[dict[str, pl.Expr], dict[str, pl.Expr]]:
    """Return a row's buckets and weighted terms, for the prediction column `column`."""
    quantile_edges, linear_edges = edges
    prediction = pl.col(column).cast(pl.Float64)
    label = pl.col("label") == job.classes.index(column) if job.classes else pl.col("label")
    label = label.cast(pl.Float64)
    error = prediction - label
    terms = {"error": error, "squared_error": error * error}
    if job.classes:
        terms["log_likelihood"] = label * prediction.clip(MIN_PROBABILITY).log()
    else:
        terms |= {"absolute_error": error.abs(), "label": label}
        if job.options["task"] == "binary":
            terms["log_likelihood"] = (1 - error.abs()).clip(MIN_PROBABILITY).log()
        else:
            terms["squared_label"] = label * label
    if job.options["weight_column"]:
        weight = pl.col("weight").cast(pl.Float64)
        terms = {name: weight * term for name, term in terms.items()} | {"weight": weight}
    else:
        terms["weight"] = pl.lit(1.0)
    linear, quantile = (find_buckets(prediction, each) for each in (linear_edges, quantile_edges))
    return {"linear": linear, "quantile": quantile}, terms


def aggregate_groups(job: Job, rows: pl.LazyFrame, terms: list[str]) -> Results:
    keys = ["linear", *job.options["slices"]]
    if len(job.options["slices"]) <= MAX_JOINT_SLICE_COLUMNS:
        rows = materialize_frame(rows.group_by(*keys, "quantile").agg(pl.sum(*terms)))
    queries = [rows.group_by(key, "quantile").agg(pl.sum("weight", "error")) for key in keys]
    totals, *tables = pl.collect_all([rows.select(terms).sum(), *queries], engine="streaming")
    cells = ((table.columns[0], *row) for table in tables for row in table.iter_rows())
    return compute_metrics(totals.row(0, named=True)) | compute_biases(cells)


def materialize_categories(rows: pl.LazyFrame, columns: set[str]) -> pl.LazyFrame:
    """Encode text once, because many aggregations hash it."""
    rows = rows.select(*columns, "weight", "error")
    return materialize_frame(rows.with_columns(pl.col(pl.String).cast(pl.Categorical)))


def aggregate_units(job: Job, rows: pl.LazyFrame) -> Results:
    rows = materialize_categories(rows, {"unit"}.union(*job.groupings))
    w, e = pl.col("weight"), pl.col("error")
    moments = [term.sum().alias(str(i)) for i, term in enumerate([w, e, w * w, w * e, e * e])]
    results = {}
    for keys in job.groupings:
        units = rows.group_by(*keys, "unit").agg(w.sum(), e.sum())
        groups = units.group_by(keys).agg(moments) if keys else units.select(moments)
        results |= compute_unit_variances(keys, groups.collect(engine="streaming").iter_rows())
    return results


def aggregate_segments(job: Job, rows: pl.LazyFrame) -> Results:
    pairs = job.scanned_pairs
    rows = materialize_categories(rows, set().union(*pairs))
    queries = [rows.group_by(pair).agg(pl.sum("weight", "error")) for pair in pairs]
    tables = pl.collect_all(queries, engine="streaming")
    return find_worst_segment(dict(zip(pairs, map(pl.DataFrame.iter_rows, tables), strict=True)))


def run_job(job: Job) -> Results:
    scores = select_scores(job)
    names = [*job.prediction_columns, *job.options.get("slice_buckets", ())]
    edges, band_edges = compute_all_edges(
        job,
        {
            column.name: column.to_numpy(writable=True)
            for column in scores.select(pl.col(names).cast(pl.Float64)).collect()
        },
    )
    bands = {name: find_buckets(pl.col(name), each) for name, each in band_edges.items()}
    results = {}
    for column in job.prediction_columns:
        buckets, terms = build_expressions(job, column, edges[column])
        rows = scores.with_columns(**bands, **buckets, **terms)
        results[column] = aggregate_groups(job, rows, list(terms))
    if job.classes:
        return merge_class_results(results)
    if "unit" in job.options:
        return results["prediction"] | aggregate_units(job, rows)
    if "scan" in job.options:
        return results["prediction"] | aggregate_segments(job, rows)
    return results["prediction"]
