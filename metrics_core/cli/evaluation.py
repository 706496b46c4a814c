"""`biasgate evaluate` and `biasgate check`."""

from typing import Any

import typer

from metrics_core.cli.options import (
    GATE_OPTIONS,
    READING_OPTIONS,
    STORE_OPTIONS,
    AsJson,
    FromRun,
    StoreUri,
    add_options,
    convert_flags,
)
from metrics_core.cli.output import exit_on_error, print_result_json, print_text
from metrics_core.cli.startup import optimize_imports
from metrics_core.errors import VERDICT_EXIT_CODES

commands = typer.Typer()


@commands.command()
@add_options(READING_OPTIONS)
def evaluate(
    from_run: FromRun = None, store: StoreUri = None, as_json: AsJson = False, **flags: Any
) -> None:
    """Measure bias for all rows, buckets and slices. Judges nothing and writes nothing."""
    with exit_on_error(as_json):
        with optimize_imports():
            from metrics_core.api import evaluation
            from metrics_core.report.text import format_measurement

        measurement = evaluation.evaluate(**convert_flags(flags), from_run=from_run, store=store)
        if as_json:
            print_result_json(measurement.to_summary_dict(), measurement.table)
        else:
            print_text(format_measurement(measurement))


@commands.command()
@add_options(READING_OPTIONS | STORE_OPTIONS | GATE_OPTIONS)
def check(from_run: FromRun = None, as_json: AsJson = False, **flags: Any) -> None:
    """Measure, judge, store and report.

    Exit code: 0 pass, 1 fail, 2 usage error, 3 inconclusive, 4 invalid data, 5 storage or other.
    """
    with exit_on_error(as_json):
        with optimize_imports():
            from metrics_core.api import gating
            from metrics_core.report.text import format_verdict_summary

        result = gating.check(**convert_flags(flags), from_run=from_run, raise_on_failure=False)
        if as_json:
            print_result_json(result.to_summary_dict(), result.table)
        else:
            print_text(format_verdict_summary(result))
    raise typer.Exit(VERDICT_EXIT_CODES[result.verdict])
