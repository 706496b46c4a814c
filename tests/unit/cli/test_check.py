"""`biasgate evaluate` and `biasgate check`: exit codes, JSON, and what a process loads."""

import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from metrics_core import evaluate
from tests.support.samples import build_exact_rows, generate_scored_rows

COMMAND = Path(sys.executable).with_name("biasgate")
CALIBRATED = build_exact_rows((5000, 0.2, 0.2), (5000, 0.4, 0.4))
FILES = {
    "pass": CALIBRATED,
    "fail": CALIBRATED.assign(prediction=CALIBRATED["prediction"] + 0.1),
    "inconclusive": CALIBRATED[::500],
    "invalid": CALIBRATED.assign(prediction=2.0),
}


def parse_strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


@pytest.mark.parametrize(("verdict", "code"), list(zip(FILES, [0, 1, 3, 4], strict=True)))
def test_each_verdict_has_its_exit_code_json_and_report(run, verdict, code):
    FILES[verdict].to_csv("scores.csv")
    process = run("check", "scores.csv", "--model", "spam", "--model-version", "42", "--json")
    result = parse_strict_json(process.stdout)
    assert process.exit_code == code
    assert result["verdict"] == verdict
    assert result["format_version"] == 1
    assert result["model"] == "spam"
    assert result["model_version"] == "42"
    assert bool(result["reasons"]) == (verdict != "pass")
    assert Path(result["report"]).is_relative_to(Path("biasgate-store").absolute())
    assert run("show", result["id"]).stdout.startswith(f"{verdict.upper()}  spam v42")
    assert (run("promote", result["id"]).exit_code == 0) == (verdict == "pass")


def test_a_closed_stdout_is_not_reported_as_a_failed_gate(tmp_path):
    CALIBRATED.to_csv(path := tmp_path / "scores.csv")
    reader, writer = os.pipe()
    os.close(reader)
    command = [COMMAND, "evaluate", path, "--json"]
    process = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert process.returncode == 5
    assert b"Traceback" not in process.stderr


def test_json_of_many_groups_is_that_of_the_standard_library(run):
    names = [f'é",\n:\x1b[0m{index}' for index in range(6000)]
    (rows := generate_scored_rows(6000).assign(country=names)).to_parquet("scores.parquet")
    text = run("evaluate", "scores.parquet", "--slice", "country", "--json").stdout
    expected = evaluate(rows, slices="country").to_dict()
    assert len(expected["groups"]) > 10_000
    assert parse_strict_json(text) == expected
    # The spelling of a float may differ, such as 1e-7 for 1e-07.
    number = re.compile(r"\d[-+.e\d]*")
    assert number.sub("0", text) == number.sub("0", json.dumps(expected)) + "\n"


def test_evaluate_prints_groups_and_writes_nothing(run):
    (rows := generate_scored_rows()).to_parquet("scores.parquet")
    process = run(
        "evaluate", "scores.parquet", "--slice", "country,device", "--weight", "weight", "--json"
    )
    group = next(g for g in parse_strict_json(process.stdout)["groups"] if g["kind"] == "slice")
    slice_rows = rows.query("country == 'DE' and device == 'ios'")
    bias = np.average(slice_rows["prediction"] - slice_rows["label"], weights=slice_rows["weight"])
    assert group["slice"] == {"country": "DE", "device": "ios"}
    assert group["rows"] == len(slice_rows)
    assert group["bias"] == pytest.approx(bias)
    assert group["bucketing"] is None
    assert os.listdir() == ["scores.parquet"]


@pytest.mark.parametrize(
    ("arguments", "code", "expected_message"),
    [
        (["check", "scores.csv", "--max-bias", "nan"], 2, "max_bias"),
        (["check", "scores.csv", "--label", "prediction"], 2, "a different column"),
        (["check", "scores.csv", "--config", "absent.yaml"], 2, "absent.yaml"),
        (["check", "scores.csv", "--delimiter", "::"], 2, "delimiter"),
        (["check"], 2, "`source` is not set"),
        (["check", "scores.csv", "--store", "scores.csv/store"], 5, "the store"),
        (["evaluate", "scores.csv", "--label", "lable"], 4, "Did you mean 'label'"),
    ],
)
def test_an_error_has_its_exit_code_and_a_message(run, arguments, code, expected_message):
    CALIBRATED.to_csv("scores.csv")
    process = run(*arguments, "--json")
    assert process.exit_code == code
    assert expected_message in process.stderr
    assert expected_message in parse_strict_json(process.stdout)["error"]


@pytest.mark.parametrize("password", ["hunter2", "'hunter2 \\' hunter2'", "a/hunter2*"])
def test_a_connection_string_taken_for_a_path_keeps_its_password(run, tmp_path, password):
    process = run("check", f"host=127.0.0.1 password={password} user=bot")
    stored = [path.read_text() for path in tmp_path.rglob("*.*") if path.is_file()]
    assert process.exit_code == 4 and stored
    assert "hunter2" not in "".join([process.output, *stored])


def test_flags_override_the_file(run):
    FILES["fail"].to_csv("scores.csv")
    limits = ("max_bias", "max_relative_bias", "max_group_bias", "max_group_relative_bias")
    Path("job.yaml").write_text("source: scores.csv\n" + "".join(f"{key}: off\n" for key in limits))
    assert run("check", "--config", "job.yaml").exit_code == 3
    assert run("check", "--config", "job.yaml", "--max-bias", "2%").exit_code == 1


def test_evaluate_loads_neither_gx_nor_pandas_and_survives_an_ascii_terminal(tmp_path):
    generate_scored_rows().to_parquet(path := tmp_path / "scores.parquet")
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "PYTHONIOENCODING": "ascii"}
    process = subprocess.run([COMMAND, "evaluate", path], env=environment, capture_output=True)
    imported = {line.split()[-1] for line in process.stderr.decode().splitlines()}
    assert process.returncode == 0
    assert "pyarrow" in imported
    assert not imported & {"great_expectations", "pandas", "matplotlib", "airflow"}


def test_slicing_by_an_id_is_refused_within_2_gib(tmp_path):
    rows = 3_000_000
    columns = {"prediction": np.linspace(0, 1, rows), "label": True, "user_id": np.arange(rows)}
    pd.DataFrame(columns).to_parquet(path := tmp_path / "scores.parquet")
    process = subprocess.run(
        [COMMAND, "evaluate", path, "--slice", "user_id", "--threads", "2"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31)),
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 2
    assert "slices='user_id' makes more than 500,000 groups" in process.stderr


def test_the_shell_completes_flags():
    arguments = {"COMP_WORDS": "biasgate check --max-group-r", "COMP_CWORD": "2"}
    environment = os.environ | arguments | {"_BIASGATE_COMPLETE": "complete_bash"}
    completed = subprocess.check_output([COMMAND], env=environment, text=True)
    assert completed.split() == ["--max-group-relative-bias"]
