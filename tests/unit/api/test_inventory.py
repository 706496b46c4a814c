"""`list_models`, `export_history`, and the pages that show the same store."""

import json
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlencode

import pandas as pd
import pytest
from typer.testing import CliRunner

from metrics_core import ConfigError, check, export_history, list_models, override, promote
from metrics_core.api.dashboard import Dashboard
from metrics_core.cli import app
from metrics_core.store import Store
from metrics_core.store.overview import load_overviews
from tests.support.samples import build_exact_rows

MARKUP = "<b>=1+1</b>"
WAIVER = {"slice": "site==c", "expires_at": "2999-01-01", "owner": "ads", "reason": "known"}


def make_rows(bias):
    rows = build_exact_rows(
        (4000, 0.2, 0.2), (4000, 0.4, 0.4), (2000, 0.3, 0.3), site=["a", "b", "=c"]
    )
    return rows.assign(prediction=rows["prediction"] + bias * (rows["site"] == "=c"))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """`clicks` fails from 2 January, although a candidate passes later. MARKUP has a waiver."""
    store = tmp_path_factory.mktemp("store")
    options = {"store": store, "slices": "site", "raise_on_failure": False, "accumulate": False}
    for day, bias in enumerate([0, 0, 0.2, 0.2], 1):
        nightly = {"as_of": f"2027-01-0{day}", "period": "1d", "run_id": f"nightly/{day}"}
        result = check(make_rows(bias), model="clicks", model_version="1", **nightly, **options)
        if day == 1:
            promote(result.id, store=store)
    override(result.id, by="on call", reason=MARKUP, store=store)
    check(make_rows(0), model="clicks", model_version="2", run_id="training/1", **options)
    check(make_rows(0.07), model=MARKUP, waivers=[WAIVER], **options)
    check(make_rows(2), model="broken", run_id="other/1", **options)
    return store


def open_dashboard(store, is_visible=lambda run_id: True):
    return Dashboard(store, lambda path, **query: f"{path}?{urlencode(query)}", is_visible)


def test_models_are_listed_worst_first(store):
    models = list_models(store=store).set_index("model")
    assert list(models.index) == ["broken", "clicks", MARKUP]
    clicks = models.loc["clicks"]
    assert clicks["verdict"] == "fail"
    assert clicks["since"] == datetime(2027, 1, 2, tzinfo=UTC)
    assert clicks["bias"] == pytest.approx(0.04)
    assert clicks["champion"] == "1"
    assert models.loc[MARKUP, "waivers"] == ["site==c"]
    output = CliRunner().invoke(app, ["list-models", "--store", str(store), "--json"]).stdout
    assert [row["id"] for row in json.loads(output)["models"]] == list(models["id"])
    assert (
        "waived: site==c" in CliRunner().invoke(app, ["list-models", "--store", str(store)]).stdout
    )


def test_the_grid_tells_a_waived_failure_from_a_failure(tmp_path):
    options = {"store": tmp_path, "slices": "site", "raise_on_failure": False}
    check(make_rows(0.2), **options)
    check(make_rows(0.2), waivers=[WAIVER], **options)
    page = open_dashboard(tmp_path).render_model("default")
    [row] = re.findall(r'<tr><th title="site==c">.*?</tr>', page, re.DOTALL)
    assert re.findall(r'<td class="is-(\w+)"', row) == ["fail", "waived"]


def test_check_reads_each_earlier_verdict_once(store, tmp_path, monkeypatch):
    copy, read_counts, load_entry = store.copy(tmp_path / "copy"), Counter(), Store.load_entry

    def count_read(self, record):
        read_counts[record] += 1
        return load_entry(self, record)

    monkeypatch.setattr(Store, "load_entry", count_read)
    check(make_rows(0), model="clicks", model_version="3", as_of="2999-01-01", store=copy)
    assert list(read_counts.values()) == [1] * 6


def test_only_a_periodic_model_becomes_overdue(store):
    overviews, _ = load_overviews(Store(store))
    for hours, expected in ((35, set()), (37, {"clicks"})):
        now = datetime.now(UTC) + timedelta(hours=hours)
        assert {overview.model for overview in overviews if overview.is_overdue(now)} == expected
    after_expiry = datetime(3000, 1, 1, tzinfo=UTC)
    assert ["site==c (expired)"] in [each.list_waivers(after_expiry) for each in overviews]


@pytest.mark.parametrize("later_run", ["one slice", "future date", "manual failure", "candidate"])
def test_no_pass_hides_a_current_failure(tmp_path, later_run):
    options = {"store": tmp_path, "raise_on_failure": False}
    nightly = options | {"model_version": "1", "slices": "site", "period": "1d", "run_id": "a/1"}
    bias = 0 if later_run == "manual failure" else 0.2
    first = check(make_rows(bias), as_of="2027-01-02", **nightly)
    if later_run == "one slice":
        later = check(make_rows(bias), from_run=first.id, exclude={"site": "=c"}, **options)
    elif later_run == "future date":
        later = check(make_rows(0), as_of="2999-01-02", accumulate=False, **nightly)
    elif later_run == "candidate":
        later = check(make_rows(0), as_of="2027-01-02T09:00", **nightly | {"model_version": "2"})
    else:
        later = check(make_rows(0.2), model_version="1", slices="site", **options)
    assert {first.verdict, later.verdict} == {"pass", "fail"}
    assert list(list_models(store=tmp_path)["verdict"]) == ["fail"]
    assert '"verdict">FAIL<' in open_dashboard(tmp_path).render_model("default")


def test_a_damaged_cache_or_record_hides_nothing_else(store, tmp_path):
    copy = store.copy(tmp_path / "copy")
    expected = list_models(store=store)
    caches = list(copy.glob("*/overview.json"))
    assert len(caches) == 3
    for path in caches:
        path.write_text("{")
    pd.testing.assert_frame_equal(list_models(store=copy), expected)
    verdicts = sorted(copy.glob("clicks/verdicts/*/*"))
    (verdicts[1] / "verdict.json").write_text("[]")
    (verdicts[2] / "groups.parquet").write_text("")
    assert list(list_models(store=copy)["id"]) == list(expected["id"])
    assert verdicts[3].name in open_dashboard(copy).render_model("clicks")


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_the_history_is_one_flat_table(store, tmp_path, suffix):
    output = tmp_path / f"history.{suffix}"
    row_count = export_history(output=output, store=store)
    table = getattr(pd, f"read_{suffix}")(output)
    assert len(table) == row_count
    assert table.groupby("model")["verdict_id"].nunique().to_dict() == {
        "broken": 1,
        "clicks": 5,
        MARKUP: 1,
    }
    failing = table.query("kind == 'slice' and status == 'fail'")
    assert list(failing["slice_name"]) == ["site==c"] * 2
    assert list(failing["bias"]) == pytest.approx([0.2, 0.2])
    with pytest.raises(ConfigError, match="already exists"):
        export_history(output=output, store=store)


def test_an_unknown_model_leaves_no_file(store, tmp_path):
    with pytest.raises(ConfigError):
        export_history("absent", output=tmp_path / "history.csv", store=store)
    assert not list(Path(tmp_path).iterdir())


def test_pages_keep_text_as_text(store):
    dashboard = open_dashboard(store)
    failed_id = list_models(store=store)["id"][1]
    for page in (
        dashboard.render_model_list(),
        dashboard.render_model("clicks"),
        dashboard.render_model(MARKUP),
        dashboard.render_report(failed_id, {}, has_model_page=True),
    ):
        assert "&lt;b&gt;=1+1" in page
        assert MARKUP not in page


def test_pages_show_only_visible_runs(store):
    dashboard = open_dashboard(store, lambda run_id: run_id == "training/1")
    page = dashboard.render_model_list() + dashboard.render_model("clicks")
    assert "clicks.20270104" not in page
    assert "broken" not in page
    assert "Promoted version" not in page
    for model_id in list_models(store=store)["id"]:
        with pytest.raises(ConfigError):
            dashboard.read_report(model_id)
    with pytest.raises(ConfigError):
        dashboard.render_model("broken")
