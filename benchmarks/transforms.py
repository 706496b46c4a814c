"""Functions that change the columns of `datasets.generate_scores`, for `Dataset.transform`."""

import numpy as np
import pyarrow as pa

from benchmarks.datasets import Columns, generate_categories

SLICE_COLUMNS = [f"s{index}" for index in range(10)]
SCAN_COLUMNS = SLICE_COLUMNS[:6]
CLASS_COLUMNS = list("0123")


def generate_amounts(columns: Columns, rng: np.random.Generator, row_count: int) -> Columns:
    prediction = rng.normal(20, 30, row_count)
    return {"prediction": prediction, "label": rng.normal(prediction, 15)}


def cast_to_float32(columns: Columns, *_: object) -> Columns:
    return {name: columns[name].astype(np.float32) for name in ("prediction", "weight")}


def insert_nulls(columns: Columns, rng: np.random.Generator, row_count: int) -> Columns:
    countries = columns["country"].to_numpy(zero_copy_only=False)
    return {
        "country": pa.array(countries, mask=rng.random(row_count) < 0.05),
        "label": pa.array(columns["label"], mask=rng.random(row_count) < 0.02),
    }


def round_predictions(columns: Columns, *_: object) -> Columns:
    return {"prediction": columns["prediction"].round(2)}


def narrow_predictions(columns: Columns, *_: object) -> Columns:
    return {"prediction": 0.05 + 1e-6 * columns["prediction"]}


def sort_by_prediction(columns: Columns, *_: object) -> Columns:
    order = np.argsort(columns["prediction"])
    return {name: column.take(order) for name, column in columns.items()}


def generate_features(columns: Columns, rng: np.random.Generator, row_count: int) -> Columns:
    return {f"f{index}": rng.integers(200, size=row_count, dtype=np.int16) for index in range(295)}


def generate_slices(columns: Columns, rng: np.random.Generator, row_count: int) -> Columns:
    return {
        name: generate_categories(rng, name, 3 + 5 * index, row_count)
        for index, name in enumerate(SLICE_COLUMNS)
    }


def generate_classes(columns: Columns, rng: np.random.Generator, row_count: int) -> Columns:
    scores = rng.lognormal(size=(len(CLASS_COLUMNS), row_count))
    scores /= scores.sum(axis=0)
    label = (rng.random(row_count) > scores.cumsum(axis=0)[:-1]).sum(axis=0).astype(np.int8)
    return dict(zip(CLASS_COLUMNS, scores, strict=True)) | {"label": label}


def generate_users(columns: Columns, rng: np.random.Generator, row_count: int) -> Columns:
    return {"user": rng.integers(1_000_000, size=row_count)}


def generate_ages(columns: Columns, rng: np.random.Generator, row_count: int) -> Columns:
    return {"age": 18 + rng.gamma(4, 6, row_count)}


def inject_biased_segment(columns: Columns, rng: np.random.Generator, row_count: int) -> Columns:
    """Add `SCAN_COLUMNS`, and make a third of one two-column segment's labels positive."""
    slices = generate_slices(columns, rng, row_count)
    first, second = (slices[name].to_numpy(zero_copy_only=False) for name in ("s1", "s2"))
    is_flipped = (first == "s11") & (second == "s21") & (rng.random(row_count) < 1 / 3)
    return {name: slices[name] for name in SCAN_COLUMNS} | {"label": columns["label"] | is_flipped}


def nest_columns(columns: Columns, rng: np.random.Generator, row_count: int) -> Columns:
    """Copy the columns into two structs. The job does not use the field `instance.amount`."""
    instance = {name: columns[name] for name in ("label", "country", "device")}
    instance["amount"] = rng.lognormal(size=row_count)
    return {
        "instance": pa.table(instance).to_struct_array(),
        "output": pa.table({"score": columns["prediction"]}).to_struct_array(),
    }
