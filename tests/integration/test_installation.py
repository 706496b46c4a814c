"""A wheel and a git URL, each installed into a clean environment outside the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib.util import cache_from_source
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from devtools.airflow_runner import ROOT, airflow_environment
from tests.support.samples import generate_scored_rows
from tests.support.services import require_program


class Environment:
    def __init__(self, directory):
        self.directory = directory
        self.variables = airflow_environment(
            directory / "airflow", VIRTUAL_ENV=str(directory / "venv")
        )
        self.variables["AIRFLOW__CORE__DAGS_FOLDER"] = str(directory / "dags")
        for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
            self.variables.pop(name, None)
        generate_scored_rows(20_000).to_csv(directory / "scores.csv", index=False)
        self.run(require_program("uv"), "venv", "--python", sys.executable, "venv")

    def run(self, command, *arguments):
        command = [os.path.join(self.directory, "venv", "bin", command), *arguments]
        process = subprocess.run(
            command, cwd=self.directory, env=self.variables, capture_output=True, text=True
        )
        assert process.returncode == 0, (process.stdout + process.stderr)[-3000:]
        return process.stdout

    def install(self, requirement, constraints="constraints.txt"):
        self.run(require_program("uv"), "pip", "install", "-c", ROOT / constraints, requirement)
        self.link_bytecode()

    def link_bytecode(self):
        """Reuse this environment's bytecode, since compiling Airflow and GX dominates the test.

        It is valid for the files that uv hard-linked into both environments from its cache.
        """
        [site_packages] = self.directory.glob("venv/lib/*/site-packages")
        own_site_packages = Path(sysconfig.get_path("purelib"))
        for source in site_packages.rglob("*.py"):
            own_source = own_site_packages / source.relative_to(site_packages)
            own_bytecode = Path(cache_from_source(own_source))
            if own_bytecode.exists() and own_source.samefile(source):
                bytecode = Path(cache_from_source(source))
                bytecode.parent.mkdir(exist_ok=True)
                bytecode.symlink_to(own_bytecode)

    def run_generated_dag(self):
        """Run the DAG that `init` writes, and return the version that it promoted."""
        self.run("biasgate", "init", "scores.csv", "--into", "dags")
        self.run("airflow", "db", "migrate")
        self.run("airflow", "dags", "test", "scores_gate", "--conf", '{"model_version": "7"}')
        champion_json = self.run(
            "biasgate", "champion", "scores", "--config", "dags/scores.yaml", "--json"
        )
        return json.loads(champion_json)["model_version"]


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)


def test_the_wheel_checks_without_airflow(environment):
    environment.run(require_program("uv"), "build", "--wheel", "--out-dir", "dist", ROOT)
    [wheel] = environment.directory.glob("dist/*.whl")
    typed = {"metrics_core/py.typed", "biasgate_airflow/py.typed"}
    assert typed <= set(zipfile.ZipFile(wheel).namelist())
    environment.install(wheel)
    assert not (environment.directory / "venv" / "bin" / "airflow").exists()
    assert environment.run("biasgate", "check", "scores.csv").startswith("PASS")
    assert environment.run("biasgate", "runbook", "fail").startswith("# Verdict: fail")


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_the_git_url_runs_a_dag_under_airflow_constraints(environment):
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    environment.install(
        f"biasgate[airflow] @ git+{ROOT.as_uri()}@{commit}", "constraints-airflow.txt"
    )
    assert environment.run_generated_dag() == "7"


@pytest.mark.parametrize("constraints", ["constraints.txt", "constraints-airflow.txt"])
def test_every_requirement_admits_the_pinned_version(constraints):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (ROOT / constraints).read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    requirements = [Requirement(text) for group in groups for text in group]
    pinned = [requirement for requirement in requirements if requirement.name in pins]
    assert {"numpy", "pyarrow", "scikit-learn"} <= {requirement.name for requirement in pinned}
    assert [str(item) for item in pinned if pins[item.name] not in item.specifier] == []
