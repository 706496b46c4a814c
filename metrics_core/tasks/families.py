"""Label distributions: what follows from labels being probabilities or real numbers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from metrics_core.formatting import (
    UNDEFINED,
    format_count,
    format_group_name,
    format_percent,
    format_significant,
    is_finite,
    join_bounds,
    shorten_name,
)

if TYPE_CHECKING:
    from metrics_core.records.batch import Array

# Weighted residuals are cubed, which must not overflow.
MAX_MAGNITUDE = 1e50
EPSILON = float(np.finfo(np.float64).eps)
_RELATIVE_LIMITS = {"max_relative_bias": 0.10, "max_group_relative_bias": 0.25}


class Family(ABC):
    name: str
    is_probability: bool
    value_range: tuple[float, float]
    """The valid predictions and labels."""
    squared_error_metric: str

    @abstractmethod
    def get_default_limits(
        self, label_variance: float, negative_label_share: float
    ) -> dict[str, float | None]:
        """Return the four bias limits by configuration key. None is off."""

    @abstractmethod
    def apply_link(self, mean: Array) -> Array:
        """Map means to the scale on which a calibration error is linear."""

    @abstractmethod
    def compute_unit_deviance(self, label: Array, fitted: Array) -> Array:
        """Return the deviance of one observation with unit dispersion."""

    @abstractmethod
    def _format_number(self, value: float, digits: int) -> str: ...

    def format_value(self, value: float | None, digits: int = 3) -> str:
        """Format a mean, such as 0.21% or 1,382."""
        return self._format_number(value, digits) if is_finite(value) else UNDEFINED

    def format_pair(self, first: float | None, second: float | None) -> tuple[str, str]:
        """Format two means with enough digits to show that they differ."""
        for digits in range(3, 16):
            pair = self.format_value(first, digits), self.format_value(second, digits)
            if pair[0] != pair[1]:
                return pair
        return self.format_value(first), self.format_value(second)

    def format_interval(self, low: float | None, high: float | None) -> str:
        """Return `0.57–0.72%`, `-3 to 4` or `up to 5%`."""
        if not is_finite(low):
            return f"up to {self.format_value(high)}" if is_finite(high) else UNDEFINED
        if not is_finite(high):
            return f"from {self.format_value(low)}"
        start, end = self.format_pair(low, high)
        return join_bounds(start.removesuffix("%"), end)

    def format_difference(self, value: float | None) -> str:
        """Format a difference of means with its sign."""
        if not is_finite(value):
            return UNDEFINED
        return f"{'+' if value > 0 else ''}{self.format_value(value)}"

    def format_group(self, group: Mapping[str, Any]) -> str:
        """Return `country=DE (412 rows): predicted 21%, observed 64% (57–70%)`."""
        predicted, observed = self.format_pair(group["mean_prediction"], group["mean_label"])
        name = shorten_name(format_group_name(group, self))
        row_count = format_count(int(group["rows"]), "row")
        text = f"{name} ({row_count}): predicted {predicted}, observed {observed}"
        low, high = group.get("label_low"), group.get("label_high")
        has_interval = is_finite(low) and is_finite(high)
        return f"{text} ({self.format_interval(low, high)})" if has_interval else text


class Binomial(Family):
    name = "binomial"
    is_probability = True
    value_range = (0.0, 1.0)
    squared_error_metric = "brier"

    def get_default_limits(
        self, label_variance: float, negative_label_share: float
    ) -> dict[str, float | None]:
        return {"max_bias": 0.02, "max_group_bias": 0.05, **_RELATIVE_LIMITS}

    def apply_link(self, mean: Array) -> Array:
        mean = clip_probability(mean)
        return np.log(mean / (1 - mean))

    def compute_unit_deviance(self, label: Array, fitted: Array) -> Array:
        y, p = clip_probability(label), clip_probability(fitted)
        return 2 * (y * np.log(y / p) + (1 - y) * np.log((1 - y) / (1 - p)))

    def _format_number(self, value: float, digits: int) -> str:
        return format_percent(value, digits)

    def format_difference(self, value: float | None) -> str:
        """Use percentage points, to distinguish the result from a relative bias."""
        # A smaller difference is rounding error.
        rounded = None if value is None else round(value, 12)
        return super().format_difference(rounded).replace("%", " pp")


class Gaussian(Family):
    name = "gaussian"
    is_probability = False
    value_range = (-MAX_MAGNITUDE, MAX_MAGNITUDE)
    squared_error_metric = "mse"

    def get_default_limits(
        self, label_variance: float, negative_label_share: float
    ) -> dict[str, float | None]:
        deviation = math.sqrt(label_variance)
        absolute = {
            "max_bias": 0.05 * deviation or None,
            "max_group_bias": 0.15 * deviation or None,
        }
        # If labels change sign, a mean near 0 makes any relative bias arbitrarily large.
        changes_sign = negative_label_share >= 0.01
        return absolute | (dict.fromkeys(_RELATIVE_LIMITS) if changes_sign else _RELATIVE_LIMITS)

    def apply_link(self, mean: Array) -> Array:
        return mean

    def compute_unit_deviance(self, label: Array, fitted: Array) -> Array:
        return (label - fitted) ** 2

    def _format_number(self, value: float, digits: int) -> str:
        return format_significant(value, digits + 1)


BINOMIAL, GAUSSIAN = Binomial(), Gaussian()


def clip_probability(probability: Array) -> Array:
    return np.clip(probability, 1e-9, 1 - 1e-9)


def compute_clipped_log(probabilities: Array, out: Array | None = None) -> Array:
    """Return the logarithm, clipped as in scikit-learn's `log_loss`."""
    clipped = probabilities.clip(EPSILON, 1 - EPSILON, out=out)
    # Without AVX-512, NumPy calls libm, which branches unpredictably for arguments near 1.
    clipped *= 0.5
    np.log(clipped, out=clipped)
    clipped += math.log(2)
    return clipped
