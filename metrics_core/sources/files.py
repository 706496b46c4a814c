"""Determines the format of a location, and opens it with that format's reader."""

import glob
import posixpath
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

from metrics_core.config import Config
from metrics_core.errors import ConfigError, InvalidData
from metrics_core.locations import resolve_filesystem, translate_io_errors
from metrics_core.sources.base import Table
from metrics_core.sources.compression import get_compression, get_content_name
from metrics_core.sources.file_discovery import File, list_files
from metrics_core.sources.formats import FILE_FORMATS, FORMATS, TABLE_FORMATS, Format, TableFormat
from metrics_core.sources.markers import detect_table_format
from metrics_core.sources.nested import list_name_prefixes
from metrics_core.validation.column_mapping import find_matching_columns

_FORMATS_BY_SUFFIX = {suffix: each for each in FILE_FORMATS for suffix in each.suffixes}
# Vertex AI's batch predictions are JSON Lines.
_VERTEX_RESULTS = re.compile(r"(prediction|explanation)\.results-\d+-of-\d+")


def open_files(locations: Sequence[Any], config: Config, columns: Sequence[str]) -> Table:
    if len(locations) == 1 and (name := find_table_format(locations[0], config)):
        return FORMATS[name].import_reader()(locations[0], config)
    files, name = list_source_files(locations, config)
    if config.column_names and name != "csv":
        raise ConfigError(f"`column_names` applies to CSV files, and {files[0].name} is {name}")
    if config.sheet is not None and name != "xlsx":
        raise ConfigError(f"`sheet` applies to xlsx files, and {files[0].name} is {name}")
    table = FORMATS[name].import_reader()(files, config, columns)
    # The schema is that of the first file. In another, the configured spelling may exist too.
    names = table.schema.names
    configured_names = {
        spelling: column
        for column in set(chain.from_iterable(map(list_name_prefixes, columns))) - set(names)
        for spelling in find_matching_columns([column], names)
        if spelling not in columns
    }
    for file in files:
        file.configured_names.update(configured_names)
    return table


def find_table_format(location: Any, config: Config) -> str | None:
    """Return the name of the table format at `location`, or None if it holds plain files."""
    if config.format is not None:
        configured = get_format(config.format)
        return configured.name if isinstance(configured, TableFormat) else None
    uri = str(location)
    for each in TABLE_FORMATS:
        if uri.endswith(each.suffixes) or (each.scheme and uri.startswith(each.scheme)):
            return each.name
    if glob.has_magic(uri) or posixpath.splitext(uri)[1] in _FORMATS_BY_SUFFIX:
        return None
    fs, path = resolve_filesystem(location, config.storage_options)
    with translate_io_errors("list", location, config.storage_options):
        fs.invalidate_cache()
        name = detect_table_format(fs, path)
    return name if name in FORMATS else None


def get_format(name: str) -> Format:
    if name.lower() not in FORMATS:
        names = ", ".join(sorted(FORMATS))
        raise ConfigError(f"`format` and `label_format` must be one of {names}; got {name!r}")
    return FORMATS[name.lower()]


def list_source_files(locations: Sequence[Any], config: Config) -> tuple[list[File], str]:
    """Return the data files of `locations`, and the name of their format."""
    if config.format is not None and isinstance(get_format(config.format), TableFormat):
        raise ConfigError(f"format={config.format!r} takes one table, got {len(locations)}")
    all_files = list_files(locations, config.storage_options)
    # Hive and Spark write a zero-byte part for a task without rows.
    files = [file for file in all_files if file.size != 0] or all_files[:1]
    if config.format is not None:
        return files, get_format(config.format).name
    examples = {_infer_format(file, config): file for file in files}
    if len(examples) > 1:
        message = (
            f"the source mixes formats: {' and '.join(file.name for file in examples.values())}. "
            "Select files with a glob, such as '*.parquet', or set `format` if they have one format"
        )
        raise InvalidData(("mixed_formats", message))
    return files, next(iter(examples))


def _infer_format(file: File, config: Config) -> str:
    # SageMaker appends `.out` to the name of its input.
    name = get_content_name(file).lower().removesuffix(".out")
    suffix = posixpath.splitext(name)[1]
    if suffix in _FORMATS_BY_SUFFIX:
        return _FORMATS_BY_SUFFIX[suffix].name
    if suffix in (".yaml", ".yml"):
        raise ConfigError(f"source={file.name!r} is not a table. Pass it as `config` (--config)")
    if _VERTEX_RESULTS.fullmatch(name):
        return "json"
    # Warehouses omit the extension of their parts, and compress only text as a whole file.
    return "csv" if get_compression(file) or config.column_names else "parquet"
