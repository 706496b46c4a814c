"""The first step of `check`, apart from `gating` so that its process does not import GX."""

from typing import Any

from metrics_core.api.evaluation import measure, resolve_config
from metrics_core.api.options import open_store
from metrics_core.records.measurement import Measurement


def measure_and_store(source: Any = None, *, config: Any = None, **options: Any) -> Measurement:
    """Store a measurement. Invalid input is stored too, and gets its verdict later."""
    settings = resolve_config(source, config, options)
    return open_store(settings).save_measurement(measure(settings))
