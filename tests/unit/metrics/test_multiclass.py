import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import metrics as sk

from metrics_core import InvalidData, evaluate
from tests.support.samples import assert_results_equal, select_groups

CLASSES = ["cat", "dog", "fox"]


def make_rows(rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet([3, 2, 1], rows)
    class_indices = (rng.random((rows, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    return pd.DataFrame(probabilities, columns=CLASSES).assign(
        label=np.array(CLASSES)[class_indices],
        weight=rng.uniform(1, 2, rows),
        site=rng.choice(["a", "b"], rows),
    )


def evaluate_multiclass(rows, **options):
    defaults = {"prediction_column": CLASSES, "slices": ["site"], "weight_column": "weight"}
    return evaluate(rows, task="multiclass", **defaults | options)


def test_metrics_match_scikit_learn():
    rows = make_rows()
    y, p, w = rows["label"], rows[CLASSES].to_numpy(), rows["weight"]
    metrics = evaluate_multiclass(rows).metrics
    accuracy = sk.accuracy_score(y, np.array(CLASSES)[p.argmax(axis=1)], sample_weight=w)
    assert metrics.log_loss == approx(sk.log_loss(y, p, sample_weight=w))
    assert metrics.brier == approx(sk.brier_score_loss(y, p, sample_weight=w))
    assert metrics.auc == approx(sk.roc_auc_score(y, p, sample_weight=w, multi_class="ovr"))
    assert metrics.accuracy == approx(accuracy)
    assert metrics.top_label_bias == approx(np.average(p.max(axis=1), weights=w) - accuracy)


def test_each_class_matches_its_binary_problem_with_wider_intervals():
    rows = make_rows()
    groups = evaluate_multiclass(rows).groups.query("`class` == 'dog'")
    binary = evaluate(
        rows,
        prediction_column="dog",
        positive="dog",
        negative="*",
        slices=["site"],
        weight_column="weight",
    ).groups
    assert groups[["rows", "upper", "bias"]].to_numpy() == approx(
        binary[["rows", "upper", "bias"]].to_numpy(), nan_ok=True
    )
    widths = [(each["label_high"] - each["label_low"]).to_numpy() for each in (groups, binary)]
    assert (widths[0] > widths[1]).all()


def test_all_input_layouts_are_equivalent(tmp_path, small_batches):
    rows = make_rows()
    expected = evaluate_multiclass(rows)
    assert {group["class"] for group in expected.to_dict()["groups"]} == set(CLASSES)
    listed = rows.assign(p=rows[CLASSES].to_numpy().tolist())
    listed.to_json(tmp_path / "s.jsonl", orient="records", lines=True, double_precision=15)
    listed.to_parquet(tmp_path / "s.parquet")
    for source in (listed, tmp_path / "s.jsonl", tmp_path / "s.parquet"):
        assert_results_equal(
            evaluate_multiclass(source, prediction_column="p", classes=CLASSES), expected
        )
    mapped = {name: f"p_{name}" for name in CLASSES}
    assert_results_equal(
        evaluate_multiclass(rows.rename(columns=mapped), prediction_column=mapped), expected
    )
    one_hot = pd.get_dummies(rows, columns=["label"])
    assert_results_equal(
        evaluate_multiclass(one_hot, label_column=[f"label_{name}" for name in CLASSES]), expected
    )


def test_matrix_classes_are_numbered_from_zero():
    rows = make_rows()
    labels = rows["label"].map(CLASSES.index)
    result = evaluate(predictions=rows[CLASSES].to_numpy(), labels=labels, task="multiclass")
    assert select_groups(result, "all")["class"].tolist() == ["0", "1", "2"]
    assert result.metrics.log_loss == approx(sk.log_loss(labels, rows[CLASSES]))


@pytest.mark.parametrize(
    "change, options, message",
    [
        ({"fox": 0.5}, {}, "do not sum to 1"),
        (
            {"label": "owl"},
            {},
            "3,000 of 3,000 rows have a label that is none of the classes, such as 'owl'",
        ),
        ({}, {"prediction_column": "cat"}, "one column for each class"),
        ({}, {"classes": ["cat", "dog"]}, "one column for each class"),
        ({"p": [[0.5, 0.5], [0.2, 0.3, 0.5]] * 1500}, {"prediction_column": "p"}, "length 2, 3"),
    ],
)
def test_invalid_input(change, options, message):
    with pytest.raises(InvalidData, match=message):
        evaluate_multiclass(make_rows().assign(**change), **options)


def test_gate_names_the_biased_class(gate):
    rows = make_rows(20_000)
    options = {"task": "multiclass", "prediction_column": CLASSES}
    assert gate(rows, **options).verdict == "pass"
    result = gate(rows.assign(cat=rows["cat"] + rows["fox"] / 2, fox=rows["fox"] / 2), **options)
    assert {reason.group["class"] for reason in result.reasons} == {"cat", "fox"}


def test_a_row_with_several_invalid_probabilities_counts_once():
    with pytest.raises(InvalidData, match=" 10 of 10 rows"):
        evaluate(predictions=[[1.5, -0.25, -0.25]] * 10, labels=[0] * 10, task="multiclass")
