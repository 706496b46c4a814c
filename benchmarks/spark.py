"""The main job on Spark, against Spark SQL with `percentile_approx`.

python -m benchmarks.spark [--scale 1] [--runs 5] [--require-targets]
"""

import os
import sys
from functools import partial

from pyspark.sql import SparkSession

from benchmarks.baselines import MIN_PROBABILITY, QUANTILE_LEVELS, Job
from benchmarks.datasets import MAIN_DATASET, MAIN_OPTIONS
from benchmarks.product import extract_results, run_job
from benchmarks.timing import (
    assert_results_match,
    build_parser,
    format_target,
    parse_arguments,
    time_call,
    time_interleaved,
)

MAX_TIME_RATIO = 1.5
SPARK_SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.memory": "2g",
    "spark.sql.shuffle.partitions": "4",
}


def run_spark_sql(session: SparkSession) -> float:
    """Aggregate the view `scores`, and return the bias of all rows."""
    levels = ", ".join(map(str, QUANTILE_LEVELS))
    edge_query = session.sql(f"SELECT percentile_approx(prediction, array({levels})) FROM scores")
    quantile = " + ".join(f"int(prediction > {edge!r}D)" for edge in edge_query.collect()[0][0])
    cells = session.sql(f"""
        SELECT country, device, {quantile}, greatest(ceil(prediction * 10) - 1, 0),
            sum(weight) AS weight_sum, sum(weight * error) AS error_sum, sum(weight * label),
            sum(weight * abs(error)), sum(weight * error * error),
            sum(weight * ln(greatest(1 - abs(error), {MIN_PROBABILITY})))
        FROM (SELECT *, prediction - label AS error FROM scores) GROUP BY 1, 2, 3, 4
    """).collect()
    return sum(cell.error_sum for cell in cells) / sum(cell.weight_sum for cell in cells)


def main() -> int:
    arguments = parse_arguments(build_parser(__doc__))
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    session = SparkSession.builder.master("local[*]").config(map=SPARK_SETTINGS).getOrCreate()
    path = MAIN_DATASET.scale_rows(arguments.scale).materialize()
    frame = session.read.parquet(path)
    frame.createTempView("scores")
    local_results = extract_results(run_job(Job(path, MAIN_OPTIONS)))
    spark_results = extract_results(run_job(Job(frame, MAIN_OPTIONS)))
    assert_results_match(spark_results, local_results)
    assert_results_match(spark_results, {"bias": run_spark_sql(session)})
    timers = {
        "biasgate": partial(time_call, run_job, Job(frame, MAIN_OPTIONS)),
        "sql": partial(time_call, run_spark_sql, session),
    }
    biasgate, sql = time_interleaved(timers, arguments.runs).values()
    ratio = biasgate.seconds / sql.seconds
    print(
        f"biasgate {biasgate.seconds:.1f} s, Spark SQL {sql.seconds:.1f} s: {ratio:.2f}× the time"
    )
    print(format_target(f"at most {MAX_TIME_RATIO}×", ratio <= MAX_TIME_RATIO))
    return int(arguments.require_targets and ratio > MAX_TIME_RATIO)


if __name__ == "__main__":
    sys.exit(main())
