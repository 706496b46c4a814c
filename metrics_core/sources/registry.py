"""Selects the reader for a source."""

from collections.abc import Sequence
from typing import Any, Literal

from metrics_core.config import Config
from metrics_core.errors import ConfigError
from metrics_core.locations import is_location
from metrics_core.sources.base import Table
from metrics_core.sources.dataframe import get_libraries, open_frame
from metrics_core.sources.dbapi import is_database, open_query
from metrics_core.sources.files import open_files
from metrics_core.sources.formats import TABLE_FORMATS
from metrics_core.sources.nested import expose_nested_columns
from metrics_core.sources.parallelism import get_cpu_count
from metrics_core.validation.column_mapping import (
    VERSION_COLUMN,
    list_configured_columns,
)

type SourceOption = Literal["source", "label_source", "reference"]


def open_table(
    source: Any,
    config: Config,
    columns: Sequence[str] | None = None,
    query: str | None = None,
    parameters: Any = None,
    *,
    option: SourceOption = "source",
) -> Table:
    """Open `source`, which is the value of the configuration key `option`.

    `columns` are the columns that may be read, or None for all. They identify the header of a
    file, select struct fields, and spare the conversion of a DataFrame's other columns.
    """
    names = columns or list_configured_columns(config)
    locations = source if isinstance(source, list | tuple) else [source]
    if is_database(source):
        if not query:
            raise ConfigError("a database source needs `query` (`label_query` for the labels)")
        table = open_query(source, query, parameters)
    elif query:
        raise ConfigError("a query needs a database as its source, such as postgresql://host/db")
    elif locations and all(map(is_location, locations)):
        expected_columns = _list_expected_columns(config, names, option)
        table = open_files(locations, _select_file_options(config, option), expected_columns)
    elif formats := [each for each in TABLE_FORMATS if each.library in get_libraries(source)]:
        table = formats[0].import_reader()(source, config)
    else:
        table = open_frame(source, columns, config.threads or get_cpu_count())
    return expose_nested_columns(table, names)


def _select_file_options(config: Config, option: SourceOption) -> Config:
    """`format`, `column_names` and `sheet` describe only `source`."""
    if option == "source":
        return config
    file_format = config.label_format if option == "label_source" else None
    return config.model_copy(update={"format": file_format, "column_names": [], "sheet": None})


def _list_expected_columns(
    config: Config, columns: Sequence[str], option: SourceOption
) -> list[str]:
    if option == "source":
        excluded = [] if config.label_source is None else config.label_columns
    else:
        excluded = [VERSION_COLUMN, *config.prediction_columns]
    return [name for name in columns if name not in excluded]
