"""Each part of a source has its own dictionary, as pandas writes a categorical column."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from metrics_core import evaluate
from tests.support.samples import assert_results_equal, generate_scored_rows

# Each part has 15 values, and together they have more than int8 can index.
ROWS = generate_scored_rows(3000).assign(
    id=np.arange(3000),
    key=[None if index % 75 == 7 else str(index // 5) for index in range(3000)],
    user=[str(index // 7) for index in range(3000)],
)
OPTIONS = {
    "slice": {"slices": "key"},
    "filter": {"slices": "key", "include": {"device": "ios"}},
    "unit": {"slices": "key", "unit": "user"},
    "join": {"slices": "key", "label_source": ROWS[["id", "label"]], "on": "id"},
    "text join": {"label_source": ROWS[["user", "id", "label"]], "on": ["user", "id"]},
    "scan": {"scan": ["key"]},
    "field": {"slices": "parent.key"},
}


def list_parts(null_encoding, is_ordered=False):
    parts = []
    for batch in pa.table(ROWS).to_batches(75):
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name in ("key", "user"):
            data_type = pa.dictionary(pa.int8(), pa.string(), is_ordered)
            columns[name] = columns[name].dictionary_encode(null_encoding).cast(data_type)
        parts.append(
            pa.table(columns | {"parent": pa.StructArray.from_arrays([columns["key"]], ["key"])})
        )
    return parts


def write_arrow(table, path):
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write(table)


def assert_parts_equal_rows(create_source, parts, options):
    if "label_source" in options:
        parts = [part.drop_columns("label") for part in parts]
    expected = pa.Table.from_pylist([row for part in parts for row in part.to_pylist()])
    assert_results_equal(evaluate(create_source(parts), **options), evaluate(expected, **options))


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize(("suffix", "write"), [("parquet", pq.write_table), ("arrow", write_arrow)])
def test_files(tmp_path, suffix, write, options):
    def write_files(parts):
        for index, part in enumerate(parts):
            write(part, tmp_path / f"{index:02}.{suffix}")
        return tmp_path

    assert_parts_equal_rows(write_files, list_parts("mask"), options)


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize(("null_encoding", "is_ordered"), [("mask", True), ("encode", False)])
def test_table_in_memory(null_encoding, is_ordered, options):
    assert_parts_equal_rows(pa.concat_tables, list_parts(null_encoding, is_ordered), options)


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_stream(options):
    assert_parts_equal_rows(
        lambda parts: pa.concat_tables(parts).to_reader(), list_parts("encode"), options
    )
