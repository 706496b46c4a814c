"""Property: losing part of a clearly failing input never turns its verdict into `pass`."""

import numpy as np
import pytest

from metrics_core import BiasgateError
from tests.support.report_examples import judge_rows
from tests.support.samples import generate_scored_rows

SEEDS = range(6)


def make_failing_input(seed):
    """Return rows whose only biased slice holds 2% to 4.5% of them, its mask, and the options."""
    rng = np.random.default_rng(seed)
    task = ("binary", "regression")[seed % 2]
    rows = generate_scored_rows(int(rng.integers(15_000, 30_000)), seed, task)
    failing = rng.random(len(rows)) < rng.uniform(0.02, 0.045)
    rows.loc[failing, "country"] = "LU"
    if task == "binary":
        rows.loc[failing, "label"] = (rng.random(failing.sum()) < 0.65).astype("int8")
    else:
        rows.loc[failing, "label"] += 3
    options = {
        "task": task,
        "slices": [["country"], ["device", "country"], ["country,device"]][seed % 3],
        "weight_column": "weight" if rng.random() < 0.5 else None,
        "max_missing_labels": 0.3 if rng.random() < 0.5 else None,
        "max_missing_predictions": 0.05,
    }
    return rows, failing, options


@pytest.mark.parametrize("seed", SEEDS)
def test_losing_values_of_the_failing_slice_does_not_pass(seed):
    rows, failing, options = make_failing_input(seed)
    assert judge_rows(rows, **options).verdict == "fail"
    assert judge_rows(rows[~failing], **options).verdict == "pass"
    nearly_all = failing & (np.random.default_rng(seed + 100).random(len(rows)) < 0.97)
    for column, mask in (
        ("label", failing),
        ("label", nearly_all),
        ("prediction", failing),
        ("country", failing),
        ("country", np.ones(len(rows), bool)),
    ):
        result = judge_rows(rows.assign(**{column: rows[column].mask(mask)}), **options)
        assert result.verdict != "pass", (column, mask.sum())
        assert not result.only_lacks_rows, (column, mask.sum())


@pytest.mark.parametrize("seed", SEEDS)
def test_an_unreadable_file_does_not_pass(seed, tmp_path):
    rows, failing, options = make_failing_input(seed)
    rows[~failing].to_parquet(tmp_path / "part-0.parquet")
    rows[failing].to_parquet(path := tmp_path / "part-1.parquet")
    assert judge_rows(tmp_path, **options).verdict == "fail"

    def get_verdict():
        try:
            return judge_rows(tmp_path, **options).verdict
        except BiasgateError:
            return "error"

    content, rng = path.read_bytes(), np.random.default_rng(seed)
    for corrupt in (content[: rng.integers(1, len(content))], rng.bytes(len(content))):
        path.write_bytes(corrupt)
        assert get_verdict() in ("invalid", "error")
    path.unlink()
    path.symlink_to(tmp_path / "absent")
    assert get_verdict() in ("invalid", "error")
