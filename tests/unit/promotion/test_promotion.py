from datetime import UTC, datetime
from pathlib import Path

import pytest
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from hypothesis import given
from hypothesis import strategies as st

from metrics_core import ConfigError, PromotionRefused, StorageError, champion
from metrics_core.api.promotion import list_champions
from metrics_core.promotion import Superseded
from metrics_core.records.promotion import ResolvedFailure
from metrics_core.store import CorruptRecordError
from tests.support.store import StoreFixture, get_day_start


def get_current_day():
    return (datetime.now(UTC) - get_day_start(0)).total_seconds() / 86400


class Deployment:
    """A target that can be down."""

    def __init__(self):
        self.versions, self.down = [], False

    def __call__(self, champion):
        if self.down:
            raise RuntimeError("cannot reach https://bot:hunter2@serving")
        self.versions.append(champion.model_version)


def test_a_pass_is_promoted_once(backend):
    assert backend.get_champion_version() is None
    verdict_id = backend.run("7", model_uri="s3://models/7")
    entry = backend.promote(verdict_id)
    assert (entry.model_version, entry.model_uri) == ("7", "s3://models/7")
    assert [backend.promote(verdict_id)] == backend.read_log() == [entry]


@pytest.mark.parametrize("verdict", ["fail", "inconclusive", "invalid"])
def test_any_other_verdict_needs_an_override(disk, verdict):
    verdict_id, target = disk.run(verdict=verdict), Deployment()
    with pytest.raises(PromotionRefused, match=f"`{verdict}`"):
        disk.promote(verdict_id, targets=[target])
    assert disk.get_champion_version() is None
    assert target.versions == []
    before = disk.read_files()
    override = disk.override(verdict_id)
    assert disk.override(verdict_id, by="Bob") == override
    assert disk.promote(verdict_id).override == override
    assert before.items() <= disk.read_files().items()
    assert disk.store.load_verdict(verdict_id).verdict == verdict


@pytest.mark.parametrize(("by", "reason"), [("", "why"), ("Ada", " \n"), (None, "why")])
def test_an_override_needs_a_name_and_a_reason(disk, by, reason):
    with pytest.raises(ConfigError, match="name"):
        disk.override(disk.run(verdict="fail"), by, reason)


def test_an_override_covers_its_own_verdict_only(disk):
    disk.override(first := disk.run(on=0, verdict="fail"))
    second = disk.run(on=1, verdict="fail")
    with pytest.raises(PromotionRefused, match="a later verdict"):
        disk.promote(first)
    copied = (disk.get_directory(first) / "override.json").read_bytes()
    (disk.get_directory(second) / "override.json").write_bytes(copied)
    with pytest.raises(PromotionRefused, match="for another verdict"):
        disk.promote(second)


def test_a_pass_without_a_version_promotes_nothing(disk):
    with pytest.raises(PromotionRefused, match="model_version"):
        disk.promote(disk.run(None))


@pytest.mark.parametrize(
    ("runs", "allowed"),
    [
        ([("1", 5, "pass"), ("1", 60, "fail")], False),
        ([("1", 5, "pass"), ("1", 5, "fail")], False),
        ([("1", 5, "pass"), ("1", -60, "fail")], False),
        ([("1", 6, "fail"), ("1", 5, "pass")], False),
        ([("1", 5, "fail"), ("1", 5, "pass")], True),
        ([("1", 4, "fail"), ("1", 5, "pass")], True),
        ([("1", 5, "pass"), ("2", 6, "fail")], True),
        ([("1", 5, "pass"), ("1", 6, "inconclusive")], True),
    ],
)
def test_a_fail_on_newer_data_or_judged_afterwards_blocks_its_version(disk, runs, allowed):
    ids = {verdict: disk.run(version, on, verdict) for version, on, verdict in runs}
    if allowed:
        assert disk.promote(ids["pass"]).model_version == "1"
    else:
        with pytest.raises(PromotionRefused, match=ids["fail"]):
            disk.promote(ids["pass"])


def test_a_damaged_later_verdict_may_have_been_a_fail(disk):
    passed, other_version = disk.run("1", on=0), disk.run("2", on=0)
    (disk.get_directory(disk.run("1", on=1, verdict="fail")) / "verdict.json").write_text("{")
    with pytest.raises(PromotionRefused, match="is damaged"):
        disk.promote(passed)
    assert disk.promote(other_version).model_version == "2"
    with pytest.raises(PromotionRefused, match="is damaged"):
        disk.promote(checked_again := disk.run("1", on=2))
    disk.override(checked_again)
    assert disk.promote(checked_again).model_version == "1"


def test_old_runs_never_displace_a_newer_champion(disk):
    target = Deployment()
    disk.promote(old := disk.run("1", on=1, run_id="monday"))
    earlier_that_day = disk.run("2", on=2)
    disk.promote(disk.run("3", on=2))
    disk.override(overridden := disk.run("4", on=0, verdict="fail"))
    retrained = disk.run("5", on=1, run_id="monday")
    for verdict_id in (old, earlier_that_day, overridden, retrained):
        with pytest.raises(Superseded, match="stays at version 3"):
            disk.promote(verdict_id, targets=target)
    assert disk.get_champion_version() == "3"
    assert target.versions == []


def test_rollback_walks_back_through_versions(backend):
    for number, version in enumerate("1233"):
        backend.promote(backend.run(version, on=number))
    assert [backend.rollback().model_version for _ in range(2)] == ["2", "1"]
    with pytest.raises(PromotionRefused, match="no champion before version 1"):
        backend.rollback()
    assert [entry.action for entry in backend.read_log()] == ["promote"] * 4 + ["rollback"] * 2


def test_rollback_never_restores_what_was_rolled_back(disk):
    for number, version in enumerate("0121"):
        disk.promote(disk.run(version, on=number))
    assert [disk.rollback().model_version for _ in range(2)] == ["2", "0"]


def test_old_runs_never_undo_a_rollback(disk):
    disk.promote(disk.run("1", on=1))
    disk.promote(bad := disk.run("2", on=3, run_id="wednesday"))
    disk.rollback()
    cleared = [disk.run(version, on=3, run_id="wednesday") for version in "23"]
    for verdict_id in (bad, *cleared, disk.run("4", on=2), disk.run("2", on=4)):
        with pytest.raises(Superseded):
            disk.promote(verdict_id)
    assert disk.promote(disk.run("5", on=3, run_id="fix")).model_version == "5"
    assert disk.promote(disk.run("2", on=get_current_day())).model_version == "2"


def test_a_rollback_frees_the_model_of_a_champion_dated_in_the_future(disk):
    disk.promote(disk.run("1", on=1))
    disk.promote(disk.run("2", on=99_999))
    disk.rollback()
    assert disk.promote(disk.run("3", on=get_current_day())).model_version == "3"


def test_a_run_dated_in_the_future_counts_from_when_it_was_measured(disk):
    disk.promote(ahead := disk.run("1", on=get_current_day() + 30))
    for days in (-1, 20):
        with pytest.raises(Superseded):
            disk.promote(disk.run("2", on=get_current_day() + days))
    for version in "34":
        assert disk.promote(disk.run(version, on=get_current_day())).model_version == version
    with pytest.raises(Superseded):
        disk.promote(ahead)


def test_rollback_to_a_version_that_has_failed_since_needs_force(disk):
    for version in "012":
        disk.promote(disk.run(version, on=int(version)))
    failure_id = disk.run("1", on=3, verdict="fail")
    with pytest.raises(PromotionRefused, match=f"{failure_id}.*`force`"):
        disk.rollback()
    assert disk.get_champion_version() == "2"
    restored = disk.rollback(force=True)
    assert (restored.model_version, restored.forced) == ("1", True)
    assert restored.failures == (ResolvedFailure(failure_id, "forced"),)
    assert disk.read_log()[-1] == restored
    assert disk.rollback(force=True).forced is False


def test_rollback_to_a_version_with_a_damaged_verdict_needs_force(disk):
    first = disk.promote(disk.run("1", on=1))
    disk.promote(disk.run("2", on=2))
    (disk.get_directory(first.verdict_id) / "verdict.json").write_text("{")
    with pytest.raises(PromotionRefused, match="`force`"):
        disk.rollback()
    assert disk.rollback(force=True).forced is True


def test_a_failing_target_does_not_stop_later_targets(disk):
    failing, later = Deployment(), Deployment()
    failing.down = True
    with pytest.raises(StorageError):
        disk.promote(disk.run("1"), targets=[failing, later])
    assert later.versions == ["1"]


def test_list_champions_shows_a_version_that_was_live_within_the_window(disk):
    first, _, last = (disk.promote(disk.run(v, on=index)) for index, v in enumerate("ABA"))

    def list_versions(since, until):
        entries = list_champions("spam", since=since, until=until, **disk.keywords)
        return [entry and entry.model_version for entry in entries]

    assert list_versions(first.created_at, last.created_at) == ["A", "B", "A"]
    assert list_versions(get_day_start(0), first.created_at) == [None, "A"]
    assert list_versions(last.created_at, get_day_start(99_999)) == ["A"]


def test_a_callable_is_never_dropped_silently(disk, caplog):
    target, verdict_id = Deployment(), disk.run("1", on=1)
    target.down = True
    with pytest.raises(StorageError):
        disk.promote(verdict_id, targets=[target])
    with pytest.raises(ConfigError, match="give that callable again"):
        disk.promote(verdict_id)
    assert disk.get_champion_version() == "1"
    assert "may not have followed" in caplog.text
    disk.promote(disk.run("2", on=2))
    assert "Deployment got the last champion, but not this one" in caplog.text


def test_the_champion_at_a_time(disk):
    first, second = (disk.promote(disk.run(str(number), on=number)) for number in (1, 2))
    disk.rollback()
    timestamps = [
        "2020-06-01",
        first.created_at,
        second.created_at.isoformat(),
        datetime(9999, 1, 1),
    ]
    assert [disk.get_champion_version(at=timestamp) for timestamp in timestamps] == [
        None,
        "1",
        "2",
        "1",
    ]
    with pytest.raises(ConfigError, match="`at`"):
        disk.get_champion_version(at="yesterday")


def test_a_retry_finishes_a_promotion_and_a_rollback(disk):
    targets = first, second = Deployment(), Deployment()
    for version in "12":
        disk.promote(disk.run(version, on=int(version)), targets=targets)
    verdict_id = disk.run("3", on=3)
    for change, version in ((lambda **o: disk.promote(verdict_id, **o), "3"), (disk.rollback, "2")):
        second.down = True
        with pytest.raises(StorageError, match="Run this again") as caught:
            change(targets=targets)
        assert "hunter2" not in str(caught.value)
        assert disk.get_champion_version() == first.versions[-1] == version != second.versions[-1]
        second.down = False
        change(targets=targets)
        assert disk.get_champion_version() == first.versions[-1] == second.versions[-1] == version
    assert [entry.model_version for entry in disk.read_log()] == ["1", "2", "3", "2"]


@pytest.mark.parametrize("crashes", [False, True])
def test_a_slow_promotion_does_not_leave_its_version_on_a_target(disk, crashes):
    older, newer, served = disk.run("1", on=1), disk.run("2", on=2), Deployment()

    def promote_newer_first(champion):
        if not served.versions:
            disk.promote(newer, targets=[served])
        served(champion)
        if crashes:
            raise KeyboardInterrupt

    if crashes:
        with pytest.raises(KeyboardInterrupt):
            disk.promote(older, targets=[promote_newer_first])
        with pytest.raises(Superseded):
            disk.promote(older, targets=[served])
    else:
        disk.promote(older, targets=[promote_newer_first])
    assert served.versions == ["2", "1", "2"]


def test_rollback_does_not_forget_a_callable(disk):
    disk.promote(disk.run("1", on=1))
    disk.promote(verdict_id := disk.run("2", on=2))
    disk.promote(verdict_id, targets=[Deployment()])
    with pytest.raises(ConfigError, match="Deployment"):
        disk.rollback()
    assert disk.get_champion_version() == "2"
    assert disk.rollback(skip_callables=True).model_version == "1"


@pytest.mark.parametrize(
    "target", ["mlflow", {"mlflow_alias": ""}, {"mlflow_alias": "a", "url": "b"}]
)
def test_a_wrong_target_moves_nothing(disk, target):
    with pytest.raises(ConfigError, match="a target is"):
        disk.promote(disk.run(), targets=[target])
    assert disk.get_champion_version() is None


def test_a_damaged_log_never_names_a_wrong_champion(disk):
    for version in "12":
        disk.promote(disk.run(version, on=int(version)))
    Path(disk.location, "spam/champion/00000001.json").write_text("")
    assert disk.get_champion_version() == "2"
    disk.promote(disk.run("3", on=3))
    Path(disk.location, "spam/champion/00000003.json").write_text("")
    with pytest.raises(CorruptRecordError, match=r"00000003\.json is damaged"):
        disk.get_champion_version()


@given(st.permutations(range(4)))
def test_the_newest_run_wins_in_any_order(tmp_path_factory, order):
    disk = StoreFixture(tmp_path_factory.mktemp("order"))
    for number in order:
        try:
            disk.promote(disk.run(str(number), on=number))
        except Superseded:
            assert int(disk.get_champion_version()) > number
    assert disk.get_champion_version() == "3"


def test_an_absent_store_is_an_error_unless_missing_ok(backend):
    with pytest.raises(StorageError, match="empty or absent"):
        champion("spam", **backend.keywords)
    assert champion("spam", **backend.keywords, missing_ok=True) is None
    backend.run(model="ham")
    assert champion("spam", **backend.keywords) is None


def test_an_absent_bucket_is_an_error(s3):
    with pytest.raises(StorageError):
        champion("spam", store="s3://absent-bucket/store", store_options=s3.options)


@pytest.mark.parametrize("uri", ["s3://ml/m.pkl?versionId=abc", "https://host:8443/spam@v2"])
def test_the_champion_has_the_exact_model_uri(disk, uri):
    disk.promote(disk.run("1.10", model_uri=uri))
    live = champion("spam", **disk.keywords)
    assert (live.model_version, live.model_uri) == ("1.10", uri)


def test_a_store_without_an_atomic_create_refuses_promotion(disk):
    class CheckThenWriteFileSystem(AbstractFileSystem):
        """Inherits fsspec's default create, as the SFTP, SMB and HDFS filesystems do."""

        protocol = "checkthenwrite"
        _open, info = staticmethod(LocalFileSystem()._open), staticmethod(LocalFileSystem().info)

        def ls(self, path, detail=False, refresh=False):
            return LocalFileSystem().ls(path, detail)

    class RemotePath:
        fs, path = CheckThenWriteFileSystem(), disk.location

    pass_id, failure_id = disk.run("1"), disk.run("2", verdict="fail")
    remote, target = StoreFixture(RemotePath()), Deployment()
    assert remote.list_verdict_ids() == [pass_id, failure_id]
    with pytest.raises(ConfigError, match="atomic create"):
        remote.promote(pass_id, targets=[target])
    with pytest.raises(ConfigError, match="atomic create"):
        remote.override(failure_id)
    assert disk.get_champion_version() is None
    assert target.versions == []


def test_promotion_and_rollback_decode_no_table(disk, monkeypatch):
    disk.run("2", on=0, verdict="fail")
    verdict_ids = [disk.run(version, on=int(version)) for version in "12"]
    monkeypatch.setattr("metrics_core.store.format_v1.decode_table", pytest.fail)
    # Smaller than result.json, so that its groups are skipped block by block.
    monkeypatch.setattr("metrics_core.store.client._BLOCK_BYTES", 7)
    assert [disk.promote(each).model_version for each in verdict_ids] == ["1", "2"]
    assert disk.rollback().model_version == "1"
