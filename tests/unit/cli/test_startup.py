"""What a new process imports."""

import subprocess
import sys

from tests.support.samples import generate_scored_rows


def list_imported_modules(code, *arguments):
    command = [sys.executable, "-c", f"import sys\n{code}\nprint(*sys.modules)", *arguments]
    return set(subprocess.check_output(command, text=True).splitlines()[-1].split())


def test_evaluate_defers_unused_modules_and_leaves_them_usable(tmp_path):
    generate_scored_rows(100).to_parquet(path := tmp_path / "scores.parquet")
    code = """
import gc, numpy
from metrics_core.cli import app
app(["evaluate", sys.argv[1]], standalone_mode=False)
assert gc.isenabled()
assert "numpy.testing" not in sys.modules
numpy.testing.assert_equal(1, 1)
assert numpy.testing is sys.modules["numpy.testing"]
"""
    modules = list_imported_modules(code, path)
    assert "pyarrow.parquet" in modules
    assert not {"great_expectations", "pandas", "numpy.f2py", "scipy.stats", "duckdb"} & modules


def test_the_evaluation_task_imports_no_gx(store):
    code = """
from metrics_core.api import integration
rows = {"prediction": [0.2, 0.6], "label": [0, 1]}
integration.format_measurement(integration.measure_and_store(rows, store=sys.argv[1]))
"""
    modules = list_imported_modules(code, store)
    assert "metrics_core.store" in modules
    assert "great_expectations" not in modules
