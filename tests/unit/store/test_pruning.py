from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from metrics_core import ConfigError, PromotionRefused
from metrics_core.store.client import TEMPORARY_PREFIX, StorageClient
from metrics_core.store.ids import generate_serial
from metrics_core.store.overview import OVERVIEW_FILE
from tests.support.store import get_day_start


def save_old_run(backend, version, on, verdict="pass", **options):
    return backend.run(version, on, verdict, created=get_day_start(on), **options)


def test_prune_lists_then_removes_and_keeps_the_evidence(backend):
    backend.promote(promoted := save_old_run(backend, "1", 1))
    backend.override(overridden := save_old_run(backend, "2", 2, "fail"))
    old = [save_old_run(backend, "3", 3, "fail"), save_old_run(backend, "1", 4)]
    backfill = backend.run("4", on=5)
    judged_again = backend.save_verdict(
        backend.save_measurement("5", 6, created=get_day_start(6))
    ).id
    retained = [promoted, overridden, backfill, judged_again]

    listed = backend.prune()
    assert [removal.kind for removal in listed] == ["verdict"] * 2 + ["measurement"] * 2
    assert {removal.path.split("/")[-1] for removal in listed[:2]} == set(old)
    assert len(backend.list_verdict_ids()) == 6
    assert backend.prune(delete=True) == listed
    assert (
        backend.list_verdict_ids()
        == [backend.store.load_verdict(each).id for each in retained]
        == retained
    )
    assert backend.prune() == []
    assert backend.prune(older_than="999999d") == []


def test_prune_never_unblocks_a_pass(disk):
    save_old_run(disk, "1", 9, "fail")
    backfill = disk.run("1", on=5)
    assert disk.prune(delete=True) == []
    with pytest.raises(PromotionRefused, match="later verdict"):
        disk.promote(backfill)


def test_prune_keeps_a_failure_that_a_slow_clock_dated_before_the_pass(disk):
    passed = disk.run("1", on=5)
    save_old_run(disk, "1", 1, "fail")
    assert disk.prune(delete=True) == []
    with pytest.raises(PromotionRefused, match="later verdict"):
        disk.promote(passed)


def test_an_interrupted_prune_leaves_complete_records_and_unblocks_no_pass(disk, monkeypatch):
    blocked = disk.run("1", on=10, created=get_day_start(1))
    save_old_run(disk, "1", 9, "fail")
    remove, budget = StorageClient.remove, []

    def remove_one(files, path):
        if not path.endswith(OVERVIEW_FILE):
            if not budget:
                raise KeyboardInterrupt
            budget.clear()
        remove(files, path)

    monkeypatch.setattr(StorageClient, "remove", remove_one)
    # Each of the four records takes two removals.
    for _ in range(8):
        budget.append(1)
        try:
            disk.prune(delete=True)
        except KeyboardInterrupt:
            assert all(disk.store.load_verdict(each) for each in disk.list_verdict_ids())
        with pytest.raises((PromotionRefused, ConfigError, OSError)):
            disk.promote(blocked)
    assert disk.read_files() == {}


def test_partial_writes_are_removed_after_the_write_timeout(disk):
    now = datetime.now(UTC)
    disk.promote(disk.run("0"))
    partials = []
    for created in (now - timedelta(days=2), now):
        directory = disk.get_directory(disk.run(created=created))
        (directory / "verdict.json").unlink()
        temporary_file = Path(
            disk.location, "spam/champion", TEMPORARY_PREFIX + generate_serial(created)
        )
        temporary_file.write_text("{")
        partials += [directory, temporary_file]
    assert [removal.kind for removal in disk.prune(delete=True)] == ["partial"] * 2
    assert [path.exists() for path in partials] == [False, False, True, True]


def test_prune_touches_nothing_that_it_cannot_read_or_did_not_write(disk, caplog):
    (disk.get_directory(save_old_run(disk, "1", 1)) / "verdict.json").write_text("{")
    disk.promote(save_old_run(disk, "1", 1, model="ham"))
    Path(disk.location, "ham/champion/00000001.json").write_text("{")
    for name in ("notes", "spam/verdicts/2020-01/unrelated/a.txt", "data/verdicts/2020-01/x.json"):
        Path(disk.location, name).parent.mkdir(parents=True, exist_ok=True)
        Path(disk.location, name).write_text("unrelated")
    before = disk.read_files()
    assert disk.prune(older_than="0s", delete=True) == []
    assert disk.read_files() == before
    assert "retained: verdict spam" in caplog.text
    assert "nothing of ham is pruned" in caplog.text


def test_prune_of_one_model(disk):
    save_old_run(disk, "1", 1, model="Ham")
    retained = save_old_run(disk, "1", 1)
    disk.prune(model="Ham", delete=True)
    assert (disk.list_verdict_ids("Ham"), disk.list_verdict_ids()) == ([], [retained])
    with pytest.raises(ConfigError, match="90d"):
        disk.prune(older_than=30)
