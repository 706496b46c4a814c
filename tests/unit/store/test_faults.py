import errno
import os
import signal
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest

from devtools.servers import HOST, find_free_ports
from metrics_core import PromotionRefused, StorageError
from metrics_core.store import RecordNotFoundError
from metrics_core.store.champion_log import ChampionLog
from metrics_core.store.ids import MEASUREMENT, VERDICT
from tests.support import fault_injection
from tests.support.store import StoreFixture, get_process_context


def run_in_process(function, *arguments):
    process = get_process_context().Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def create_store_with_champion(backend, name):
    backend = StoreFixture(f"{backend.location}/{name}", backend.options)
    return backend, backend.promote(backend.run("1", on=1)).verdict_id


def assert_consistent_and_recoverable(backend, earlier):
    store, visible = backend.store, backend.list_verdict_ids()
    assert visible[0] == earlier
    for record in store.list_ids("spam", MEASUREMENT):
        with suppress(RecordNotFoundError):
            assert store.load_measurement(str(record)).table
    for verdict_id in map(str, store.list_ids("spam", VERDICT)):
        if verdict_id in visible:
            assert store.load_verdict(verdict_id).table and store.read_report(verdict_id)
        else:
            with pytest.raises(RecordNotFoundError):
                backend.promote(verdict_id)
    assert all(entry.verdict_id in visible for entry in backend.read_log())
    assert store.files.read("serving") in (None, backend.get_champion_version().encode())
    fault_injection.run_pipeline(backend)
    assert (backend.get_champion_version(), store.files.read("serving")) == ("2", b"2")
    assert backend.rollback(skip_callables=True).verdict_id == earlier


def test_a_kill_at_every_write(backend):
    seen = set()
    for step in count():
        attempt, earlier = create_store_with_champion(backend, step)
        if (code := run_in_process(fault_injection.run_until_killed, step, attempt)) == 0:
            break
        assert code == -signal.SIGKILL
        seen.add((len(attempt.list_verdict_ids()), attempt.get_champion_version()))
        assert_consistent_and_recoverable(attempt, earlier)
    assert step >= 13
    assert seen == {(1, "1"), (2, "1"), (2, "2")}


@pytest.mark.parametrize("size", [0, 100, 5000])
def test_a_truncated_write_is_recoverable(disk, size):
    disk, earlier = create_store_with_champion(disk, "store")
    assert run_in_process(fault_injection.run_with_file_size_limit, size, disk) == 5
    assert_consistent_and_recoverable(disk, earlier)


def test_a_disk_that_fills_at_every_write(disk, monkeypatch):
    for free_file_count in range(13):
        attempt, earlier = create_store_with_champion(disk, free_file_count)
        written = count()

        def fsync(descriptor, free_file_count=free_file_count, written=written):
            if not os.path.isdir(descriptor) and next(written) >= free_file_count:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch, pytest.raises(StorageError, match="No space left"):
            patch.setattr(os, "fsync", fsync)
            fault_injection.run_pipeline(attempt)
        assert not list(Path(attempt.location).rglob(".temporary_file*"))
        assert_consistent_and_recoverable(attempt, earlier)


def test_promotion_succeeds_after_a_disk_is_remounted(disk):
    verdict_id = disk.run()
    os.rename(disk.location, f"{disk.location}-unmounted")
    with pytest.raises(StorageError):
        disk.promote(verdict_id)
    os.rename(f"{disk.location}-unmounted", disk.location)
    assert disk.promote(verdict_id).model_version == "1"


@contextmanager
def forward_port(port, endpoint):
    """Forward a port to the S3 server until the block ends, then close every connection."""
    sockets = []

    def copy_stream(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((HOST, int(endpoint.rpartition(":")[2]))) as upstream:
                sockets.extend([self.request, upstream])
                threading.Thread(
                    target=copy_stream, args=(upstream, self.request), daemon=True
                ).start()
                copy_stream(self.request, upstream)

    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = True

    with Server((HOST, port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
            for each in sockets:
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)


def test_the_store_recovers_after_an_s3_outage(s3, monkeypatch):
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    [port] = find_free_ports(1)
    no_retries = {"retries": {"total_max_attempts": 1}}
    options = s3.options | {"endpoint_url": f"http://{HOST}:{port}", "config_kwargs": no_retries}
    with forward_port(port, s3.endpoint):
        backend, earlier = create_store_with_champion(
            StoreFixture(s3.create_uri(), options), "store"
        )
    for action in (
        backend.list_verdict_ids,
        backend.get_champion_version,
        backend.run,
        backend.prune,
        lambda: backend.promote(earlier),
    ):
        with pytest.raises(StorageError) as caught:
            action()
        assert s3.secret not in str(caught.value)
    with forward_port(port, s3.endpoint):
        assert_consistent_and_recoverable(backend, earlier)


def test_wrong_credentials_are_not_an_empty_store(bucket):
    bucket.promote(bucket.run())
    unauthorized = StoreFixture(bucket.location, bucket.options | {"secret": "hunter2"})
    for action in (unauthorized.list_verdict_ids, unauthorized.get_champion_version):
        with pytest.raises(StorageError):
            action()


def test_concurrent_promotions_keep_the_log_ordered(backend):
    barrier = get_process_context().Barrier(8, timeout=120)
    writers = [
        get_process_context().Process(
            target=fault_injection.promote_concurrently, args=(backend, n, barrier)
        )
        for n in range(8)
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0] * 8
    log, files = backend.read_log(), backend.store.files
    versions = [entry.model_version for entry in log]
    assert len(backend.list_verdict_ids()) == 8
    assert [entry.number for entry in log] == list(range(1, len(log) + 1))
    assert files.list_directory("created") == [
        f"{entry.number}-{entry.model_version}" for entry in log
    ]
    assert versions == sorted(versions)
    assert versions[-1] == "7"
    assert files.read("serving") == b"7"


def test_exactly_one_concurrent_create_succeeds(backend):
    files = backend.store.files
    with ThreadPoolExecutor(8) as pool:
        created = list(pool.map(files.create, ["entry"] * 8, [b"%d" % n for n in range(8)]))
    assert (sum(created), files.read("entry")) == (1, b"%d" % created.index(True))


@pytest.mark.parametrize("competitor", ["rollback", "promotion"])
def test_a_rollback_that_loses_a_race_goes_no_further(disk, monkeypatch, competitor):
    for number in range(3):
        disk.promote(disk.run(str(number), on=number))

    def append_second(log, entry):
        monkeypatch.undo()
        disk.rollback() if competitor == "rollback" else disk.promote(disk.run("3", on=3))
        return log.append(entry)

    monkeypatch.setattr(ChampionLog, "append", append_second)
    if competitor == "rollback":
        assert disk.rollback().model_version == disk.get_champion_version() == "1"
    else:
        with pytest.raises(PromotionRefused, match="was promoted concurrently"):
            disk.rollback()
        assert disk.get_champion_version() == "3"
