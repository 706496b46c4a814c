"""The sums of every group against pandas, for inputs that take each path of the kernel."""

import numpy as np
import pandas as pd
import pytest

from metrics_core import evaluate
from metrics_core.aggregation.grouped_sum import count_keys
from tests.support.samples import generate_scored_rows, select_groups

LIMITS = {
    "metrics_core.aggregation.kernel._MAX_DENSE_KEYS": [40, 1 << 18],
    "metrics_core.aggregation.aggregator._MAX_PENDING_KEYS": [1, 1 << 19],
    "metrics_core.aggregation.group_keys._MAX_RETAINED_VALUES": [5, 1 << 15],
    "metrics_core.backends.batch_cache.MAX_CACHE_BYTES": [0, 30_000, 1 << 20],
    "metrics_core.aggregation.distributions.MAX_EXACT_VALUES": [1 << 12, 1 << 16],
}


def write_random_parts(rng, task, directory):
    """Return rows whose files differ in size, dictionaries and the type of the label."""
    rows = generate_scored_rows(9000, rng.integers(1000), task)
    rows["store"] = (rng.zipf(1.3, len(rows)) % 60).astype(str)
    if rng.random() < 0.5:
        rows["prediction"] = rows["prediction"].round(2)
    if task == "regression" and rng.random() < 0.5:
        rows.loc[rows["country"] == "FR", "label"] += 1e4
    parts = [rows[a:b] for a, b in [(0, 700), (700, 5000), (5000, 5001), (5001, 9000)]]
    if rng.random() < 0.5:
        parts[-1] = parts[-1].assign(label=parts[-1]["label"].where(rng.random(3999) < 0.9) / 2)
    for index, part in enumerate(parts):
        part.to_parquet(directory / f"{index}.parquet", row_group_size=rng.integers(300, 3000))
    return pd.concat(parts).dropna()


@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize("seed", range(8))
def test_groups_match_pandas(task, seed, tmp_path, small_batches, monkeypatch):
    rng = np.random.default_rng(seed)
    for name, values in LIMITS.items():
        monkeypatch.setattr(name, int(rng.choice(values)))
    rows = write_random_parts(rng, task, tmp_path)
    weight_column = "weight" if seed % 2 else None
    rows["weight"] = rows["weight"] if weight_column else 1.0
    result = evaluate(
        tmp_path,
        task=task,
        weight_column=weight_column,
        slices=["country", "store", ["country", "device"]],
        buckets=["quantile:7", f"linear:{rng.choice([3, 400])}"],
        threads=int(rng.integers(1, 4)),
    )

    groups = result.groups
    is_sampled = groups.groupby(["kind", "slicing", "bucketing"], dropna=False).cumcount() < 4
    assert select_groups(result, "slice_bucket")["rows"].sum() == 3 * len(rows)
    assert select_groups(result, "bucket")["rows"].sum() == 2 * len(rows)
    for group in groups[is_sampled].to_dict("records"):
        selected = rows[(rows[list(group["slice"])] == group["slice"]).all(axis=1)]
        if "bucket" in group["kind"]:
            siblings = select_groups(result, "bucket", group["bucketing"])
            lower = siblings["upper"][siblings["upper"] < group["upper"]].max()
            predictions = selected["prediction"]
            selected = selected[~(predictions <= lower) & (predictions <= group["upper"])]
        weights, errors = selected["weight"], selected["prediction"] - selected["label"]
        assert group["rows"] == len(selected)
        assert group["bias"] == pytest.approx(np.average(errors, weights=weights), abs=1e-9)
        if "bucket" not in group["kind"]:
            variance = np.cov(selected["label"], aweights=weights, ddof=0)
            assert group["label_variance"] == pytest.approx(variance, rel=1e-8, abs=1e-12)
            assert group["mae"] == pytest.approx(np.average(errors.abs(), weights=weights))


@pytest.mark.parametrize("key", [-1, 3])
def test_a_key_out_of_range_raises(key):
    with pytest.raises(IndexError):
        count_keys(np.array([0, key]), 3)


def test_huge_labels_do_not_change_the_mean_prediction():
    result = evaluate(predictions=[0.3] * 1000, labels=[3, 1e16] * 500, task="regression")
    assert result.metrics.mean_prediction == pytest.approx(0.3, rel=1e-12)
