import os
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.services", "tests.support.store"]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    MLFLOW_DISABLE_TELEMETRY="true",
    DO_NOT_TRACK="1",
    GX_ANALYTICS_ENABLED="false",
)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
SLOW_TEST_PREFIXES = (
    "tests/integration/airflow/test_deployment.py",
    "tests/integration/test_installation.py",
    "tests/integration/test_spark.py",
    "tests/integration/airflow/",
)


def pytest_collection_modifyitems(items):
    """Schedule the slowest files first, so that the xdist workers finish at about the same time."""
    items.sort(key=lambda item: [not item.nodeid.startswith(path) for path in SLOW_TEST_PREFIXES])


@pytest.fixture(scope="session")
def real_data():
    """Return the directory of public predictions, which is not part of the repository.

    Under CI=true, a skip must be requested by setting BIASGATE_TEST_DATA to an empty string.
    """
    directory = os.environ.get("BIASGATE_TEST_DATA")
    if directory is None and os.environ.get("CI") == "true":
        pytest.fail("CI=true requires BIASGATE_TEST_DATA: a directory, or '' to skip these tests")
    if not directory:
        pytest.skip("BIASGATE_TEST_DATA does not name a directory of real predictions")
    if not Path(directory).is_dir():
        pytest.fail(f"BIASGATE_TEST_DATA={directory!r} is not a directory")
    return Path(directory).resolve()


@pytest.fixture
def store(tmp_path):
    return str(tmp_path / "store")


@pytest.fixture
def gate(store):
    """`check` into a temporary store, without raising."""
    from metrics_core import check

    return partial(check, store=store, raise_on_failure=False)


@pytest.fixture
def small_batches(monkeypatch):
    """Makes a few thousand rows take the paths of many millions: threads, spool, coarse bins."""
    for module in ("sources.base", "backends.local"):
        monkeypatch.setattr(f"metrics_core.{module}.BATCH_ROWS", 1024)
    monkeypatch.setattr("metrics_core.backends.batch_cache.MAX_CACHE_BYTES", 100_000)
    monkeypatch.setattr("metrics_core.aggregation.kernel.CHUNK_ROWS", 300)
