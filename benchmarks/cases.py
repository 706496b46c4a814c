"""The cases of `benchmarks.workloads`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from benchmarks import nightly_inputs as nightly
from benchmarks import transforms
from benchmarks.baselines import Job, Options
from benchmarks.datasets import MAIN_DATASET, MAIN_OPTIONS, Dataset, make_country_transform

CSV_FILE_COUNT = 10_000


@dataclass(frozen=True)
class Case:
    prepare_input: Callable[[int], Options]
    """Writes the rows unless cached, and returns `source` and overrides of MAIN_OPTIONS."""
    row_count: int = 10_000_000
    min_duckdb_speedup: float | None = None
    """The target at `row_count` rows, through Python."""
    file_format: str = "parquet"
    has_null_labels: bool = False
    frame_dtype: str | None = None
    is_on_s3: bool = False
    incomparable_keys: tuple[str, ...] = ()
    """Results whose key contains one of these are not compared."""

    def prepare_job(self, row_count: int) -> Job:
        options = MAIN_OPTIONS | self.prepare_input(row_count)
        source = options.pop("source")
        return Job(source, options, self.file_format, self.has_null_labels, self.frame_dtype)


def prepare_dataset(dataset: Dataset, row_count: int, **options: object) -> Options:
    return {"source": replace(dataset, row_count=row_count).materialize(), **options}


def bind_dataset(dataset: Dataset, **options: object) -> Callable[[int], Options]:
    return partial(prepare_dataset, dataset, **options)


def bind_transform(name: str, transform: Callable, **options: object) -> Callable[[int], Options]:
    return bind_dataset(Dataset(name, transform=transform), **options)


def build_format_case(file_format: str) -> Case:
    return Case(bind_dataset(Dataset("scores", layout=file_format)), file_format=file_format)


def prepare_csv_files(row_count: int) -> Options:
    rows_per_file = math.ceil(row_count / CSV_FILE_COUNT)
    dataset = Dataset("small_csv_files", layout="csv_files", chunk_row_count=rows_per_file)
    return prepare_dataset(dataset, row_count)


SCORES = Dataset("scores")
SORTED = Dataset("sorted", transform=transforms.sort_by_prediction, chunk_row_count=20_000_000)
SMALL_FILES = Dataset("small_files", layout="parquet_files", chunk_row_count=2000)
WIDE = Dataset("wide", transform=transforms.generate_features, chunk_row_count=250_000)
NESTED_OPTIONS = {
    "prediction_column": "output.score",
    "label_column": "instance.label",
    "slices": ["instance.country", "instance.device"],
}
CLASS_OPTIONS = {"task": "multiclass", "prediction_column": transforms.CLASS_COLUMNS}
BAND_OPTIONS = {"slices": ["country", "age"], "slice_buckets": {"age": "quantile:5"}}

CASES = {
    # Nightly jobs.
    "daily_files": Case(nightly.prepare_daily_files, 30_000_000, 1.2),
    "late_labels": Case(nightly.prepare_late_labels, 8_000_000, 1.2),
    "clicks": Case(nightly.prepare_clicks, 8_000_000, 1.1),
    "time_window": Case(nightly.prepare_time_window, 8_000_000, 1.5),
    "json_lines": Case(nightly.prepare_json_lines, 2_000_000, 1.1, "jsonl"),
    "gzip_csv": Case(nightly.prepare_gzip_csv, 2_000_000, 1.7, "csv"),
    "regression": Case(nightly.prepare_regression, 8_000_000, 2),
    "missing_labels": Case(nightly.prepare_missing_labels, 8_000_000, 2, has_null_labels=True),
    "integer_join": Case(nightly.prepare_integer_join, 8_000_000),
    # The main job, and one property of its input changed at a time.
    "main": Case(bind_dataset(SCORES), MAIN_DATASET.row_count, 3),
    "weighted_regression": Case(
        bind_transform("amounts", transforms.generate_amounts, task="regression")
    ),
    "no_weight": Case(bind_dataset(SCORES, weight_column=None)),
    # biasgate rounds the linear edges to float32.
    "float32": Case(
        bind_transform("float32", transforms.cast_to_float32), incomparable_keys=("linear=",)
    ),
    "nulls": Case(bind_transform("nulls", transforms.insert_nulls), has_null_labels=True),
    # biasgate merges quantile buckets whose edges are equal.
    "heavy_ties": Case(
        bind_transform("ties", transforms.round_predictions), incomparable_keys=("quantile=",)
    ),
    "narrow_range": Case(bind_transform("narrow_range", transforms.narrow_predictions)),
    "sorted": Case(bind_dataset(SORTED)),
    "one_row_group": Case(bind_dataset(Dataset("one_row_group", layout="one_row_group"))),
    "small_files": Case(bind_dataset(SMALL_FILES)),
    "300_columns": Case(bind_dataset(WIDE), 2_000_000),
    "10_slice_columns": Case(
        bind_transform("many_slices", transforms.generate_slices, slices=transforms.SLICE_COLUMNS)
    ),
    "10000_slice_values": Case(bind_transform("many_values", make_country_transform(10_000))),
    "frame_object": Case(bind_dataset(SCORES), frame_dtype="object"),
    "frame_string": Case(bind_dataset(SCORES), frame_dtype="string"),
    "frame_category": Case(bind_dataset(SCORES), frame_dtype="category"),
    "s3": Case(bind_dataset(SCORES), is_on_s3=True),
    "small_csv_files": Case(prepare_csv_files, file_format="csv"),
    **{name: build_format_case(name) for name in ("csv", "arrow", "orc", "delta", "iceberg")},
    "nested": Case(bind_transform("nested", transforms.nest_columns, **NESTED_OPTIONS)),
    # Optional features.
    "multiclass": Case(bind_transform("classes", transforms.generate_classes, **CLASS_OPTIONS)),
    "unit": Case(bind_transform("units", transforms.generate_users, unit="user")),
    "scan": Case(
        bind_transform("segments", transforms.inject_biased_segment, scan=transforms.SCAN_COLUMNS)
    ),
    "slice_buckets": Case(bind_transform("ages", transforms.generate_ages, **BAND_OPTIONS)),
    "include": Case(bind_dataset(SCORES, include={"device": "device0"})),
}
