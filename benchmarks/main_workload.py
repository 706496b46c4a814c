"""`evaluate` and `check` against the baselines, on the main job.

python -m benchmarks.main_workload [CASE ...] [--scale 1] [--runs 5] [--require-targets]

The case `scaling` writes 8 GB to benchmarks/data.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

import duckdb
import pandas as pd

from benchmarks import cases
from benchmarks.baselines import Job, with_pandas
from benchmarks.datasets import MAIN_DATASET, MAIN_OPTIONS, MANY_GROUPS_DATASET, SMALL_DATASET
from benchmarks.interfaces import time_cli
from benchmarks.nightly_inputs import GENERATOR_SQL
from benchmarks.product import BUCKETS, run_job
from benchmarks.timing import (
    Timing,
    assert_results_match,
    build_parser,
    format_target,
    parse_arguments,
    print_header,
    print_row,
    time_call,
    time_in_subprocess,
    time_interleaved,
)
from metrics_core import check

MAX_MEMORY_MIB = 600
MAX_JOIN_MEMORY_MIB = 2048
MAX_MEMORY_GROWTH = 1.2
MAX_STARTUP_RATIO = 1.2

# The description, the measured value, the target, and whether the target is met.
type Comparison = tuple[str, str, str, bool]


def time_implementations(source: str, names: list[str], run_count: int) -> dict[str, Timing]:
    """Time the named implementations and the CLI, and verify that their results match."""
    job = Job(source, MAIN_OPTIONS)
    timers = {name: partial(time_in_subprocess, name, job) for name in names}
    timings = time_interleaved(timers | {"cli": partial(time_cli, job)}, run_count)
    for name in names:
        assert_results_match(timings["cli"].results, timings[name].results)
    return timings


def compare_times(
    description: str, seconds: float, baseline_seconds: float, min_speedup: float
) -> Comparison:
    speedup = baseline_seconds / seconds
    value = f"{seconds:.3g} s against {baseline_seconds:.3g} s: {speedup:.1f}×"
    return description, value, f"{min_speedup}×", speedup >= min_speedup


def benchmark_large_file(scale: float, run_count: int) -> Iterator[Comparison]:
    dataset = MAIN_DATASET.scale_rows(scale)
    min_speedups = {"duckdb": 3, "polars": 2, "pandas": 15}
    names, prefix = ["biasgate", *min_speedups], f"{dataset.row_count:,} rows"
    timings = time_implementations(dataset.materialize(), names, run_count)
    biasgate = timings["biasgate"]
    for name, min_speedup in min_speedups.items():
        description = f"{prefix}, against {name}"
        yield compare_times(description, biasgate.seconds, timings[name].seconds, min_speedup)
    description = f"{prefix}, whole command, against duckdb"
    yield compare_times(description, timings["cli"].seconds, timings["duckdb"].process_seconds, 1)
    memory = ", ".join(f"{name} {timings[name].peak_memory_mib:.0f}" for name in names)
    is_met = biasgate.peak_memory_mib < MAX_MEMORY_MIB
    yield f"{prefix}, peak memory in MiB", memory, f"under {MAX_MEMORY_MIB}", is_met


def compute_generated_brier(row_count: int) -> float:
    """Return the Brier score of the nightly rows from their generator, without a join."""
    query = f"SELECT avg((prediction - label) ** 2) FROM generate_rows(0, {row_count})"
    with duckdb.connect() as connection:
        return connection.execute(GENERATOR_SQL + query).fetchone()[0]


def benchmark_scaling(scale: float, run_count: int) -> Iterator[Comparison]:
    row_counts = [round(MAIN_DATASET.row_count * scale * factor) for factor in (1, 10)]
    for name, max_memory_mib in (("main", MAX_MEMORY_MIB), ("integer_join", MAX_JOIN_MEMORY_MIB)):
        jobs = map(cases.CASES[name].prepare_job, row_counts)
        timers = {job.source: partial(time_in_subprocess, "biasgate", job) for job in jobs}
        smaller, larger = timings = time_interleaved(timers, run_count).values()
        description = f"`{name}`, {row_counts[1]:,} rows against {row_counts[0]:,}"
        ratio = larger.seconds / smaller.seconds
        times = f"{larger.seconds:.3g} s against {smaller.seconds:.3g} s: {ratio:.1f}×"
        if name == "main":
            yield f"{description}, time", times, "under 11×", ratio < 11
            times = ""
        else:
            for row_count, timing in zip(row_counts, timings, strict=True):
                assert_results_match(timing.results, {"brier": compute_generated_brier(row_count)})
        smaller_mib, larger_mib = smaller.peak_memory_mib, larger.peak_memory_mib
        yield (
            f"{description}, peak memory",
            f"{larger_mib:.0f} MiB against {smaller_mib:.0f} MiB" + (times and f" ({times})"),
            f"under {MAX_MEMORY_GROWTH}× and {max_memory_mib} MiB",
            larger_mib < min(MAX_MEMORY_GROWTH * smaller_mib, max_memory_mib),
        )


def benchmark_startup(scale: float, run_count: int) -> Iterator[Comparison]:
    """Measure fixed costs, so `scale` is not applied."""
    import_command = [sys.executable, "-c", "import great_expectations"]
    timers = {
        "check": partial(time_cli, Job(SMALL_DATASET.materialize(), MAIN_OPTIONS), "check"),
        "import": partial(time_call, subprocess.check_call, import_command),
    }
    command, gx_import = time_interleaved(timers, run_count).values()
    ratio = command.seconds / gx_import.seconds
    yield (
        f"{SMALL_DATASET.row_count:,} rows, whole `check` command, against importing GX",
        f"{command.seconds:.3g} s against {gx_import.seconds:.3g} s: {ratio:.2f}× the time",
        f"at most {MAX_STARTUP_RATIO}×",
        ratio <= MAX_STARTUP_RATIO,
    )


def benchmark_small_file(scale: float, run_count: int) -> Iterator[Comparison]:
    """Measure fixed costs, so `scale` is not applied."""
    source, prefix = SMALL_DATASET.materialize(), f"{SMALL_DATASET.row_count:,} rows"
    pandas, cli = time_implementations(source, ["pandas"], 2 * run_count - 1).values()
    description = f"{prefix}, whole command, against pandas"
    yield compare_times(description, cli.seconds, pandas.process_seconds, 2)
    job = Job(pd.read_parquet(source), MAIN_OPTIONS)
    timers = {
        "biasgate": partial(time_call, run_job, job),
        "pandas": partial(time_call, with_pandas.run_job, job),
    }
    biasgate, pandas = time_interleaved(timers, 10 * run_count + 1).values()
    description = f"{prefix} in a frame, warm, against pandas"
    yield compare_times(description, biasgate.seconds, pandas.seconds, 2)


def benchmark_check_overhead(scale: float, run_count: int) -> Iterator[Comparison]:
    source = MANY_GROUPS_DATASET.scale_rows(scale).materialize()
    with tempfile.TemporaryDirectory() as store:
        options = MAIN_OPTIONS | {"buckets": BUCKETS, "store": store, "raise_on_failure": False}
        first_check = time_call(check, source, **options)
        timers = {
            "check": partial(time_call, check, source, **options),
            "evaluate": partial(time_call, run_job, Job(source, MAIN_OPTIONS)),
        }
        warm_check, evaluation = time_interleaved(timers, run_count).values()
        group_count = len(check(source, **options).groups)
    cold_overhead = first_check.seconds - evaluation.seconds
    yield (
        f"`check` beyond `evaluate`, {group_count:,} groups",
        f"{warm_check.seconds - evaluation.seconds:.2f} s; first call {cold_overhead:.2f} s",
        "under 1 s",
        cold_overhead < 1,
    )


CASES = {
    "large": benchmark_large_file,
    "scaling": benchmark_scaling,
    "small": benchmark_small_file,
    "check": benchmark_check_overhead,
    "startup": benchmark_startup,
}


def main() -> int:
    arguments = parse_arguments(build_parser(__doc__, CASES))
    print_header("job", "measured", "target")
    has_missed_target = False
    for name in arguments.cases:
        for description, value, target, is_met in CASES[name](arguments.scale, arguments.runs):
            print_row(description, value, format_target(target, is_met))
            has_missed_target |= not is_met
    return int(arguments.require_targets and has_missed_target)


if __name__ == "__main__":
    sys.exit(main())
