"""Of a struct in a Parquet file, only the fields in use are decoded."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from metrics_core import evaluate
from metrics_core.config import load_config
from metrics_core.sources.base import iter_batches
from metrics_core.sources.registry import open_table

OPTIONS = {"label_column": "instance.label", "slices": ["instance.user.country"]}
INSTANCES = [
    {"label": 1, "user": {"country": "DE"}, "amount": 1.5},
    {"label": 0, "user": {"country": "FR"}, "amount": 2.5},
    {"label": 1, "user": None, "amount": 3.5},
    None,
    {"label": 0, "user": {"country": "DE"}, "amount": 4.5},
]


def write_instances(path, instances=INSTANCES, **options):
    rows = pa.table({"prediction": [0.25] * len(instances), "instance": instances})
    pq.write_table(rows, path, **options)


def get_mean_labels(source, **options):
    slices = evaluate(source, **OPTIONS | options).groups.query("kind == 'slice'")
    return sorted(zip(slices["rows"], slices["mean_label"], strict=True))


@pytest.mark.parametrize("row_group_size", [1, 2, 5])
@pytest.mark.parametrize("country", ["instance.user.country", "Instance.User.COUNTRY"])
def test_fields_keep_their_values_across_row_groups(tmp_path, row_group_size, country):
    write_instances(path := tmp_path / "scores.parquet", row_group_size=row_group_size)
    assert get_mean_labels(path, slices=[country]) == [(1, 0), (1, 1), (2, 0.5)]


def test_a_part_may_spell_a_field_differently(tmp_path):
    write_instances(tmp_path / "a.parquet")
    write_instances(tmp_path / "b.parquet", [{"LABEL": 1, "user": {"country": "FR"}}])
    assert get_mean_labels(tmp_path) == [(1, 1), (2, 0.5), (2, 0.5)]


def test_an_unused_field_is_not_decoded(tmp_path):
    write_instances(path := tmp_path / "scores.parquet", use_dictionary=False)
    chunk = pq.read_metadata(path).row_group(0).column(3)
    assert chunk.path_in_schema == "instance.amount"
    with path.open("r+b") as file:
        file.seek(chunk.data_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)
    assert get_mean_labels(path) == [(1, 0), (1, 1), (2, 0.5)]


def test_a_struct_that_is_requested_keeps_all_fields(tmp_path):
    write_instances(path := tmp_path / "scores.parquet")
    table = open_table(path, load_config({"source": path, **OPTIONS}))
    (batch,) = iter_batches(table, ["instance", "instance.label"])
    assert batch["instance"].to_pylist() == INSTANCES
