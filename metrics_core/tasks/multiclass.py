"""Multiclass classification: one output per class, followed by one for the top label."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from metrics_core.tasks.base import Task
from metrics_core.tasks.families import BINOMIAL, compute_clipped_log

if TYPE_CHECKING:
    from metrics_core.records.batch import Array, RowBatch
    from metrics_core.records.metrics import MetricDefinition


class MulticlassTask(Task):
    family = BINOMIAL
    has_classes = True
    summary_bias_metric = "top_label_bias"

    def describe_metric(self, name: str, metric: MetricDefinition) -> str:
        if name == "brier":
            return "squared error summed over classes; 0 is best"
        return metric.description

    def combine_metrics(
        self,
        outputs: list[dict[str, float]],
        definitions: Mapping[str, MetricDefinition],
        mean_joint_loss: float,
    ) -> dict[str, float]:
        *classes, top_label = outputs
        combined = {
            "log_loss": mean_joint_loss,
            "accuracy": top_label["mean_label"],
            "top_label_bias": top_label["bias"],
        }
        for name, metric in definitions.items():
            match metric.across_classes:
                case "sum":
                    combined[name] = sum(output[name] for output in classes)
                case "mean":
                    defined = [output[name] for output in classes if math.isfinite(output[name])]
                    combined[name] = sum(defined) / len(defined) if defined else math.nan
                case "top_label":
                    combined[name] = top_label[name]
                case "per_class":
                    combined[name] = math.nan
        return combined

    def get_null_reason(self, metric: MetricDefinition) -> str:
        is_per_class = metric.across_classes == "per_class"
        return "it is given per class" if is_per_class else metric.null_reason

    def sum_joint_loss(self, batch: RowBatch) -> float:
        """Return the weighted cross-entropy."""
        label_probability = sum(p * y for p, y in zip(batch.predictions, batch.labels, strict=True))
        losses = -compute_clipped_log(np.asarray(label_probability))
        return float((losses if batch.weights is None else losses * batch.weights).sum())

    def get_output_predictions(self, batch: RowBatch) -> list[Array]:
        top_probability = batch.predictions[0].copy()
        for predictions in batch.predictions[1:]:
            np.maximum(top_probability, predictions, out=top_probability)
        return [*batch.predictions, top_probability]

    def get_outputs(self, batch: RowBatch) -> list[tuple[Array, Array]]:
        predictions = self.get_output_predictions(batch)
        top_label = np.zeros(len(batch), np.result_type(*{each.dtype for each in batch.labels}))
        is_undecided = np.ones(len(batch), bool)
        # The first of equally probable classes wins, as with argmax.
        for probability, labels in zip(batch.predictions, batch.labels, strict=True):
            is_top = (probability == predictions[-1]) & is_undecided
            is_undecided ^= is_top
            top_label += labels * is_top
        return list(zip(predictions, [*batch.labels, top_label], strict=True))


TASK = MulticlassTask()
