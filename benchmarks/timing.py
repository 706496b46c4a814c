"""Timing, comparison of results, and the command-line options that the benchmarks share."""

import argparse
import json
import math
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.baselines import Job, Results

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Timing:
    seconds: float
    """The duration of the job."""
    process_seconds: float = math.nan
    peak_memory_mib: float = math.nan
    results: Results = field(default_factory=dict)


def time_call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Timing:
    start = time.perf_counter()
    function(*args, **kwargs)
    return Timing(time.perf_counter() - start)


def time_in_subprocess(implementation: str, job: Job, include_imports: bool = False) -> Timing:
    """Time `worker.run_request` in a new process, which isolates its caches and peak memory."""
    request = {
        "implementation": implementation,
        "job_fields": asdict(job),
        "include_imports": include_imports,
    }
    command = [sys.executable, "-m", "benchmarks.worker"]
    start = time.perf_counter()
    output = subprocess.check_output(command, input=json.dumps(request), text=True, cwd=ROOT)
    return Timing(process_seconds=time.perf_counter() - start, **json.loads(output))


def time_interleaved(
    timers: Mapping[str, Callable[[], Timing]], run_count: int = 5
) -> dict[str, Timing]:
    """Return each timer's medians. The timers alternate, so that load affects all of them alike."""
    next(iter(timers.values()))()  # Loads the input into the page cache, for every timer.
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(run_count)]

    def compute_medians(name: str) -> Timing:
        medians = {
            attribute: median(getattr(timings[name], attribute) for timings in rounds)
            for attribute in ("seconds", "process_seconds", "peak_memory_mib")
        }
        return replace(rounds[-1][name], **medians)

    return {name: compute_medians(name) for name in timers}


def assert_results_match(
    actual: Results, expected: Results, ignored_keys: Collection[str] = ()
) -> None:
    """Raise AssertionError unless `actual` has every value of `expected`, which is not empty.

    A key that contains one of `ignored_keys` is not compared.
    """
    expected = {k: v for k, v in expected.items() if not any(part in k for part in ignored_keys)}
    mismatches = [
        (name, actual.get(name), value)
        for name, value in expected.items()
        if not math.isclose(actual.get(name, math.nan), value, rel_tol=1e-8, abs_tol=1e-10)
    ]
    assert expected, "expected has no values"
    assert not mismatches, f"{len(mismatches)} of {len(expected)} values differ: {mismatches[:5]}"


def build_parser(description: str | None, cases: Collection[str] = ()) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "cases", nargs="*", choices=list(cases), default=list(cases), help="default: all"
    )
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every row count")
    parser.add_argument("--runs", type=int, default=5, help="the number of runs in each median")
    parser.add_argument(
        "--require-targets", action="store_true", help="exit with status 1 if a target is missed"
    )
    return parser


def parse_arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    arguments = parser.parse_args()
    if arguments.scale <= 0 or arguments.runs <= 0:
        parser.error(f"--scale ({arguments.scale}) and --runs ({arguments.runs}) must be positive")
    return arguments


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row(*["---"] * len(titles))


def format_target(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else 'MISSED'}"
