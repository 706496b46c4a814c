import tempfile
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metrics_core import ConfigError, InvalidData, check, evaluate
from metrics_core.backends import duplicate_keys, key_index, local_join, parallel
from metrics_core.backends.key_hash import hash_keys
from metrics_core.config import load_config
from metrics_core.sources.base import Partition, iter_batches
from metrics_core.sources.registry import open_table
from tests.support.hashes import truncate_hashes
from tests.support.samples import assert_results_equal


class SingleUseTable:
    """A source in batches of 3 rows that raises if it is read twice."""

    rereadable = False

    def __init__(self, columns):
        table = pa.table(columns)
        self.schema, self._batches = table.schema, table.to_batches(max_chunksize=3)

    def list_partitions(self):
        pending, self._batches = self._batches, None
        return [Partition(lambda names, _: (pa.table(batch).select(names) for batch in pending))]


def get_joined_labels(prediction_keys, label_keys, labels=None, absent=None, **options):
    """Return the label of each prediction, in the order of the predictions."""
    row_indices = pa.array(range(len(prediction_keys)), pa.int64())
    predictions = SingleUseTable({"id": prediction_keys, "prediction": row_indices})
    label_table = SingleUseTable(
        {"key": label_keys} | ({} if labels is None else {"label": labels})
    )
    config = load_config(label_source="labels", on={"id": "key"}, absent_label=absent, **options)
    table, _ = local_join.join_tables(predictions, label_table, config)
    rows = [row for batch in iter_batches(table, table.schema.names) for row in batch.to_pylist()]
    rows.sort(key=lambda row: row["prediction"])
    assert [row["prediction"] for row in rows] == row_indices.to_pylist()
    return [row["label"] for row in rows]


def set_memory_limits(monkeypatch, byte_count):
    monkeypatch.setattr(local_join, "MAX_LABEL_BYTES", byte_count)
    monkeypatch.setattr(local_join, "MAX_SPOOL_BYTES", byte_count)


@pytest.fixture(params=["memory", "disk", "colliding hashes"])
def join_mode(request, monkeypatch):
    if request.param == "disk":
        set_memory_limits(monkeypatch, 200)
    elif request.param == "colliding hashes":
        truncate_hashes(monkeypatch, 1)


def test_the_join_is_a_dictionary_lookup(join_mode):
    @settings(max_examples=15)
    @given(
        st.lists(st.integers(1, 30), unique=True),
        st.dictionaries(st.integers(0, 30), st.sampled_from([0, 1, None])),
        st.sampled_from([None, "0"]),
        st.sampled_from([int, "{:09}".format, lambda key: "k" + "é" * key]),
    )
    def check_join(keys, labels, absent, make_key):
        keys, labels = [0, *keys], labels | {0: 1}
        actual = get_joined_labels(
            [*map(make_key, keys)], [*map(make_key, labels)], [*labels.values()], absent
        )
        assert actual == [labels.get(key, absent and 0) for key in keys]

    check_join()


@given(st.lists(st.binary(max_size=20) | st.binary(min_size=60, max_size=140), min_size=1))
def test_a_hash_does_not_depend_on_the_other_keys(keys):
    array = pa.array(keys)
    individual = [hash_keys([array[index : index + 1]])[0] for index in range(len(keys))]
    assert hash_keys([array]).tolist() == individual


@pytest.mark.parametrize("template", ["{:036}", "{:07}-{:07}-", "user{}", "{:070}"])
def test_similar_keys_have_distinct_hashes(template):
    keys = pa.array([template.format(index, index % 100) for index in range(20_000)])
    assert len(np.unique(hash_keys([keys]) >> 24)) == len(keys)


KEY_FORMATS = [int, "{:036}".format, lambda key: "k" * (key % 90) + str(key), Decimal]


@pytest.mark.parametrize("seed", range(8))
def test_the_join_equals_a_pandas_merge(small_batches, monkeypatch, seed):
    random = np.random.default_rng(seed)
    set_memory_limits(monkeypatch, [1 << 29, 30_000, 6000][seed % 3])
    truncate_hashes(monkeypatch, 64 if seed < 4 else 5)
    monkeypatch.setattr(key_index, "_CHUNK_ROW_COUNT", 200)
    monkeypatch.setattr(parallel, "_MIN_SORT_PART_SIZE", 200)
    make_key = KEY_FORMATS[seed % 4]
    ids, label_ids = (random.choice(3000, size, replace=False) for size in (2500, 1500))
    rows = pd.DataFrame({"id": map(make_key, ids.tolist()), "prediction": np.arange(len(ids))})
    labels = pd.DataFrame({"id": map(make_key, label_ids.tolist()), "label": label_ids * 0.5})
    config = load_config(source=rows, label_source=labels, on="id", threads=1 + seed // 2)
    table, counts = local_join.join_tables(
        *(open_table(t, config, None) for t in (rows, labels)), config
    )
    actual = pa.concat_tables(iter_batches(table, ["prediction", "label"])).sort_by("prediction")
    expected = rows.merge(labels, "left", "id")
    np.testing.assert_array_equal(actual["prediction"], expected["prediction"])
    np.testing.assert_array_equal(actual["label"], expected["label"])
    assert counts.matched_label_row_count == expected["label"].count()


@pytest.mark.parametrize("is_matched", [True, False])
@pytest.mark.parametrize("limit", [None, "MAX_LABEL_BYTES", "MAX_SPOOL_BYTES"])
def test_one_repeated_key_is_found_across_batches(small_batches, monkeypatch, is_matched, limit):
    if limit:
        monkeypatch.setattr(local_join, limit, 5000)
    monkeypatch.setattr(duplicate_keys, "_PARTITION_ROW_COUNT", 500)
    key = 2 if is_matched else 3
    rows = {"id": [*range(3000), key], "prediction": [0.5] * 3001}
    with pytest.raises(InvalidData, match=rf"id={key} is on 2 rows \(1 key repeats"):
        evaluate(rows, label_source={"id": [*range(0, 3000, 2)]}, on="id", absent_label=0)


@pytest.mark.parametrize("start", [-(2**63), -1, 0, 2**63 - 3])
def test_consecutive_integers_match_no_key_outside_their_range(start):
    others = {-(2**63), -2, 3, 2**63 - 1} - {start, start + 2}
    keys = pa.array([start, start + 1, start + 2, None, *others], pa.int64())
    actual = get_joined_labels(keys, [start + 2, start], [1, 0])
    assert actual == [0, None, 1, None, *[None] * len(others)]


BIG = 2**53
UUIDS = [uuid.UUID(int=n << 90) for n in (1, 2)]


@pytest.mark.parametrize(
    ("keys", "other_keys"),
    [
        ([7, 8], ["7", "9"]),
        ([7, 8], [" 007 ", "NA"]),
        ([7, 8], ["7.0", ""]),
        ([7, 8], [7.0, np.nan]),
        (["7", "8"], [7.0, 9.0]),
        ([7, 8], [Decimal("7.00"), Decimal("8.50")]),
        (pa.array([7, 8], pa.int8()), pa.array([7, 2**63 + 8], pa.uint64())),
        ([BIG, BIG + 1], [str(BIG), str(BIG + 2)]),
        (pa.array(["a", "b"]).dictionary_encode(), pa.array(["a ", "B"], pa.large_string())),
        (["007", "8"], ["007", "08"]),
        (["7", "8"], ["7.0", "8.5"]),
        (["-7", "80"], [" -7.00 ", "8.0"]),
        (["7", "8"], ["7,0", "8,000"]),
        (["100000", "12000"], ["1e+05", "12e3"]),
        (["12345678", "1.1"], ["1.2345678E7", "1.10"]),
        ([100000, 8], ["1e+05", "9"]),
        ([str(BIG + 1), str(BIG + 2)], [f"{BIG + 1}.0", f"{BIG + 3}.0"]),
        (["C\u00f4te", "Cote"], ["Co\u0302te\u00a0", "cote"]),
        (["2027-01-01", "2027-01-02"], ["2027-01-01 00:00:00", "2027-01-02 00:00:01"]),
        ([date(2027, 1, 1), date(2027, 1, 2)], ["2027-01-01", "2027-01-03"]),
        ([datetime(2027, 1, 1, h) for h in (0, 1)], ["2027-01-01T01:00+01:00", None]),
        ([datetime(2027, 1, 1, h) for h in (0, 1)], ["2027-01-01T00:00Z", "2027-01-01 02:00"]),
        ([datetime(2027, 1, 1, h, tzinfo=UTC) for h in (0, 1)], [datetime(2027, 1, 1), None]),
        (pa.array([key.bytes for key in UUIDS], pa.uuid()), [str(UUIDS[0]), "x"]),
        ([b"a", b"b"], [b"a", b"c"]),
        (pa.array([b"a", b"b"], pa.binary(1)), [b"a", b"c"]),
        ([0.0, 1.5], [-0.0, 2.5]),
        ([True, False], [True, None]),
        ([datetime(2027, 1, 1, h) for h in (0, 1)], ["2027-01-01 00:00:00 UTC", None]),
    ],
)
def test_equal_keys_of_different_types_match_and_no_others(keys, other_keys):
    assert get_joined_labels(keys, other_keys, [1, 0]) == [1, None]
    assert get_joined_labels(other_keys, keys, [1, 0]) == [1, None]


@pytest.mark.parametrize(
    ("label_keys", "expected_text"),
    [
        (["7", "u8"], "u8"),
        (["7", "7.6"], "7.6"),
        ([7.0, 7.6], "7.6"),
        (["7", "1.2345678901234568e+18"], "too large"),
        ([7.0, 2.0**60], "too large"),
        (pa.array([7, 2**25], pa.int64()).cast(pa.float32(), safe=False), "too large"),
        ([date(2027, 1, 1), date(2027, 1, 2)], "date32"),
    ],
)
def test_keys_that_cannot_be_compared_exactly_are_refused(label_keys, expected_text):
    with pytest.raises(InvalidData, match=expected_text):
        get_joined_labels([7, 8], label_keys, [1, 0])


def test_duplicates_on_both_sides_are_reported_with_an_example(join_mode):
    with pytest.raises(InvalidData) as caught:
        get_joined_labels([1, 5, 2, 3, 5, 5, 1, *range(10, 30)], ["9", "09", "1"], [0, 0, 1])
    (_, message), (_, label_message) = caught.value.problems
    assert "`source` has duplicate keys: id=5 is on 3 rows (2 keys repeat)" in message
    assert "`label_source` has duplicate keys: key=9 is on 2 rows" in label_message


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        ([0, 1, None, 0, None], {"duplicate_labels": "max"}, [1, 0, None]),
        (["no", "yes", "NA", "f", ""], {"duplicate_labels": "max"}, ["yes", "f", None]),
        (
            ["9", "10", "", "-1", ""],
            {"duplicate_labels": "max", "task": "regression"},
            ["10", "-1", None],
        ),
        (
            ["ok", "fraud", "", "ok", ""],
            {"duplicate_labels": "max", "positive": "fraud"},
            ["fraud", "ok", None],
        ),
        ([1, -100, 0, 1, 1], {"duplicate_labels": "max"}, [-100, 1, None]),
        (
            [2.5, 4, None, 1, None],
            {"duplicate_labels": "sum", "task": "regression"},
            [6.5, 1, None],
        ),
        (None, {"duplicate_labels": "sum", "task": "regression", "absent": 0}, [3, 2, 0]),
    ],
)
def test_duplicate_labels_are_combined(join_mode, labels, options, expected):
    assert get_joined_labels([1, 2, 3], [1, 1, 1, 2, 2], labels, **options) == expected


def test_an_invalid_label_is_not_summed():
    with pytest.raises(InvalidData, match="'pending'"):
        get_joined_labels([1], [1, 1], ["2", "pending"], duplicate_labels="sum", task="regression")


def test_an_impression_that_converts_twice_is_one_positive():
    result = evaluate(
        {"id": [1, 2, 3, 4], "prediction": [0.5] * 4},
        label_source={"impression_id": [2, 2, 9]},
        on={"id": "impression_id"},
        absent_label=0,
        duplicate_labels="max",
    )
    assert result.metrics.mean_label == 0.25
    assert (result.statistics.label_rows, result.statistics.unmatched_label_rows) == (3, 1)


@pytest.mark.parametrize("step", [1, -1])
def test_tied_duplicates_do_not_depend_on_row_order(step):
    labels = {"id": [1, 1], "label": [1, 1], "shop": ["a", "b"][::step]}
    options = {"on": "id", "duplicate_labels": "max", "slices": "shop"}
    result = evaluate({"id": [1], "prediction": [0.5]}, label_source=labels, **options)
    assert result.groups.query("kind == 'slice'")["slice_name"].tolist() == ["shop=a"]


FORECASTS = {
    "day": ["2027-02-01", "2027-02-01", "2027-02-02", "2027-02-02"],
    "shop": ["a"] * 4,
    "horizon": [1, 2, 1, 2],
    "prediction": [31, 33, 49, 51],
}
ACTUALS = {"day": ["2027-02-01", "2027-02-02"], "shop": ["a", "a"], "label": [30, 50]}


@pytest.mark.parametrize("on", [["day"], ["day", "shop"]])
def test_horizons_share_one_outcome_as_their_unit(join_mode, on):
    options = {"label_source": ACTUALS, "on": on, "task": "regression", "slices": "horizon"}
    with pytest.raises(InvalidData, match="join_cardinality"):
        evaluate(FORECASTS, **options)
    result = evaluate(FORECASTS, join_cardinality="many_to_one", **options)
    assert result.metrics.bias == 1
    assert result.groups.query("kind == 'slice'")["bias"].tolist() == [0, 2]
    assert result.groups.query("kind == 'all'")["units"].tolist() == [2]
    assert result.statistics.unmatched_label_rows == 0


def test_rows_that_are_filtered_may_repeat_a_key():
    options = {"label_source": ACTUALS, "on": "day", "task": "regression"}
    result = evaluate(FORECASTS, include={"horizon": 2}, **options)
    assert (result.metrics.bias, result.rows.filtered) == (2, 2)


def test_selected_rows_need_a_match_of_their_own():
    rows = {"id": [1, 2], "arm": ["A", "B"], "prediction": [0.01, 0.01]}
    with pytest.raises(InvalidData) as caught:
        evaluate(rows, label_source={"id": [1]}, on="id", absent_label=0, include={"arm": "B"})
    assert caught.value.problems[0][0] == "no_labels"


def test_null_keys_match_nothing_and_never_become_negatives():
    actual = get_joined_labels([None, 1, None, 2], [None, 1, None], [1, 1, 1], absent="0")
    assert actual == [None, 1, None, 0]


def test_labels_without_any_key_match_nothing(join_mode):
    with pytest.raises(InvalidData) as caught:
        get_joined_labels([*range(20)], pa.array([None] * 4, pa.int64()), [1] * 4, absent="0")
    assert list(dict(caught.value.problems)) == ["no_labels"]


def test_a_label_part_with_float_keys_loses_no_positives(tmp_path):
    (tmp_path / "served.csv").write_text("id,prediction\n6,0.5\n7,0.25\n8,0.5\n9,0.75\n")
    (labels := tmp_path / "labels").mkdir()
    (labels / "a.csv").write_text("id,label\n6,1\n")
    (labels / "b.csv").write_text("id,label\n7.0,1\n,1\n55.0,1\n")
    result = evaluate(tmp_path / "served.csv", label_source=labels, on="id", absent_label=0)
    assert result.metrics.mean_label == 0.5
    assert (result.statistics.label_rows, result.statistics.unmatched_label_rows) == (4, 2)


@pytest.mark.parametrize(
    ("labels", "absent", "expected"),
    [
        (None, "0", [1, 0]),
        ([True], "0", [True, False]),
        ([12.5], "0", [12.5, 0.0]),
        (["click"], "none", ["click", "none"]),
        ([1], "0.5", ["1", "0.5"]),
        (pa.array(["yes"]).dictionary_encode(), "no", ["yes", "no"]),
    ],
)
def test_absent_label(labels, absent, expected):
    assert get_joined_labels([1, 2], [1], labels, absent) == expected


def test_a_list_of_keys_needs_absent_label():
    with pytest.raises(ConfigError, match="absent_label"):
        get_joined_labels([1, 2], [1])


@pytest.mark.parametrize("absent", [None, "0"])
def test_labels_that_never_arrived_are_not_all_zero(absent):
    with pytest.raises(InvalidData, match="has no rows"):
        get_joined_labels([1, 2], pa.array([], pa.int64()), pa.array([], pa.int64()), absent)
    with pytest.raises(InvalidData, match=r"key=u-1.*id=1"):
        get_joined_labels(["1", "2"], ["u-1"], [1], absent)


def test_spilled_files_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    set_memory_limits(monkeypatch, 10)
    options = {"label_source": {"id": [1], "label": [1]}, "on": "id"}
    assert evaluate({"id": [1], "prediction": [0.5]}, **options).rows.used == 1
    with pytest.raises(InvalidData):
        evaluate({"id": [1, 1], "prediction": [0.5, 0.5]}, **options)
    assert not list(tmp_path.iterdir())


def test_a_spilled_join_equals_one_in_memory(served, small_batches, monkeypatch):
    options = {"label_source": served[::2], "on": KEYS, "slices": "country", "threads": 3}
    expected = evaluate(served, **options)
    set_memory_limits(monkeypatch, 100_000)
    assert_results_equal(evaluate(served, **options), expected)


@pytest.fixture
def served():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"user": np.arange(6000) // 3, 'the "ad"': np.tile(list("abc"), 2000)})
    rows["prediction"] = random.uniform(0, 0.4, 6000).astype("float32")
    rows["country"] = pd.Categorical(random.choice(["DE", "NA"], 6000))
    rows["label"] = (random.random(6000) < rows.prediction).astype(int)
    return rows


KEYS = ["user", 'the "ad"']


def test_parquet_predictions_with_csv_labels_equal_the_joined_frame(served, tmp_path):
    served.assign(label=1).to_parquet(tmp_path / "served.parquet")
    arrived = served.sample(5900, random_state=1)
    arrived[[*KEYS, "label"]].to_csv(tmp_path / "labels.csv", index=False)
    result = evaluate(
        tmp_path / "served.parquet", label_source=tmp_path / "labels.csv", on=KEYS, slices="country"
    )
    assert (result.rows.used, result.rows.missing_label) == (5900, 100)
    bias = arrived.prediction.astype(float).mean() - arrived.label.mean()
    assert result.metrics.bias == pytest.approx(bias)
    columns = ["slice_name", "upper", "rows", "mean_label"]
    expected = evaluate(arrived, slices="country").groups[columns]
    pd.testing.assert_frame_equal(result.groups[columns], expected)


def test_a_click_log_of_keys_alone(served):
    clicks = served[served.label == 1][KEYS]
    result = evaluate(served.drop(columns="label"), label_source=clicks, on=KEYS, absent_label=0)
    assert result.rows.used == 6000
    assert result.metrics.mean_label == pytest.approx(served.label.mean())


def test_parts_of_different_types(tmp_path):
    pq.write_table(pa.table({"id": [1], "prediction": [1]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"id": [2.0], "prediction": [0.5]}), tmp_path / "b.parquet")
    result = evaluate(tmp_path, label_source=pa.table({"id": [1, 2], "label": [1, 0]}), on="id")
    assert result.metrics.bias == 0.25
    rows = {"id": [1, 2], "score": [1, 1]}
    options = {"prediction_column": "score", "label_column": "prediction", "on": "id"}
    assert evaluate(rows, label_source=tmp_path, **options).metrics.bias == 0.25


@pytest.mark.parametrize(
    ("predictions", "labels", "code"),
    [
        (slice(None), [0, 0, 1], "duplicate_keys"),
        (slice(5, None), [0, 1], "no_labels"),
        (slice(0), [0, 1], "no_rows"),
    ],
)
def test_a_bad_join_is_a_stored_invalid_verdict(served, store, predictions, labels, code):
    options = {"label_source": served.iloc[labels], "on": KEYS, "absent_label": 0}
    result = check(served[predictions], store=store, raise_on_failure=False, **options)
    assert (result.verdict, result.reasons[0].code) == ("invalid", code)
