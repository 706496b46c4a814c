"""Every input and feature, against programs written by hand for DuckDB and for Polars.

python -m benchmarks.workloads [CASE ...] [--rows N] [--interface python] [--runs 3]

--interface  biasgate's time                          a baseline's time
python       `evaluate`, without library imports      the job, without library imports
cli          the whole `biasgate evaluate` process    the whole process
operator     `execute` in an Airflow task             the job, with imports

Only `python` runs the cases whose input is a frame.
"""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from statistics import geometric_mean

from benchmarks.baselines import Job
from benchmarks.cases import CASES, Case
from benchmarks.interfaces import open_operator_timer, time_cli
from benchmarks.timing import (
    Timing,
    assert_results_match,
    build_parser,
    format_target,
    parse_arguments,
    print_header,
    print_row,
    time_in_subprocess,
    time_interleaved,
)
from devtools.servers import run_s3_server

BASELINES = ("duckdb", "polars")
MIN_MEAN_SPEEDUP = 2
TIMER_CONTEXTS = {
    "python": partial(nullcontext, partial(time_in_subprocess, "biasgate")),
    "cli": partial(nullcontext, time_cli),
    "operator": open_operator_timer,
}


@contextmanager
def serve_from_s3(job: Job) -> Iterator[Job]:
    with run_s3_server() as server:
        server.fs.put(job.source, uri := f"{server.create_uri()}/scores.parquet")
        yield replace(job, source=uri, options=job.options | {"storage_options": server.options})


def time_baseline(name: str, job: Job, interface: str) -> Timing:
    timing = time_in_subprocess(name, job, include_imports=interface != "python")
    return replace(timing, seconds=timing.process_seconds) if interface == "cli" else timing


def time_case(
    case: Case, row_count: int, interface: str, time_biasgate: Callable[..., Timing], run_count: int
) -> list[Timing]:
    """Return the timings of biasgate and of `BASELINES`, after verifying their results."""
    with (serve_from_s3 if case.is_on_s3 else nullcontext)(case.prepare_job(row_count)) as job:
        timers = {"biasgate": partial(time_biasgate, job)}
        timers |= {name: partial(time_baseline, name, job, interface) for name in BASELINES}
        biasgate, *baselines = time_interleaved(timers, run_count).values()
    # The command's JSON has no variances.
    ignored_keys = case.incomparable_keys + (("variance:",) if interface == "cli" else ())
    for baseline in baselines:
        assert_results_match(biasgate.results, baseline.results, ignored_keys)
    return [biasgate, *baselines]


def main() -> int:
    parser = build_parser(__doc__, CASES)
    parser.add_argument("--rows", type=int, help="the row count of every case")
    parser.add_argument("--interface", choices=TIMER_CONTEXTS, default="python")
    parser.set_defaults(runs=3)
    arguments = parse_arguments(parser)
    interface, speedups, has_missed_target = arguments.interface, [], False
    names = [n for n in arguments.cases if interface == "python" or not CASES[n].frame_dtype]
    if not names:
        parser.error(f"--interface {interface} cannot read a frame")
    time_titles = [f"{name}, s" for name in ("biasgate", *BASELINES)]
    print_header("case", "rows", *time_titles, "over duckdb", "over the best", "MiB", "target")
    with TIMER_CONTEXTS[interface]() as time_biasgate:
        for name in names:
            case = CASES[name]
            row_count = round((arguments.rows or case.row_count) * arguments.scale)
            timings = time_case(case, row_count, interface, time_biasgate, arguments.runs)
            biasgate, duckdb, polars = (timing.seconds for timing in timings)
            speedups.append(speedup := min(duckdb, polars) / biasgate)
            targets = {"1× the best": speedup >= 1}
            if case.min_duckdb_speedup and interface == "python" and row_count == case.row_count:
                target = case.min_duckdb_speedup
                targets[f"{target}× duckdb"] = duckdb / biasgate >= target
            has_missed_target |= not all(targets.values())
            # A frame's peak memory is that of loading it.
            memory = math.nan if case.frame_dtype else timings[0].peak_memory_mib
            print_row(
                name,
                f"{row_count:,}",
                *(f"{timing.seconds:.3f}" for timing in timings),
                f"{duckdb / biasgate:.2f}×",
                f"{speedup:.2f}×",
                "" if math.isnan(memory) else f"{memory:.0f}",
                "; ".join(format_target(*item) for item in targets.items()),
            )
    mean = geometric_mean(speedups)
    target = format_target(f"{MIN_MEAN_SPEEDUP}×", mean >= MIN_MEAN_SPEEDUP)
    print(f"\nGeometric mean of the speedups over the best baseline: {mean:.2f}× ({target})")
    return int(arguments.require_targets and (has_missed_target or mean < MIN_MEAN_SPEEDUP))


if __name__ == "__main__":
    sys.exit(main())
