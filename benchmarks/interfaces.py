"""Timers for biasgate's command line and its evaluation operator."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.baselines import Job
from benchmarks.product import BUCKETS, extract_document_results, extract_results
from benchmarks.timing import Timing
from devtools.airflow_runner import Runner
from metrics_core.store import Store


def build_config(job: Job) -> dict:
    return {"source": job.source, "buckets": BUCKETS, **job.options}


def time_cli(job: Job, command_name: str = "evaluate") -> Timing:
    """Time the whole process of `biasgate evaluate` or `biasgate check`."""
    with TemporaryDirectory() as directory:
        Path(directory, "job.yaml").write_text(json.dumps(build_config(job)))
        executable = Path(sys.executable).with_name("biasgate")
        command = [executable, command_name, "--config=job.yaml", "--json"]
        start = time.perf_counter()
        process = subprocess.run(command, stdout=subprocess.PIPE, cwd=directory, check=False)
        seconds = time.perf_counter() - start
    # 1 and 3 are the verdicts `fail` and `inconclusive`.
    assert process.returncode in (0, 1, 3), process.stdout
    return Timing(seconds, seconds, results=extract_document_results(json.loads(process.stdout)))


@contextmanager
def open_operator_timer() -> Iterator[Callable[[Job], Timing]]:
    """Start Airflow, and yield a function that times the evaluation operator's `execute`."""
    with TemporaryDirectory() as home, closing(Runner(Path(home))) as runner:

        def time_operator(job: Job) -> Timing:
            with TemporaryDirectory() as directory:
                output_path, store = f"{directory}/timing.json", f"{directory}/store"
                options = build_config(job) | {"store": store}
                run = runner.run_function(
                    "benchmarks.operator_task:add_timed_task",
                    {"output_path": output_path, "options": options},
                )
                assert run.state == "success", run.log[-4000:]
                seconds, peak_memory_mib, measurement_id = json.loads(Path(output_path).read_text())
                results = extract_results(Store(store).load_measurement(measurement_id))
            return Timing(seconds, peak_memory_mib=peak_memory_mib, results=results)

        yield time_operator
