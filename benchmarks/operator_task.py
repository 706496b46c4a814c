"""A timed evaluation task. Airflow's process imports this module, so it imports no NumPy."""

import json
import time
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.worker import get_peak_memory_mib


def add_timed_task(output_path: str, options: dict[str, Any]) -> None:
    """Add a task that writes its time, peak memory and measurement ID to `output_path` as JSON."""
    from biasgate_airflow import EvaluatePredictionsOperator

    class ForkingOperator(EvaluatePredictionsOperator):
        """Forks as a worker does. `dag.test()` would share the imports and caches of all tasks."""

        def execute(self, context: Any) -> None:
            execute_operator = super().execute

            def time_operator() -> None:
                start = time.perf_counter()
                measurement_id = execute_operator(context)["id"]
                output = [time.perf_counter() - start, get_peak_memory_mib(), measurement_id]
                Path(output_path).write_text(json.dumps(output))

            process = get_context("fork").Process(target=time_operator)
            process.start()
            process.join()
            assert process.exitcode == 0, f"the task's exit code is {process.exitcode}"

    ForkingOperator(task_id="evaluate", **options)
