import json
import shutil
from dataclasses import fields, replace
from datetime import datetime
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from metrics_core import ConfigError, PromotionRefused, StorageError, champion, check, promote
from metrics_core.api.gating import evaluate_gate
from metrics_core.records.measurement import Comparison, Difference
from metrics_core.store import CorruptRecordError, RecordNotFoundError, Store
from metrics_core.store.client import StorageClient
from metrics_core.store.ids import VERDICT, RecordId, get_model_key
from tests.support.store import StoreFixture, get_day_start, get_small_measurement, make_scored_rows


def assert_same_tables(loaded, saved):
    assert list(loaded) == list(saved)
    for name, column in saved.items():
        assert loaded[name].dtype == column.dtype, name
        np.testing.assert_array_equal(loaded[name], column)


@pytest.mark.parametrize(
    ("verdict", "options"),
    [
        ("pass", {"slices": "country", "confidence": 0.9, "max_bias": "off"}),
        (
            "fail",
            {
                "slices": "country",
                "slice_limits": [{"slice": {"country": None}, "max_bias": 0}],
                "strict": True,
            },
        ),
        ("fail", {"task": "regression", "metric_limits": {"r2": {"min": 0.9}}}),
        ("pass", {"baseline": "old", "scan": ["country"]}),
        ("invalid", {"label_column": "absent"}),
    ],
)
def test_a_verdict_round_trips_and_is_reproducible(store, verdict, options):
    rows = pd.DataFrame(make_scored_rows()).assign(old=0.4)
    saved = check(rows, store=store, raise_on_failure=False, **options)
    loaded = Store(store).load_verdict(saved.id)
    assert loaded.verdict == verdict
    assert loaded.to_dict() == saved.to_dict()
    assert loaded.to_dict() == json.loads(Path(saved.report).with_name("result.json").read_text())
    assert (loaded.options, loaded.suite) == (saved.options, saved.suite)
    assert (loaded.validation, loaded.created_at) == (saved.validation, saved.created_at)
    assert_same_tables(loaded.table, saved.table)
    for field in fields(saved.measurement):
        actual, expected = (getattr(each.measurement, field.name) for each in (loaded, saved))
        if field.name in ("table", "calibration_points"):
            assert_same_tables(actual, expected)
        elif field.name == "config":
            assert actual.model_dump() == expected.model_dump()
        else:
            assert actual == expected
    again = evaluate_gate(Store(store).load_measurement(saved.measurement.id), loaded.options)
    assert (again.verdict, again.reasons) == (saved.verdict, saved.reasons)


def test_an_unbounded_interval_survives_strict_json(disk):
    comparison = Comparison(1, bias=Difference(1, 0, 1, -np.inf, np.inf))
    saved = disk.store.save_measurement(replace(get_small_measurement(), comparison=comparison))
    assert disk.store.load_measurement(saved.id).comparison == comparison
    json.loads(
        (disk.get_directory(saved.id) / "measurement.json").read_text(), parse_constant=pytest.fail
    )


def test_a_moved_store_still_works(disk, tmp_path):
    verdict_id = disk.run()
    moved = Store(shutil.move(disk.location, tmp_path / "a [new] location"))
    assert Path(moved.load_verdict(verdict_id).report).read_text() == "<p>pass</p>"
    assert Path(moved.history("spam")[0].report).exists()


def test_a_store_can_be_a_path_that_carries_its_filesystem(bucket):
    upath = pytest.importorskip("upath")
    verdict_id = StoreFixture(upath.UPath(bucket.location, **bucket.options)).run()
    assert bucket.store.load_verdict(verdict_id).report.startswith(f"{bucket.location}/spam/")


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_unknown_keys_are_ignored(disk):
    limits = [{"slice": "a=1", "max_bias": 0.1}]
    verdict_id = disk.run(slices="a", slice_limits=limits)
    disk.promote(verdict_id)

    def add_keys(record):
        for mapping in (record, *(record.get(key, {}) for key in ("config", "rows", "metrics"))):
            mapping["from_the_future"] = [1]
        for limit in record.get("config", {}).get("slice_limits", ()):
            limit["from_the_future"] = 1

    for path in Path(disk.location).rglob("*.json"):
        edit_json(path, add_keys)
    assert disk.list_verdict_ids() == [verdict_id]
    assert disk.promote(verdict_id).verdict_id == verdict_id


def test_a_newer_format_is_refused(disk):
    verdict_id = disk.run()
    edit_json(
        disk.get_directory(verdict_id) / "verdict.json",
        lambda record: record.update(format_version=2),
    )
    with pytest.raises(CorruptRecordError, match=r"format 2.*upgrade biasgate"):
        disk.store.load_verdict(verdict_id)


def test_wrong_ids(backend):
    gate_result = backend.save_verdict(backend.save_measurement())
    with pytest.raises(RecordNotFoundError, match="has no verdict"):
        backend.store.load_verdict(gate_result.id.replace("spam", "ham"))
    with pytest.raises(ConfigError, match="id of a measurement"):
        backend.store.load_verdict(gate_result.measurement.id)
    with pytest.raises(StorageError, match="empty or absent"):
        Store(f"{backend.location}-typo", backend.options).load_verdict(gate_result.id)


CORRUPTIONS = {
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-2]),
    "overwritten": lambda path: path.write_bytes(b"\xff\xfe\x00 junk"),
    "removed": Path.unlink,
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_damage_to_any_file_is_reported_and_never_promoted(disk, corruption):
    sound = disk.run("1", on=0)
    gate_result = disk.save_verdict(disk.save_measurement("2", on=1))
    paths = [
        *disk.get_directory(gate_result.id).iterdir(),
        *disk.get_directory(gate_result.measurement.id).iterdir(),
    ]
    assert len(paths) == 11
    for path in paths:
        content = path.read_bytes()
        CORRUPTIONS[corruption](path)
        with pytest.raises(
            (PromotionRefused, RecordNotFoundError), match=r"is damaged|has no verdict"
        ):
            disk.promote(gate_result.id)
        assert sound in disk.list_verdict_ids()
        path.write_bytes(content)
    assert disk.get_champion_version() is None
    assert disk.promote(gate_result.id).model_version == "2"


@pytest.mark.parametrize("name", ["verdict.json", "result.json"])
def test_editing_a_fail_into_a_pass_is_noticed(disk, name):
    verdict_id = disk.run(verdict="fail")
    edit_json(disk.get_directory(verdict_id) / name, lambda record: record.update(verdict="pass"))
    with pytest.raises(PromotionRefused, match="differ in `verdict`"):
        disk.promote(verdict_id)


@pytest.mark.parametrize(
    "content", ["", "[]", "null", "{}", '{"format_version": "1"}', "[" * 10**5], ids=len
)
def test_a_damaged_verdict_is_logged_and_hides_no_other(disk, caplog, content):
    first, second, third = (disk.run(on=number) for number in range(3))
    (disk.get_directory(second) / "verdict.json").write_text(content)
    (disk.get_directory(second).parent / ".DS_Store").write_text("")
    (disk.get_directory(second).parent.parent / "2019 notes.txt").write_text("")
    assert disk.list_verdict_ids(last=2) == disk.list_verdict_ids() == [first, third]
    assert f"{second} is damaged" in caplog.text


def test_history_is_in_the_order_of_as_of(backend):
    ids = {number: backend.run(on=number) for number in (40, 3, 400, 70)}
    backend.run(model="other")
    assert backend.list_verdict_ids() == [ids[3], ids[40], ids[70], ids[400]]
    assert backend.list_verdict_ids(before=get_day_start(70), last=2) == [ids[40], ids[70]]
    assert backend.list_verdict_ids(before=datetime(2020, 1, 5)) == [ids[3]]
    assert backend.list_verdict_ids(last=0) == backend.list_verdict_ids("nobody") == []


def test_history_counts_a_run_once(disk):
    first = disk.run(on=0)
    measurement = disk.save_measurement(on=1)
    disk.save_verdict(measurement, "fail")
    judged_again = disk.save_verdict(measurement, "pass").id
    retried = [disk.run(on=2, run_id="../nightly") for _ in range(3)][-1]
    others = [disk.run(on=2, run_id="manual"), disk.run("2", on=2, run_id="../nightly")]
    expected = [first, judged_again, retried, *others]
    for last in range(1, 7):
        assert disk.list_verdict_ids(last=last) == expected[-last:]


def test_recent_history_needs_a_constant_number_of_requests(disk, monkeypatch):
    calls = []

    def count_requests():
        calls.clear()
        assert len(disk.list_verdict_ids(last=3)) == 3
        return len(calls)

    for name in ("read", "list_directory"):
        original = getattr(StorageClient, name)
        monkeypatch.setattr(
            StorageClient, name, lambda *args, original=original: calls.append(1) or original(*args)
        )
    for number in range(3):
        disk.run(on=number)
    short = count_requests()
    for number in range(1, 20):
        disk.run(on=-10 * number)
    assert count_requests() == short == 5


def test_another_writer_is_seen_through_the_listing_cache(bucket):
    other = StoreFixture(bucket.location, bucket.options | {"skip_instance_cache": True})
    bucket.promote(first := bucket.run("1", on=0))
    assert (bucket.list_verdict_ids(), bucket.get_champion_version()) == ([first], "1")
    other.promote(second := other.run("2", on=1))
    assert (bucket.list_verdict_ids(), bucket.get_champion_version()) == ([first, second], "2")


def test_duckdb_reads_all_history_with_one_glob(disk):
    disk.run(model="spam")
    disk.run(model="../Ham", verdict="fail")
    query = "SELECT model, verdict, rows.used FROM read_json(?) ORDER BY 1"
    rows = duckdb.execute(query, [f"{disk.location}/*/verdicts/*/*/verdict.json"]).fetchall()
    assert rows == [("../Ham", "fail", 3), ("spam", "pass", 3)]


UNUSUAL_NAMES = [
    "a",
    "A",
    "a ",
    "../a",
    "a/b",
    "a%2Fb",
    "..",
    "é",
    "e\u0301",
    "*",
    "a" * 1000,
    "a\n",
]
names = st.text(st.characters(codec="utf-8"), min_size=1, max_size=80)


@given(st.lists(names, max_size=5))
@example([*UNUSUAL_NAMES, get_model_key("A"), "a" * 999])
def test_model_names_never_share_a_directory(models):
    assert len({get_model_key(model).casefold() for model in models}) == len(set(models))


@given(names, names, names)
@example("../../x", "../v", "/etc/run")
@example("模" * 1000, "\0", "a" * 5000)
def test_any_name_stays_inside_the_store(tmp_path_factory, model, version, run_id):
    outside = tmp_path_factory.mktemp("names")
    backend = StoreFixture(outside / "a" / "store")
    verdict_id = backend.run(version, model=model, run_id=run_id)
    [entry] = backend.store.history(model)
    assert (entry.model, entry.model_version, entry.run_id) == (model, version, run_id)
    assert promote(verdict_id, store=backend.location) == champion(model, store=backend.location)
    assert {path for path in outside.rglob("*") if path.is_file()} == set(backend.read_files())


VALID_ID = "spam.20200101T000000.v" + "0" * 25


@given(st.integers(0, len(VALID_ID)), st.integers(0, 3), st.text("./\\\0\n~*a0٣", max_size=3))
def test_no_id_leads_outside_the_store(index, deleted_count, inserted):
    try:
        record = RecordId.parse(
            VALID_ID[:index] + inserted + VALID_ID[index + deleted_count :], VERDICT
        )
    except ConfigError as error:
        assert "is not the id of a verdict" in str(error)
    else:
        parts = record.manifest_path.split("/")
        assert len(parts) == 5
        assert all(part[0].isalnum() and part.isascii() for part in parts)
