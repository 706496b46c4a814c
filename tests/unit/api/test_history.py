import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from metrics_core import ConfigError, check, diff, history, recheck, show
from metrics_core.api.gating import check_measurement
from metrics_core.api.measuring import measure_and_store
from metrics_core.cli import app
from metrics_core.diagnosis.attribution import attribute_bias_change
from metrics_core.report.text import format_verdict_summary
from tests.support.report_examples import judge_rows, make_counted_rows

# Bias is 0 on ios and +0.03 on web, until web grows and ios breaks.
DAILY_COUNTS = [
    [("ios", 0.3, 18_000, 5_400), ("web", 0.43, 2_000, 800)],
    [("ios", 0.3, 10_000, 3_000), ("web", 0.43, 10_000, 4_000)],
    [("ios", 0.3, 10_000, 2_000), ("web", 0.43, 10_000, 4_000)],
]
VERSIONS = ["1", '=HYPERLINK("x"),é', "-3"]


@pytest.fixture(scope="module")
def stored_runs(tmp_path_factory):
    """A store, and its three verdicts in the order of their dates. The first was a backfill."""
    store = str(tmp_path_factory.mktemp("store"))
    runs = {
        index: check(
            make_counted_rows(*DAILY_COUNTS[index]),
            model="spam",
            model_version=VERSIONS[index],
            slices=["device"],
            store=store,
            as_of=f"2026-03-0{index + 1}",
            max_bias=0.025,
            raise_on_failure=False,
        )
        for index in (1, 2, 0)
    }
    return store, [runs[index] for index in range(3)]


def run_cli(store, *arguments):
    return CliRunner().invoke(app, [*arguments, "--store", store])


def test_history_is_a_frame_in_the_order_of_the_data(stored_runs):
    store, runs = stored_runs
    frame = history("spam", store=store)
    assert list(frame.id) == [run.id for run in runs]
    assert list(frame.verdict) == ["pass", "pass", "fail"]
    assert list(frame.bias) == pytest.approx([0.003, 0.015, 0.065])
    assert list(frame.as_of.dt.day) == [1, 2, 3]
    assert set(frame.rows) == {20_000}
    assert list(history("spam", store=store, last=1).id) == [runs[2].id]


def test_a_model_without_runs_has_an_empty_history_and_nothing_to_recheck(stored_runs):
    store, _ = stored_runs
    assert list(history("ham", store=store)) == list(history("spam", store=store))
    assert history("ham", store=store).empty
    listed, rechecked = run_cli(store, "history", "ham"), run_cli(store, "recheck", "ham")
    assert listed.exit_code == 0
    assert "No runs are stored" in listed.stderr
    assert rechecked.exit_code == 2
    assert "no run of the model 'ham'" in rechecked.stderr


def test_history_as_text_and_json(stored_runs):
    store, runs = stored_runs
    last = run_cli(store, "history", "spam").stdout.splitlines()[-1].split()
    assert last[3:] == ["-3", "fail", runs[2].id, "20,000", "36.5%", "30%", "+6.5", "pp"]
    listed = json.loads(run_cli(store, "history", "spam", "--json").stdout)["runs"]
    assert [entry["model_version"] for entry in listed] == VERSIONS
    assert listed[0]["as_of"] == "2026-03-01T00:00:00+00:00"
    assert listed[0]["accuracy"] is None


def test_csv_keeps_text_as_text_and_numbers_as_numbers(stored_runs):
    rows = list(
        csv.DictReader(io.StringIO(run_cli(stored_runs[0], "history", "spam", "--csv").stdout))
    )
    assert [row["model_version"] for row in rows] == ["1", f"'{VERSIONS[1]}", "'-3"]
    assert float(rows[2]["r2"]) < 1
    assert float(rows[2]["bias"]) == pytest.approx(0.065)


def test_a_jobs_file_gives_the_store_and_the_model(stored_runs, tmp_path):
    (job := tmp_path / "job.yaml").write_text(
        f"model: spam\nstore: {stored_runs[0]}\nslices: device\n"
    )
    assert len(history(config=job)) == 3
    assert len(CliRunner().invoke(app, ["history", "--config", str(job)]).stdout.splitlines()) == 4


def test_show_repeats_what_check_gave(stored_runs, tmp_path):
    store, runs = stored_runs
    assert show(runs[0].id, store=store).to_dict() == runs[0].to_dict()
    latest = run_cli(store, "show", "spam", "--html", str(tmp_path / "copy.html"))
    assert (latest.exit_code, latest.stdout) == (0, format_verdict_summary(runs[2]) + "\n")
    assert f"  verdict id: {runs[2].id}\n" in latest.stdout
    assert runs[2].id in (tmp_path / "copy.html").read_text(encoding="utf-8")
    assert json.loads(run_cli(store, "show", runs[1].id, "--json").stdout) == runs[1].to_dict()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["show", "../nothing"], "neither a verdict's id nor a model"),
        (["diff", "spam", "nothing"], "neither a verdict's id nor a model"),
        (["history", "spam", "--last", "0"], "from 1 up"),
        (["history", "spam", "--csv"], "--csv"),
        (["recheck", "spam", "--max-bias", "nan"], "max_bias"),
    ],
)
def test_a_wrong_call_exits_with_2_and_says_why(stored_runs, arguments, expected):
    result = run_cli(stored_runs[0], *arguments, "--json")
    assert result.exit_code == 2
    assert expected in json.loads(result.stdout)["error"]


def test_diff_tells_traffic_mix_from_change_within_slices(stored_runs):
    store, runs = stored_runs
    [mixed] = diff(runs[0].id, runs[1].id, store=store).changes[0].splits
    assert (mixed.mix, mixed.within) == pytest.approx((0.4 * 0.03, 0))
    assert mixed.slices[0].slice == {"device": "web"}
    [broken] = diff(runs[1].id, runs[2].id, store=store).changes[0].splits
    assert (broken.mix, broken.within) == pytest.approx((0, 0.5 * 0.1))
    assert broken.slices[0].slice == {"device": "ios"}


def test_diff_as_text_and_json(stored_runs):
    store, runs = stored_runs
    text = run_cli(store, "diff", runs[1].id, "spam").stdout
    assert "bias went from +1.5 pp to +6.5 pp, a change of +5 pp" in text
    assert "by device: 0 pp from traffic mix, +5 pp from change within slices" in text
    [change] = json.loads(run_cli(store, "diff", runs[1].id, "spam", "--json").stdout)["changes"]
    assert change["class"] is None
    assert change["change"] == pytest.approx(0.05)


parts = st.lists(
    st.tuples(
        st.sampled_from(["ios", "web", "(null)", None]),
        st.floats(0.01, 0.99),
        st.integers(5, 40),
        st.integers(0, 5),
    ),
    min_size=1,
    max_size=5,
)


@settings(max_examples=8)
@given(parts, parts)
def test_mix_and_within_add_up_also_when_slices_come_and_go(old, new):
    frames = make_counted_rows(*old), make_counted_rows(*new)
    before, after = ((frame.prediction - frame.label).mean() for frame in frames)
    [split] = (
        attribute_bias_change(*(judge_rows(f, slices=["device"]) for f in frames)).changes[0].splits
    )
    assert split.mix + split.within == pytest.approx(after - before)
    assert {part.slice["device"] for part in split.slices} == {part[0] for part in old + new}


def test_diff_of_multiclass_runs_is_per_class():
    rows = {"cat": [0.7, 0.2], "dog": [0.3, 0.8], "label": ["cat", "dog"]}
    result = judge_rows(rows, task="multiclass", prediction_column=["cat", "dog"])
    changes = attribute_bias_change(result, result).changes
    assert {(change.class_name, change.change) for change in changes} == {("cat", 0), ("dog", 0)}


@pytest.mark.parametrize("options", [{"label_column": "absent"}, {"task": "regression"}])
def test_diff_refuses_runs_that_cannot_be_compared(options):
    rows = make_counted_rows(("ios", 0.3, 10, 3))
    with pytest.raises(ConfigError):
        attribute_bias_change(judge_rows(rows), judge_rows(rows, **options))


def test_recheck_counts_the_runs_that_a_limit_would_block_and_writes_nothing(stored_runs):
    store, _ = stored_runs
    files = {path: path.stat().st_mtime_ns for path in Path(store).rglob("*")}
    result = run_cli(store, "recheck", "spam", "--max-bias", "0.005")
    assert result.stdout.endswith("would have blocked 2 of 3 runs; their own blocked 1.\n")
    assert files == {path: path.stat().st_mtime_ns for path in Path(store).rglob("*")}


def test_recheck_keeps_each_runs_other_limits(stored_runs):
    loose = {"max_group_bias": "off", "max_group_relative_bias": "off", "max_relative_bias": "off"}
    frame = recheck("spam", store=stored_runs[0], last=1, **loose)
    assert list(frame.new_verdict) == ["fail"]
    assert "all rows" in frame.reason[0].lower()
    frame = recheck("spam", store=stored_runs[0], last=1, config={"max_bias": 0.1}, **loose)
    assert (frame.verdict[0], frame.new_verdict[0]) == ("fail", "pass")


def test_recheck_keeps_a_runs_own_expectations(store):
    options = {"store": store, "metric_limits": {"auc": {"min": 0.99}}, "raise_on_failure": False}
    check(make_counted_rows(*DAILY_COUNTS[0]), **options)
    assert list(recheck(store=store, max_bias=0.5).new_verdict) == ["fail"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"buckets": ["linear:5"]}, "limits only"),
        ({"max_bais": 0.1}, "Did you mean 'max_bias'"),
        ({"slice_limits": [{"slice": "devise=ios", "max_bias": 0.1}]}, "not among"),
    ],
)
def test_recheck_refuses_what_it_could_not_apply(stored_runs, options, expected):
    with pytest.raises(ConfigError, match=expected):
        recheck("spam", store=stored_runs[0], **options)


def test_a_stored_config_is_not_validated_again(store):
    measurement = measure_and_store(
        make_counted_rows(*DAILY_COUNTS[0]), slices="device", store=store
    )
    [path] = Path(store).glob("*/measurements/*/*/measurement.json")
    manifest = json.loads(path.read_text())
    manifest["config"] |= {"threads": 0, "model_uri": "https://user:secret@host/model"}
    path.write_text(json.dumps(manifest))
    limits = {"slice_limits": [{"slice": "device=web", "max_bias": 0.2}], "store": store}
    assert check_measurement(measurement.id, **limits).verdict == "pass"
    assert list(recheck(max_bias=0.5, **limits)["new_verdict"]) == ["pass"]
