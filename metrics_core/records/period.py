"""The interval of time that a run's rows belong to."""

from datetime import datetime
from typing import NamedTuple

from metrics_core.records.measurement import Measurement


class Period(NamedTuple):
    """The half-open interval [`since`, `until`)."""

    since: datetime
    until: datetime


def get_start(period: Period | None, as_of: datetime) -> datetime:
    """Return the start of a run's rows, as far as it is known."""
    return period.since if period else as_of


def get_period(measurement: Measurement) -> Period | None:
    """Return the window of `measurement`, else the `period` before its `as_of`, else None."""
    config = measurement.config
    if config.since and config.until:
        return Period(config.since, config.until)
    if config.period:
        return Period(measurement.as_of - config.period, measurement.as_of)
    return None
