"""Prints text and JSON safely, and converts exceptions to exit codes."""

import json
import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

import typer

from metrics_core.errors import BiasgateError, InvalidData
from metrics_core.locations import redact_secrets

if TYPE_CHECKING:
    from metrics_core.records.group_table import GroupTable

# C0 and C1 controls except tab and line feed, line separators, and bidirectional overrides.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escape_controls(text: str) -> str:
    """Replace each character that a terminal would interpret by its Python escape sequence."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


class EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escape_controls(super().format(record))


def print_text(text: str, *, err: bool = False) -> None:
    typer.echo(escape_controls(text), err=err)


def print_lines(lines: list[str]) -> None:
    """Print each item on one line, even if a name in it contains a line feed."""
    print_text("\n".join(line.replace("\n", "\\n") for line in lines))


def print_json(value: Any) -> None:
    typer.echo(_format_json(value))


def print_result_json(summary: dict[str, Any], table: GroupTable) -> None:
    """Print `summary` and `groups` as one object, with only a chunk of the groups in memory."""
    from pydantic_core import to_json

    typer.echo(_format_json(summary | {"groups": []}).removesuffix("]}"), nl=False)
    for index, groups in enumerate(table.iter_json_chunks()):
        # Several times as fast as `json.dumps`. The replacements give it the same separators.
        lines = to_json(groups, indent=0, ensure_ascii=True, inf_nan_mode="null")[1:-1]
        text = lines.replace(b",\n", b", ").replace(b"\n", b"").decode()
        # With `color`, `echo` does not search the text for escape sequences.
        typer.echo(f", {text}" if index else text, nl=False, color=True)
    typer.echo("]}")


def _format_json(value: Any) -> str:
    return json.dumps(value, allow_nan=False, default=datetime.isoformat)


def print_versioned_json(fields: Mapping[str, Any]) -> None:
    from metrics_core.records.measurement import FORMAT_VERSION

    print_json({"format_version": FORMAT_VERSION, **fields})


@contextmanager
def exit_on_error(as_json: bool = False) -> Iterator[None]:
    """Exit with the error's message and code. Python's default code, 1, would mean `fail`."""
    try:
        yield
    except typer.Exit, typer.Abort:
        raise
    except Exception as error:
        if os.environ.get("BIASGATE_DEBUG"):
            raise
        is_expected = isinstance(error, BiasgateError)
        message = str(error) if is_expected else redact_secrets(f"{type(error).__name__}: {error}")
        print_text(f"error: {message}", err=True)
        if as_json:
            problems = error.problems if isinstance(error, InvalidData) else ()
            reasons = [{"code": code, "message": text, "group": None} for code, text in problems]
            with suppress(OSError):  # The error may be that stdout is closed or full.
                print_versioned_json({"error": message, "reasons": reasons})
        raise typer.Exit(getattr(error, "exit_code", BiasgateError.exit_code)) from None
