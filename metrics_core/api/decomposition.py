"""`decompose`: from several models' predictions to bias², variance and noise."""

import math
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from metrics_core.aggregation.bands import BandedSource, build_bands
from metrics_core.aggregation.edges import compute_band_edges
from metrics_core.api.evaluation import open_source, resolve_config
from metrics_core.config import Config, load_config, load_options
from metrics_core.config.keywords import ConfigLike, SourceKeywords
from metrics_core.config.source_options import SourceOptions
from metrics_core.config.types import as_list
from metrics_core.errors import ConfigError, InvalidData, format_suggestions
from metrics_core.metrics.decomposition import ErrorSums
from metrics_core.records.decomposition import Decomposition
from metrics_core.records.measurement import RowCounts
from metrics_core.sources.cancellation import cleanup_scope
from metrics_core.sources.dbapi import is_database
from metrics_core.sources.registry import open_table

MAX_COLUMNS = 1000
_DEFAULT_PATTERNS = {"prediction_column": "prediction*", "label_column": "label"}


class DecomposeKeywords(SourceKeywords[None], total=False):
    predictions: ArrayLike | None
    labels: ArrayLike | None
    weights: ArrayLike | None
    task: str | None
    prediction_column: Sequence[str] | None
    label_column: Sequence[str] | None
    null_labels: Sequence[str | float] | None
    weight_column: str | None
    unit: str | None
    slices: Sequence[Sequence[str]] | None
    slice_buckets: Mapping[str, str] | None


_SUPPORTED_KEYS = DecomposeKeywords.__optional_keys__ | SourceOptions.model_fields.keys()


class _DecompositionConfig(Config):
    """A configuration with one prediction column per model and one label column per repeat."""

    def _validate_task_options(self) -> None:
        for key, columns, minimum in (
            ("prediction_column", self.prediction_columns, 2),
            ("label_column", self.label_columns, 1),
        ):
            if not minimum <= len(columns) <= MAX_COLUMNS:
                raise ValueError(
                    f"decompose needs from {minimum} to {MAX_COLUMNS:,} columns in `{key}`, "
                    f"got {len(columns):,}"
                )


@cleanup_scope()
def decompose(
    source: Any = None,
    *,
    config: ConfigLike = None,
    noise_variance: float | None = None,
    **options: Unpack[DecomposeKeywords],
) -> Decomposition:
    """Split the squared error of models trained on resamples into bias², variance and noise.

    Noise is separated from bias² only with several label columns, a `unit` whose rows repeat one
    input, or a known `noise_variance`.

    Parameters
    ----------
    source : path, URI or table, optional
        The rows, with one prediction column per model. Omit it to pass `predictions`, a matrix
        with one column per model, and `labels`.
    config : Config, mapping or path, optional
        Default options. Those that do not concern reading or slicing are ignored.
    noise_variance : float, optional
        The variance of the label for a fixed input, if it is known.
    **options
        Options that read and slice the rows, as in `evaluate`. In `prediction_column` (default
        ``prediction*``) and `label_column`, ``*`` matches any text.

    Returns
    -------
    Decomposition
        The components of the error, for all rows and for each slice.

    Examples
    --------
    >>> result = decompose(predictions=[[1, 3], [5, 7]], labels=[0, 4], noise_variance=1)
    >>> result.overall.mse, result.overall.bias_squared, result.overall.variance
    (5.0, 2.0, 2.0)
    """
    settings = _resolve_settings(source, config, dict(options))
    noise_source = _get_noise_source(settings, noise_variance)
    rows = open_source(settings)
    bands = build_bands(settings.slice_buckets, compute_band_edges(rows, settings.slice_buckets))
    state = BandedSource(rows, bands).aggregate(partial(ErrorSums, settings.slices))
    band_names = {column: each.spec.names for column, each in bands.items()}
    overall, *slices = state.compute_components(noise_variance, band_names)
    return Decomposition(
        models=len(settings.prediction_columns),
        rows=RowCounts.from_counts(rows.validation.counts),
        noise_from=None if overall.noise is None else noise_source,
        overall=overall,
        slices=slices,
    )


def _resolve_settings(source: Any, config: ConfigLike, keywords: dict[str, Any]) -> Config:
    arrays = {key: keywords.pop(key, None) for key in ("predictions", "labels", "weights")}
    options = load_options(config, keywords | {"source": source})
    ignored_keys = (options.keys() & Config.model_fields) - _SUPPORTED_KEYS
    if "positive" in options or load_config(task=options.get("task")).task_type.has_classes:
        raise ConfigError("decompose needs numeric labels: for a classifier, write them as 0 and 1")
    if unsupported := sorted(key for key in ignored_keys if keywords.get(key) is not None):
        raise ConfigError(f"decompose does not support `{unsupported[0]}`")
    # Probabilities and their labels are read as real numbers too.
    options = {key: options[key] for key in options.keys() - ignored_keys} | {"task": "regression"}
    if any(array is not None for array in arrays.values()):
        if "source" in options or arrays["predictions"] is None or arrays["labels"] is None:
            raise ConfigError("pass either `source`, or both `predictions` and `labels`")
        options |= _convert_arrays(arrays)
    patterns = {key: as_list(options.pop(key, value)) for key, value in _DEFAULT_PATTERNS.items()}
    reading = resolve_config(None, options, {})
    label_source = reading.source if reading.label_source is None else reading.label_source
    options |= {
        "now": reading.now,
        "prediction_column": _match_columns(patterns["prediction_column"], reading.source, reading),
        "label_column": _match_columns(patterns["label_column"], label_source, reading),
    }
    try:
        return _DecompositionConfig.model_validate(options)
    except ValidationError as error:
        details = error.errors()[0]
        message = details["msg"].removeprefix("Value error, ")
        raise ConfigError(": ".join([*map(str, details["loc"][:1]), message])) from None


def _convert_arrays(arrays: dict[str, Any]) -> dict[str, Any]:
    """Return the options for a source that has each column of `arrays`."""
    source: dict[str, Any] = {}
    options: dict[str, Any] = {"source": source}
    for key, array in arrays.items():
        role = key.removesuffix("s")
        if np.ndim(array) == 2 and role != "weight":
            is_frame = hasattr(array, "iloc")
            columns = [column for _, column in array.items()] if is_frame else np.transpose(array)
            named = {f"{role} {number}": column for number, column in enumerate(columns, 1)}
            source |= named
            options[f"{role}_column"] = list(named)
        elif array is not None:
            source[role], options[f"{role}_column"] = array, role
    return options


def _match_columns(patterns: list[str], source: Any, config: Config) -> list[str]:
    if not any("*" in pattern for pattern in patterns):
        return patterns
    if is_database(source) or hasattr(source, "read_next_batch") or config.engine == "spark":
        raise ConfigError(
            f"the columns of this source cannot be listed: name each one, got {patterns}"
        )
    if hasattr(source, "mapInArrow"):
        names = source.columns
    else:
        names = open_table(source, config, config.slice_columns).schema.names
    columns = []
    for pattern in patterns:
        matches = [name for name in names if fnmatchcase(name.casefold(), pattern.casefold())]
        if not matches:
            message = f"no column matches {pattern!r}. {format_suggestions(pattern, names)}"
            raise InvalidData(("missing_column", message))
        columns += matches
    return list(dict.fromkeys(columns))


def _get_noise_source(config: Config, noise_variance: float | None) -> str | None:
    """Return the value of `Decomposition.noise_from`."""
    if noise_variance is not None and not 0 <= noise_variance < math.inf:
        raise ConfigError(f"noise_variance must be finite and at least 0, got {noise_variance!r}")
    settings = {
        "label_columns": config.label_columns if len(config.label_columns) > 1 else None,
        "unit": config.unit,
        "noise_variance": noise_variance,
    }
    names = [name for name, value in settings.items() if value is not None]
    if len(names) > 1:
        conflict = " and ".join(f"{name}={settings[name]!r}" for name in names)
        raise ConfigError(f"{conflict} are mutually exclusive")
    return names[0] if names else None
