import json
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from metrics_core.cli import app
from tests.support.store import get_day_start


def run_command(harness, *arguments):
    return CliRunner().invoke(app, [*arguments, "--store", harness.location])


def test_from_override_to_rollback(disk):
    assert run_command(disk, "champion", "spam").exit_code == 5
    disk.run(model="ham")
    assert run_command(disk, "champion", "spam").exit_code == 1
    promoted = run_command(disk, "promote", disk.run("1", on=1))
    assert promoted.exit_code == 0
    assert "spam is version 1" in promoted.stdout

    failed = disk.run("2", on=2, verdict="fail")
    refused = run_command(disk, "promote", failed, "--json")
    assert refused.exit_code == 1 and "`fail`" in json.loads(refused.stdout)["error"]
    assert run_command(disk, "override", failed, "--by", "Ada").exit_code == 2
    assert run_command(disk, "override", failed, "--by", "Ada", "--reason", "sale").exit_code == 0
    assert "overridden by Ada: sale" in run_command(disk, "promote", failed).stdout

    champion = json.loads(run_command(disk, "champion", "spam", "--json").stdout)
    assert champion["format_version"] == 1
    assert champion["model_version"] == "2"
    assert champion["verdict_id"] == failed
    assert "spam is version 1" in run_command(disk, "rollback", "spam").stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ["promote", "../x"],
        ["promote", "{id}", "--mlflow-uri", "sqlite://"],
        ["promote", "{id}", "--call", "no_such_module:deploy"],
        ["promote", "{id}", "--call", "os"],
        ["promote", "{id}", "--mlflow-alias", "latest"],
        ["prune", "--older-than", "30"],
    ],
)
def test_an_invalid_call_exits_with_2(disk, arguments):
    verdict_id = disk.run()
    result = run_command(disk, *(argument.format(id=verdict_id) for argument in arguments))
    assert result.exit_code == 2
    assert result.stderr[:7] == "error: "
    assert disk.get_champion_version() is None


def test_a_callable_and_the_store_from_a_config_file(disk, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "serving_hook.py").write_text("def deploy(c): print('serving', c.model_version)")
    (tmp_path / "job.yaml").write_text(f"store: {disk.location}\nslices: [country]")
    flags = ["--config", "job.yaml", "--call", "serving_hook:deploy", "--json"]
    result = CliRunner().invoke(app, ["promote", disk.run("7"), *flags])
    assert json.loads(result.stdout)["targets"] == [{"callable": "serving_hook:deploy"}]
    assert result.stderr == "serving 7\n"


def test_prune_asks_before_it_removes(disk):
    verdict_id = disk.run(created=get_day_start(0))
    listed = run_command(disk, "prune").stdout
    assert verdict_id in listed and "would remove 1 verdict, 1 measurement" in listed
    assert disk.list_verdict_ids() == [verdict_id]
    removed = json.loads(run_command(disk, "prune", "spam", "--delete", "--json").stdout)
    assert removed["deleted"]
    assert len(removed["removals"]) == 2
    assert disk.list_verdict_ids() == []


def test_a_forced_rollback_is_shown(disk):
    for version in "12":
        disk.promote(disk.run(version, on=int(version)))
    failure_id = disk.run("1", on=3, verdict="fail")
    assert run_command(disk, "rollback", "spam").exit_code == 1
    assert run_command(disk, "rollback", "spam", "--force").exit_code == 0
    text = run_command(disk, "champion", "spam").stdout
    assert "restored by force" in text
    assert failure_id in text


@pytest.mark.parametrize(
    "command", ["champion", "history", "show", "recheck", "rollback", "prune", "diff spam"]
)
def test_a_store_without_records_is_an_error(disk, command):
    arguments = [*command.split(), "spam"]
    assert run_command(disk, *arguments).exit_code == 5
    Path(disk.location, "data").mkdir(parents=True)
    Path(disk.location, "data", "scores.csv").touch()
    result = run_command(disk, *arguments)
    assert result.exit_code == 5
    assert "empty or absent" in result.stderr


def test_control_characters_are_printed_as_text(disk, tmp_path):
    name = "v\x1b]0;title\x07\x9b2J\r\u202e"
    source = tmp_path / f"{name}.csv"
    disk.promote(disk.run(f"{name}0", on=0))
    failure_id = disk.run(name, on=1, verdict="fail", model_uri=f"/models/{name}")
    commands = [
        ["promote", failure_id],
        ["override", failure_id, "--by", name, "--reason", name],
        ["promote", failure_id],
        ["champion", "spam"],
        ["champion", name],
        ["history", "spam"],
        ["history", "spam", "--csv"],
        ["rollback", "spam"],
        ["check", str(source), "--model", name, "--model-version", name],
    ]
    for arguments in commands:
        result = CliRunner().invoke(app, [*arguments, "--store", disk.location], color=True)
        assert "\\x1b]0;title\\x07\\x9b2J\\r\\u202e" in result.output, arguments
        assert result.output.replace("\n", "").isprintable(), arguments
    output = run_command(disk, "champion", "spam", "--json").stdout
    assert output.strip().isprintable()
    assert json.loads(output)["model_version"] == f"{name}0"
