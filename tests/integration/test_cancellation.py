"""A signal stops the query on the server and leaves no temporary files."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from metrics_core import evaluate
from tests.support.samples import generate_scored_rows

# The alarm handler is what Airflow installs for execution_timeout.
PROGRAM = """
import signal, sys, time
from functools import partial
import psycopg, pyarrow as pa
from metrics_core import evaluate
from metrics_core.backends import local_join

local_join.MAX_LABEL_BYTES = local_join.MAX_SPOOL_BYTES = 1

class TaskTimeout(BaseException): pass
def raise_timeout(*_): raise TaskTimeout
signal.signal(signal.SIGALRM, raise_timeout)
signal.signal(signal.SIGINT, signal.default_int_handler)
labels = pa.table({"id": [1], "label": [1]})
uri, query = sys.argv[2:]
try:
    match sys.argv[1]:
        case "uri": evaluate(uri, query=query, threads=3)
        case "dbapi": evaluate(partial(psycopg.connect, uri), query=query)
        case "join": evaluate(uri, query=query, label_source=labels, on="id")
except TaskTimeout:
    sys.exit(9)
"""
SLOW_START = "SELECT 1 AS id, 0.5 AS prediction, 1 AS label FROM pg_sleep(600)"
# ADBC returns a batch every 16 MiB, so this one blocks after the first batch.
SLOW_STREAM = """SELECT id, 0.5 AS prediction, 1 AS label, repeat('x', 1000) AS padding,
    CASE WHEN id = 20000 THEN pg_sleep(600)::text END AS delay FROM generate_series(1, 30000) id"""
EXIT_CODES = {signal.SIGALRM: 9, signal.SIGINT: -signal.SIGINT, signal.SIGTERM: -signal.SIGTERM}


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def count_sleeping_queries(postgres):
    with postgres.connect() as connection, connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
        return cursor.fetchone()[0]


@contextmanager
def start_program(temporary_directory, *arguments):
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    with subprocess.Popen([sys.executable, "-c", PROGRAM, *arguments], env=environment) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("mode", "query", "signal_number"),
    [
        ("uri", SLOW_START, signal.SIGALRM),
        ("uri", SLOW_STREAM, signal.SIGALRM),
        ("uri", SLOW_STREAM, signal.SIGINT),
        ("dbapi", SLOW_START, signal.SIGTERM),
        ("join", SLOW_STREAM, signal.SIGTERM),
    ],
    ids=["alarm-start", "alarm-stream", "interrupt-stream", "terminate-dbapi", "terminate-join"],
)
def test_a_signal_cancels_the_query_and_removes_temporary_files(
    postgres, tmp_path, mode, query, signal_number
):
    with start_program(tmp_path, mode, postgres.uri, query) as process:
        wait_until(lambda: count_sleeping_queries(postgres) == 1)
        if mode == "join":
            assert any(path.is_file() for path in tmp_path.rglob("*"))
        process.send_signal(signal_number)
        assert process.wait(30) == EXIT_CODES[signal_number]
    wait_until(lambda: count_sleeping_queries(postgres) == 0, timeout=10)
    assert not list(tmp_path.iterdir())


def test_the_sigterm_handler_is_restored():
    handler = signal.getsignal(signal.SIGTERM)
    evaluate(generate_scored_rows(100))
    assert signal.getsignal(signal.SIGTERM) is handler
