"""Opens a configured source on the backend that can read it."""

from typing import Any

from metrics_core.backends.base import ValidatedSource
from metrics_core.backends.local import LocalSource
from metrics_core.config import Config
from metrics_core.sources.base import Table
from metrics_core.sources.registry import open_table
from metrics_core.validation.column_mapping import ColumnMapping, list_configured_columns
from metrics_core.validation.validator import BatchValidator


def open_source(config: Config) -> ValidatedSource:
    modules = (type(source).__module__ for source in (config.source, config.label_source))
    if config.engine == "spark" or any(module.startswith("pyspark.") for module in modules):
        from metrics_core.backends.spark import open_spark_source

        return open_spark_source(config)
    table, validator, statistics = _open_local_table(config)
    if validator.columns.unit:
        from metrics_core.backends.unit_partitions import UnitGroupedTable

        table = UnitGroupedTable(table, validator, config)
    return LocalSource(table, validator, config, statistics)


def open_joined_table(config: Config) -> tuple[Table, BatchValidator]:
    """Return the rows of `source` with their late labels, and their validator."""
    return _open_local_table(config)[:2]


def _open_label_table(config: Config) -> Table:
    names, parameters = list_configured_columns(config), config.label_parameters
    return open_table(
        config.label_source, config, names, config.label_query, parameters, option="label_source"
    )


def _open_local_table(config: Config) -> tuple[Table, BatchValidator, dict[str, Any]]:
    names = None if config.scan is True else list_configured_columns(config)
    table = predictions = open_table(config.source, config, names, config.query, config.parameters)
    statistics = {"source_snapshot": getattr(predictions, "snapshot", None)}
    if config.label_source is not None:
        from metrics_core.backends.local_join import join_tables

        labels = _open_label_table(config)
        table, counts = join_tables(predictions, labels, config)
        statistics |= counts.to_statistics() | {"label_snapshot": getattr(labels, "snapshot", None)}
    columns = ColumnMapping.from_config(config, table.schema, predictions.schema.names)
    validator = BatchValidator(columns, config, getattr(predictions, "semicolons", False))
    return table, validator, statistics
