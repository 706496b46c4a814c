"""The operators' overhead beyond `evaluate` in real Airflow tasks, and in a DAG parse.

python -m benchmarks.operators [CASE ...] [--scale 1] [--runs 5]
"""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.baselines import Job
from benchmarks.datasets import MAIN_DATASET, MAIN_OPTIONS, MANY_GROUPS_DATASET, SMALL_DATASET
from benchmarks.product import BUCKETS, run_job
from benchmarks.timing import Timing, build_parser, parse_arguments, time_call, time_interleaved
from devtools.airflow_runner import Runner, airflow_environment

DATASETS = {"small": SMALL_DATASET, "many_groups": MANY_GROUPS_DATASET, "large": MAIN_DATASET}
IMPORT_SCRIPT = """
import time
from airflow.sdk import DAG, BaseOperator, task
start = time.perf_counter()
from biasgate_airflow import PromoteModelOperator, bias_gate
print(time.perf_counter() - start)
"""


def print_timestamp(*arguments: object) -> None:
    print(f"perf_counter {time.perf_counter()}")


def add_timed_tasks(**options: Any) -> None:
    from biasgate_airflow import bias_gate

    bias_gate(pre_execute=print_timestamp, post_execute=print_timestamp, **options)


def time_tasks(runner: Runner, options: dict) -> Timing:
    """Return the total duration of `execute` in the two tasks of `bias_gate`."""
    run = runner.run_function("benchmarks.operators:add_timed_tasks", options)
    assert run.state == "success", run.log[-2000:]
    timestamps = {float(text) for text in re.findall(r"perf_counter (\d+\.\d+)", run.log)}
    evaluation_start, evaluation_end, gate_start, gate_end = sorted(timestamps)
    return Timing(evaluation_end - evaluation_start + gate_end - gate_start)


def main() -> None:
    arguments = parse_arguments(build_parser(__doc__, DATASETS))
    with tempfile.TemporaryDirectory() as home, closing(Runner(Path(home))) as runner:
        for name in arguments.cases:
            source = DATASETS[name].scale_rows(arguments.scale).materialize()
            options = {"source": source, "buckets": BUCKETS, "store": f"{home}/store"}
            timers = {
                "tasks": partial(time_tasks, runner, MAIN_OPTIONS | options),
                "evaluate": partial(time_call, run_job, Job(source, MAIN_OPTIONS)),
            }
            tasks, evaluation = time_interleaved(timers, arguments.runs).values()
            overhead = tasks.seconds - evaluation.seconds
            print(f"{name}: tasks {tasks.seconds:.2f} s, {overhead:.2f} s beyond evaluate")
        command, environment = [sys.executable, "-c", IMPORT_SCRIPT], airflow_environment(home)
        import_seconds = median(
            float(subprocess.check_output(command, env=environment)) for _ in range(arguments.runs)
        )
        print(f"importing the operators adds {1000 * import_seconds:.0f} ms to a DAG parse")


if __name__ == "__main__":
    main()
