"""The subprocess of `timing.time_in_subprocess`: reads a request from stdin, runs one
implementation of a job, and prints its time, peak memory and results as JSON."""

import json
import re
import sys
import time
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

JOB_MODULES = {
    "biasgate": "benchmarks.product",
    "duckdb": "benchmarks.baselines.with_duckdb",
    "polars": "benchmarks.baselines.with_polars",
    "pandas": "benchmarks.baselines.with_pandas",
}
# The libraries that a job imports lazily, by implementation, file format or option.
LAZY_LIBRARIES = {
    "biasgate": [
        *("pandas", "duckdb", "pydantic.plugin._loader", "fsspec.implementations.chained"),
        *("pyarrow.parquet", "pyarrow.csv", "pyarrow.json"),
        *("pyarrow.pandas_compat", "pyarrow.vendored.version"),
    ],
    "pandas": ["pyarrow.dataset", "pyarrow.parquet", "pandas.core.arrays.arrow.extension_types"],
    "arrow": ["pyarrow.dataset"],
    "orc": ["pyarrow.dataset", "pyarrow.orc"],
    "delta": ["deltalake", "fsspec.asyn"],
    "iceberg": [
        *("pyiceberg.catalog.noop", "pyiceberg.catalog.rest", "pyiceberg.avro.decoder_fast"),
        *("pyiceberg.io.pyarrow", "pyiceberg.io.fsspec"),
    ],
    "storage_options": ["s3fs"],
}


def get_peak_memory_mib() -> float:
    # Unlike ru_maxrss, VmHWM does not inherit the parent's peak.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def preload_libraries(implementation: str, job: Any) -> None:
    if implementation == "biasgate":
        from metrics_core import evaluate  # noqa: F401  (triggers the lazy import)
        from metrics_core.config import load_config

        load_config()  # Pydantic defers this part of the import until the first use.
    for key in (implementation, job.file_format, *job.options):
        for name in LAZY_LIBRARIES.get(key, ()):
            import_module(name)


def list_library_modules() -> set[str]:
    """Return the imported modules, except those of the project and of the standard library."""
    excluded = {"benchmarks", "metrics_core", *sys.stdlib_module_names}
    return {name for name in sys.modules if name.partition(".")[0] not in excluded}


def run_request(implementation: str, job_fields: dict, include_imports: bool) -> dict[str, Any]:
    start = time.perf_counter()
    module = import_module(JOB_MODULES[implementation])
    job = module.Job(**job_fields)
    if not include_imports:
        preload_libraries(implementation, job)
        if job.frame_dtype:
            dtypes = dict.fromkeys(job.options["slices"], job.frame_dtype)
            job = replace(
                job, source=import_module("pandas").read_parquet(job.source).astype(dtypes)
            )
        preloaded_modules = list_library_modules()
        start = time.perf_counter()
    results = module.run_job(job)
    seconds, peak_memory_mib = time.perf_counter() - start, get_peak_memory_mib()
    if not include_imports and (names := list_library_modules() - preloaded_modules):
        roots = sorted(name for name in names if name.rpartition(".")[0] not in names)
        print(f"{implementation}'s time includes imports; preload {roots}", file=sys.stderr)
    if implementation == "biasgate":
        results = module.extract_results(results)
    return {"seconds": seconds, "peak_memory_mib": peak_memory_mib, "results": results}


if __name__ == "__main__":
    print(json.dumps(run_request(**json.load(sys.stdin))))
