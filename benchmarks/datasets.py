"""Seeded datasets of scored rows, cached in benchmarks/data between runs."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.layouts import LAYOUTS, ROW_GROUP_SIZE

DATA_DIRECTORY = Path(__file__).with_name("data")
MAIN_OPTIONS = {"task": "binary", "weight_column": "weight", "slices": ["country", "device"]}

type Columns = dict[str, Any]


def generate_categories(
    rng: np.random.Generator, prefix: str, category_count: int, row_count: int
) -> pa.Array:
    """Return strings whose frequencies follow Zipf's law."""
    frequencies = np.arange(1, category_count + 1) ** -1.2
    names = pa.array([f"{prefix}{index}" for index in range(category_count)])
    return names.take(rng.choice(category_count, row_count, p=frequencies / frequencies.sum()))


def generate_scores(rng: np.random.Generator, row_count: int) -> Columns:
    """Return a calibrated model's rows, with 5% positives, a weight, 50 countries and 4 devices."""
    odds = rng.lognormal(-3.55, 1.2, row_count)
    prediction = odds / (1 + odds)
    return {
        "prediction": prediction,
        "label": (rng.random(row_count) < prediction).astype(np.int8),
        "weight": rng.uniform(0.5, 1.5, row_count),
        "country": generate_categories(rng, "c", 50, row_count),
        "device": generate_categories(rng, "device", 4, row_count),
    }


def write_once(name: str, write: Callable[[Path], object]) -> Path:
    """Return `DATA_DIRECTORY / name`. If it does not exist, create it atomically with `write`."""
    path = DATA_DIRECTORY / name
    if not path.exists():
        DATA_DIRECTORY.mkdir(exist_ok=True)
        with TemporaryDirectory(dir=DATA_DIRECTORY) as temporary_directory:
            write(temporary_path := Path(temporary_directory, name))
            shutil.move(temporary_path, path)
    return path


@dataclass(frozen=True)
class Dataset:
    name: str
    row_count: int = 10_000_000
    transform: Callable[[Columns, np.random.Generator, int], Columns] | None = None
    """Returns the columns to add to, or replace in, a chunk from `generate_scores`."""
    layout: str = "parquet"
    """A key of `LAYOUTS`."""
    chunk_row_count: int = ROW_GROUP_SIZE

    def scale_rows(self, factor: float) -> Dataset:
        return replace(self, row_count=round(self.row_count * factor))

    def materialize(self) -> str:
        """Write the dataset unless it is cached, and return its path."""
        suffix, write_files = LAYOUTS[self.layout]
        name = f"{self.name}-{self.row_count}{suffix}"
        return str(write_once(name, lambda path: write_files(self._generate_chunks(), path)))

    def _generate_chunks(self) -> Iterator[pa.Table]:
        rng = np.random.default_rng(self.row_count)
        for start in range(0, self.row_count, self.chunk_row_count):
            row_count = min(self.chunk_row_count, self.row_count - start)
            columns = generate_scores(rng, row_count)
            if self.transform:
                columns |= self.transform(columns, rng, row_count)
            yield pa.table(columns)


def make_country_transform(country_count: int) -> Callable[..., Columns]:
    return lambda columns, rng, row_count: {
        "country": generate_categories(rng, "c", country_count, row_count)
    }


SMALL_DATASET = Dataset("scores", 10_000)
MAIN_DATASET = Dataset("scores", 20_000_000)
MANY_GROUPS_DATASET = Dataset("many_groups", 1_000_000, make_country_transform(235))
