"""The commands that read the store. Each exits with 0 whatever the verdicts it shows."""

from pathlib import Path
from typing import Annotated, Any

import typer

import metrics_core
from metrics_core.cli.options import (
    GATE_OPTIONS,
    AsJson,
    ConfigFile,
    StoreUri,
    add_options,
    convert_flags,
)
from metrics_core.cli.output import (
    escape_controls,
    exit_on_error,
    print_json,
    print_result_json,
    print_text,
    print_versioned_json,
)
from metrics_core.errors import ConfigError
from metrics_core.locations import translate_io_errors

commands = typer.Typer()
Model = Annotated[str | None, typer.Argument(help="[default: `model` in --config, or default]")]
Run = Annotated[str, typer.Argument(help="A verdict's id, or a model's name for its latest.")]
Last = Annotated[int | None, typer.Option(metavar="N", help="Only the latest N runs.")]


@commands.command()
def history(
    model: Model = None,
    last: Last = None,
    store: StoreUri = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV with every metric.")] = False,
) -> None:
    """List a model's stored runs, oldest first."""
    with exit_on_error(as_json):
        from metrics_core.api.history import HISTORY_COLUMNS, list_history_rows
        from metrics_core.report.history import format_csv, format_history

        if as_json and as_csv:
            raise ConfigError("--json and --csv are mutually exclusive")
        rows = list_history_rows(config, last, model=model, store=store)
        if not rows:
            typer.echo("No runs are stored for this model: check its name and --store.", err=True)
        if as_json:
            print_versioned_json({"runs": rows})
        elif as_csv:
            typer.echo(format_csv(list(map(_escape_row, rows)), HISTORY_COLUMNS).encode(), nl=False)
        elif rows:
            print_text(format_history(rows))


@commands.command()
def show(
    run: Run,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the report.")] = None,
    store: StoreUri = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Print a stored verdict as `check` printed it."""
    with exit_on_error(as_json):
        from metrics_core.api.options import open_store
        from metrics_core.report.text import format_verdict_summary

        gate_result = metrics_core.show(run, store=store, config=config)
        if html:
            page = open_store(config, store).read_report(str(gate_result.id))
            with translate_io_errors("write", html):
                html.write_text(page, encoding="utf-8")
        if as_json:
            print_result_json(gate_result.to_summary_dict(), gate_result.table)
        else:
            print_text(format_verdict_summary(gate_result))


@commands.command()
def diff(
    before: Run,
    after: Run,
    store: StoreUri = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Split a change in bias into traffic mix and change within slices."""
    with exit_on_error(as_json):
        from metrics_core.report.history import format_diff

        result = metrics_core.diff(before, after, store=store, config=config)
        if as_json:
            print_json(result.to_dict())
        else:
            print_text(format_diff(result))


@commands.command()
@add_options(GATE_OPTIONS)
def recheck(
    model: Model = None,
    last: Last = None,
    store: StoreUri = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
    **flags: Any,
) -> None:
    """Judge stored runs under other limits. Reads no data and writes nothing."""
    with exit_on_error(as_json):
        from metrics_core.api.history import list_recheck_rows
        from metrics_core.report.history import format_recheck

        rows = list_recheck_rows(
            config,
            last,
            model=model,
            store=store,
            **convert_flags(flags),
        )
        if as_json:
            print_versioned_json({"runs": rows})
        else:
            print_text(format_recheck(rows))


def _escape_row(row: dict[str, Any]) -> dict[str, Any]:
    return {key: escape_controls(v) if isinstance(v, str) else v for key, v in row.items()}
